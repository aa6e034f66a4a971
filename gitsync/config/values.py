"""The kinds of value that settings are made of. Providers build their own settings from these."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema
from semantic_version import NpmSpec

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h|d)"
_TOKEN_LIKE = re.compile(r"(?=.*[a-z])(?=.*\d).{20,}")


class Settings(BaseModel):
    """A mapping of gitsync.yaml. Validators raise ValueError; the loader adds file and line."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=False)

    @model_validator(mode="before")
    @classmethod
    def _as_people_type_it(cls, data: Any) -> Any:
        """An empty value means the default, and a choice may be in any letter case."""
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        choices = {
            name
            for name, field_info in fields.items()
            if get_origin(field_info.annotation) is Literal
        }
        return {
            key: value.lower() if key in choices and isinstance(value, str) else value
            for key, value in data.items()
            if value is not None or key not in fields
        }


def parse_duration(text: object) -> float:
    """Seconds, from the likes of `1h30m`."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("not a duration. Write it with units, like 500ms, 30s, 5m or 1h30m")
    seconds = sum(float(n) * _UNITS[unit] for n, unit in re.findall(_DURATION_PART, text))
    if not seconds:
        raise ValueError("a duration must be longer than zero")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{round(seconds * 1000)}ms"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def config_folder(info: ValidationInfo) -> Path:
    """The folder of the gitsync.yaml that is being read."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return config_folder(info) / os.path.expanduser(path)  # noqa: PTH111 (Path's raises)


def _version_range(text: str) -> str:
    # People also write ">= 1.0, < 2".
    text = re.sub(r"([<>=~^])\s+", r"\1", " ".join(text.replace(",", " ").split()))
    try:
        NpmSpec(text)
    except ValueError:
        raise ValueError('not a version range. Write it like ">=1.0 <2" or "1.x"') from None
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_DURATION_SCHEMA = {
    "type": "string",
    "format": "gitsync-duration",
    "pattern": f"^(?:{_DURATION_PART})+$",
    "description": "A duration, like 500ms, 30s, 5m or 1h30m.",
}

Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema(_DURATION_SCHEMA)]
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
VersionRange = Annotated[str, AfterValidator(_version_range)]
# One string stands for a list of one.
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


# By file. A running agent fills it in: see secret_files.py.
LAST_GOOD: dict[Path, str] = {}


@dataclass(frozen=True)
class Secret:
    """A string, `{env: NAME}`, `{file: PATH}` or `{output: STACK.NAME}`.

    It is read at each use, so it can rotate.
    """

    text: str | None = field(default=None, repr=False)
    env: str | None = None
    file: Path | None = None
    output: str | None = None
    published: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def reveal(self) -> str:
        try:
            return self.as_it_is()
        except GitsyncError:
            if self.file is None or self.file not in LAST_GOOD:
                raise
            return LAST_GOOD[self.file]

    def as_it_is(self) -> str:
        """The value without the space around it, which is masked from now on."""
        value = self._read().strip()
        if not value:
            raise self._missing()
        secrets.remember(value)
        return value

    def _missing(self) -> GitsyncError:
        source, remedy = str(self.file or "text"), "Give it a value, or change gitsync.yaml."
        if self.env and _TOKEN_LIKE.fullmatch(self.env):  # It is not repeated: it may be the token.
            source = "the environment variable"
            remedy = "Its name looks like a token. Give the name of a variable, not its value."
        elif self.env:
            source = f"the environment variable {self.env}"
            remedy = "Write its name without $." if "$" in self.env else "Export it for gitsync."
        return GitsyncError(f"a secret is missing: {source} is empty or not set", remedy=remedy)

    def _read(self) -> str:
        if self.output:
            if not self.published.get(self.output):
                remedy = "Sync the stack that has it first, and check its name."
                raise TemporaryError(f"the output {self.output} does not exist yet", remedy=remedy)
            return self.published[self.output]
        if self.file is None:
            return os.environ.get(self.env, "") if self.env else self.text or ""
        try:
            return self.file.read_text(encoding="utf-8-sig")
        except OSError as error:
            cause, remedy = error.strerror, "Check the path and its permissions."
        except UnicodeDecodeError:
            cause, remedy = "it is not UTF-8 text", "Save it as UTF-8."
        raise GitsyncError(f"cannot read this secret: {cause}", where=self.file, remedy=remedy)

    @classmethod
    def _validate(cls, value: Any, info: ValidationInfo) -> "Secret":
        match value:
            case Secret():
                return value
            case str():
                secrets.remember(value)
                return cls(text=value)
            case {"env": str(name)} if len(value) == 1:
                return cls(env=name)
            case {"file": str(path)} if len(value) == 1:
                return cls(file=_beside_config(Path(path), info))
            case {"output": str(name)} if len(value) == 1 and "." in name and info.context:
                info.context["outputs used"].append(name)
                return cls(output=name, published=info.context["published"])
        raise ValueError(
            "a secret is quoted text, {env: NAME}, {file: PATH} or {output: STACK.NAME}"
        )

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(cls._validate)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {
            "description": "Text, {env: NAME}, {file: PATH} or {output: STACK.NAME}.",
            "type": ["string", "object"],
            "properties": {source: {"type": "string"} for source in ("env", "file", "output")},
            "additionalProperties": False,
            "minProperties": 1,
            "maxProperties": 1,
        }
