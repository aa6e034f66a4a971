"""A rendered module, and which state it names."""

import json
import re
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from gitsync.model.change import Key
from gitsync.model.errors import GitsyncError, about
from gitsync.model.opentofu import CREDENTIAL, STATE_ADDRESS
from gitsync.model.provider import Context
from gitsync.model.resource import Resource

_LOGIN = re.compile(r"(?<=://)[^/@]*@|password=[^&\s]*")


class BackendBlock(BaseModel):
    type: str
    literals: dict[str, Any]  # Also what the render worked out of `computed`.
    computed: list[str]


class Module(BaseModel):
    """The `spec` that rendering gives a Module. Paths start at the repository's root."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    root: str
    workspace: str
    backend: BackendBlock | None
    backend_config: dict[str, Any]
    state: str
    vars: dict[str, Any]
    sensitive_vars: list[str]
    var_files: list[str]
    executables: list[str]
    files: dict[str, str]

    @field_validator("root", "var_files", "files")
    @classmethod
    def _inside(cls, value: Any) -> Any:
        for path in map(PurePosixPath, [value] if isinstance(value, str) else value):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError("a path leaves the repository")
        return value

    @property
    def backend_values(self) -> dict[str, Any]:
        return (self.backend.literals if self.backend else {}) | self.backend_config

    @property
    def evaluated_address(self) -> dict[str, Any]:
        """What the render took the backend's expressions to give. The program must agree."""
        names = {*self.backend.computed} - self.backend_config.keys() if self.backend else set()
        return {name: value for name, value in self.backend_values.items() if name in names}

    @property
    def backend_server(self) -> str:
        """Tells apart the places that may hang independently. Each local state is its own."""
        if self.backend is None or self.backend.type == "local":
            return f"{self.state} {self.workspace}"
        first = STATE_ADDRESS.get(self.backend.type, ("",))[0]  # A bucket, an account or a URL.
        place = _LOGIN.sub("", str(self.backend_values.get(first)))
        return f"{self.backend.type} {'/'.join(place.split('/')[:3])}"

    @property
    def state_is_ours(self) -> bool:
        """Whether the state is kept in the state folder."""
        if self.backend is None:
            return True
        named = {*self.backend_values, *self.backend.computed}
        return self.backend.type == "local" and not named & set(STATE_ADDRESS["local"])

    @property
    def credentials(self) -> list[Any]:
        given = [value for name, value in self.vars.items() if name in self.sensitive_vars]
        return given + [v for name, v in self.backend_values.items() if CREDENTIAL.search(name)]

    def key(self, context: Context) -> Key:
        if self.backend is None or self.state_is_ours:
            return f"kept:{self.state}:{self.workspace}"
        values = self.backend_values
        names = STATE_ADDRESS.get(self.backend.type) or [
            n for n in values if not CREDENTIAL.search(n)
        ]
        address = {name: _LOGIN.sub("", str(values[name])) for name in names if name in values}
        if unknown := set(self.backend.computed).intersection(names) - address.keys():
            raise address_unknown(min(unknown))
        # With no address here, it is in the target's environment.
        material = json.dumps(address or context.target, sort_keys=True).encode()
        return f"{self.backend.type}:{context.digest(material)}:{self.workspace}"

    def check(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.workspace, re.ASCII):
            remedy = "Use letters, digits, '.', '_' and '-' in opentofu.workspace."
            raise GitsyncError(f"{self.workspace!r} cannot name a workspace", remedy=remedy)
        if self.backend is None and self.backend_config:
            remedy = 'Add an empty one, like terraform { backend "s3" {} }.'
            raise GitsyncError("backend_config is set, but it has no backend block", remedy=remedy)
        if self.backend and self.backend.type == "local" and not self.state_is_ours:
            name = "path" if self.workspace == "default" else "workspace_dir"
            if name in self.backend.computed and name not in self.backend_values:
                raise address_unknown(name)
            if not str(self.backend_values.get(name)).startswith("/"):
                raise GitsyncError(
                    f"the local backend's {name} is not absolute, so its state would be lost",
                    remedy="Make it absolute, or remove the block to use the state folder.",
                )


def address_unknown(name: str) -> GitsyncError:
    return GitsyncError(
        f"cannot work out the backend's {name}, so its state cannot be told apart from others",
        remedy="Build it from text, variables and locals alone, or give it in the stack's "
        "opentofu.backend_config. If it is secret, leave it out, and set the backend's own "
        "variable, such as PG_CONN_STR, in the target's `env`.",
    )


def module_of(resource: Resource) -> Module:
    try:
        module = Module.model_validate(resource.body.get("spec"))
    except ValidationError:
        remedy = "Point the stack at a folder of .tf files."
        cause = f"{resource.ref} is not a rendered module"
        raise GitsyncError(cause, where=resource.origin, remedy=remedy) from None
    with about(where=resource.origin):
        module.check()
    return module
