"""`gitsync import TARGET`. It sees secret values, so it runs here and never through the API."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gitsync.agent import Agent, opened
from gitsync.cli.onboarding.output_folder import file_stem, write_files
from gitsync.cli.output.data import print_json
from gitsync.cli.process import remark, run_until_signal, start_logs
from gitsync.config.load import load_config
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import parse_path
from gitsync.model.provider import Access, Discoverable, Scope
from gitsync.model.references import OPENING
from gitsync.model.resource import Ref, Resource
from gitsync.model.secrets import mask_all
from gitsync.model.wording import did_you_mean
from gitsync.model.writing import to_yaml
from gitsync.system.programs import run_program

_SOPS_SECONDS = 60.0


def _discoverable(agent: Agent, target: str) -> Discoverable:
    providers = agent.engine.planner.targets.providers
    if target not in providers:
        raise UsageError(f"no target is called {target}", remedy=did_you_mean(target, providers))
    provider = providers[target]
    if not isinstance(provider, Discoverable):
        kind = agent.engine.config.targets[target].type
        raise UsageError(f"a target of the type {kind} cannot list what exists")
    return provider


@dataclass(frozen=True)
class _Manifest:
    ref: Ref
    text: str
    is_encrypted: bool


@dataclass(frozen=True)
class Import:
    config: Path
    target: str
    selectors: Sequence[str]
    namespace: str
    recipients: Sequence[str]
    out: Path | None

    def run(self, *, force: bool, as_json: bool) -> None:
        start_logs("warning")
        self._check_arguments()
        manifests, left_out = run_until_signal(self._gather())
        if not (manifests or left_out):
            remedy = "Check --namespace, or name the kinds."
            raise GitsyncError(f"found nothing to import in {self.target}", remedy=remedy)
        taken: set[str] = set()
        stems = [file_stem(f"{one.ref.kind}-{one.ref.name}", taken) for one in manifests]
        paths = [self.out / f"{stem}.yaml" for stem in stems] if self.out else []
        write_files(dict(zip(paths, (one.text for one in manifests), strict=False)), force=force)
        if as_json:
            listed = [
                {"resource": str(one.ref), "encrypted": one.is_encrypted}
                | ({"file": str(paths[n])} if paths else {"manifest": one.text})
                for n, one in enumerate(manifests)
            ]
            print_json({"resources": listed, "left_out": left_out})
            return
        if self.out:
            print("".join(f"Wrote {path}\n" for path in paths), end="")
        else:
            print("---\n".join(one.text for one in manifests), end="")
        for name, reason in left_out.items():
            remark(f"Left out {name}: {reason}")

    def _check_arguments(self) -> None:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]*", self.namespace):
            raise UsageError("--namespace takes the name of one namespace")
        # Not quoted: it may be the private key, given by mistake.
        if not all(re.fullmatch(r"age1[a-z0-9]+", one) for one in self.recipients):
            raise UsageError("--age takes a public key, which starts with age1")
        if self.recipients and not self.out:
            raise UsageError("--age needs --out, as SOPS encrypts whole files")

    async def _gather(self) -> tuple[list[_Manifest], dict[str, str]]:
        async with opened(load_config(self.config), writes=False) as agent:
            source = _discoverable(agent, self.target)
            provider = agent.engine.planner.targets[self.target]
            place, scope = await provider.locate(), Scope("import", self.namespace)
            if self.out and Path(place).is_absolute() and self.out.resolve().is_relative_to(place):
                raise UsageError("--out is inside the target", remedy="Choose another folder.")
            resources = await source.discover(scope, self.selectors)
            decrypted = await _holding_decrypted_values(agent, place)
            keys = (
                [None] * len(resources)
                if not decrypted
                else [one.key for one in await provider.identify(resources, scope, Access.PREVIEW)]
            )
        manifests, left_out = [], {}
        for one, key in zip(resources, keys, strict=True):
            name = str(one.ref)
            if key in decrypted:
                left_out[name] = f"it holds secret values, and {decrypted[key]} declares it already"
            elif one.secret_paths and self.recipients:
                manifests.append(_Manifest(one.ref, await self._encrypted(one), True))
            elif one.secret_paths:
                left_out[name] = (
                    f"{one.secret_paths[0]} is secret. To write it encrypted, give --age RECIPIENT"
                )
            elif mask_all(one.body) != one.body:
                left_out[name] = "it holds one of gitsync's own credentials"
            else:
                manifests.append(_Manifest(one.ref, to_yaml([_escaped(one.body)]), False))
        return manifests, left_out

    async def _encrypted(self, resource: Resource) -> str:
        # SOPS chooses by key, and then takes all that is below it.
        keys = {
            path[0] if path[0] == "data" else [s for s in path if isinstance(s, str)][-1]
            for path in map(parse_path, resource.secret_paths)
        }
        pattern = "|".join(sorted(re.escape(str(key)) for key in keys))
        done = await run_program(
            [
                *("sops", "--config", os.devnull, "encrypt", "--age", ",".join(self.recipients)),
                *("--filename-override", "file", "--input-type", "yaml", "--output-type", "yaml"),
                *("--encrypted-regex", f"^({pattern})$"),
            ],
            timeout=_SOPS_SECONDS,
            # SOPS would add the key services that the environment names.
            env={"PATH": os.environ.get("PATH", "")},
            stdin=to_yaml([_escaped(resource.body)]).encode(),
            how_to_get="Install SOPS (https://getsops.io), and put it on PATH.",
        )
        if done.status:  # Its own words may quote the input.
            cause = f"SOPS could not encrypt {resource.ref}"
            raise GitsyncError(cause, remedy="Check the key after --age.")
        return done.output.decode()


async def _holding_decrypted_values(agent: Agent, place: str) -> dict[str | None, str]:
    """The stack of each, by key. On the target, such a value looks like any other."""
    return {
        row.record.key: name
        for name in agent.engine.board.states
        for row in (await agent.engine.store.load(name)).owned
        if row.place == place and row.record.memo.get("secret")
    }


def _escaped(value: Any) -> Any:
    """Text from a target must never be taken for an expression."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    if isinstance(value, str):
        return value.replace(OPENING, f'{OPENING} "{OPENING}"}}')
    return value
