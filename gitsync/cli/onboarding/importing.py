"""`gitsync import TARGET`. It sees secret values, so it runs here and never through the API."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gitsync.agent import Agent, opened
from gitsync.cli.onboarding.encryption import check_recipients, encrypted
from gitsync.cli.onboarding.ignoring import IGNORE, with_ignored
from gitsync.cli.onboarding.output_folder import file_stem, write_files
from gitsync.cli.output.printing import print_json
from gitsync.cli.process import remark, run_until_signal, start_logs
from gitsync.config.load import load_config
from gitsync.model.credentials import credentials_of
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import format_path, parse_path
from gitsync.model.provider import Access, Discoverable, Provider, Scope
from gitsync.model.resource import Ref, Resource
from gitsync.model.secrets import mask_all
from gitsync.model.trees import mapped
from gitsync.model.writing import to_yaml
from gitsync.render.expressions import escaped


def _discoverable(agent: Agent, target: str) -> Discoverable:
    provider = agent.facade.resources.provider(target)
    if not isinstance(provider, Discoverable):
        kind = agent.facade.config.targets[target].type
        raise UsageError(f"a target of the type {kind} cannot list what exists")
    return provider


@dataclass(frozen=True)
class _Manifest:
    ref: Ref
    text: str
    is_encrypted: bool
    ignored: str = ""  # The fields that are left to the target, as they hold credentials.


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
        stems = [
            file_stem(f"{manifest.ref.kind}-{manifest.ref.name}", taken) for manifest in manifests
        ]
        paths = [self.out / f"{stem}.yaml" for stem in stems] if self.out else []
        write_files(
            dict(zip(paths, (manifest.text for manifest in manifests), strict=False)), force=force
        )
        if as_json:
            listed = [
                {"resource": str(manifest.ref), "encrypted": manifest.is_encrypted}
                | ({"ignored": manifest.ignored} if manifest.ignored else {})
                | ({"file": str(paths[n])} if paths else {"manifest": manifest.text})
                for n, manifest in enumerate(manifests)
            ]
            print_json({"resources": listed, "left_out": left_out})
            return
        if self.out:
            print("".join(f"Wrote {path}\n" for path in paths), end="")
        else:
            print("---\n".join(manifest.text for manifest in manifests), end="")
        for manifest in manifests:
            if manifest.ignored:
                remark(
                    f"Left to {IGNORE} in {manifest.ref}: {manifest.ignored}. If it is made anew, "
                    "it will lack these credentials. To write them encrypted, give --age RECIPIENT"
                )
        for name, reason in left_out.items():
            remark(f"Left out {name}: {reason}")

    def _check_arguments(self) -> None:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]*", self.namespace):
            raise UsageError("--namespace takes the name of one namespace")
        check_recipients(self.recipients)
        if self.recipients and not self.out:
            raise UsageError("--age needs --out, as SOPS encrypts whole files")

    async def _gather(self) -> tuple[list[_Manifest], dict[str, str]]:
        async with opened(load_config(self.config), writes=False) as agent:
            source = _discoverable(agent, self.target)
            provider = agent.facade.resources.provider(self.target)
            place, scope = await provider.locate(), Scope("import", self.namespace)
            if self.out and Path(place).is_absolute() and self.out.resolve().is_relative_to(place):
                raise UsageError("--out is inside the target", remedy="Choose another folder.")
            resources = await source.discover(scope, self.selectors)
            decrypted = await _holding_decrypted_values(agent, place)
            keys = (
                [None] * len(resources)
                if not decrypted
                else [
                    identity.key
                    for identity in await provider.identify(resources, scope, Access.PREVIEW)
                ]
            )
            manifests, left_out = [], {}
            for resource, key in zip(resources, keys, strict=True):
                if key in decrypted:
                    reason = f"it contains secret values, and {decrypted[key]} declares it already"
                    left_out[str(resource.ref)] = reason
                elif isinstance(made := await self._manifest(provider, scope, resource), str):
                    left_out[str(resource.ref)] = made
                else:
                    manifests.append(made)
        return manifests, left_out

    async def _manifest(
        self, provider: Provider, scope: Scope, resource: Resource
    ) -> _Manifest | str:
        """The resource's manifest, or the reason why it is left out."""
        ref, body = resource.ref, resource.body
        recognised = [credential.path for credential in credentials_of(body)]
        secret = [*map(parse_path, resource.secret_paths), *recognised]
        if secret and self.recipients:
            text = await encrypted(_escaped(body), secret, self.recipients, ref)
            return _Manifest(ref, text, is_encrypted=True)
        ignored = ""
        if secret:
            can_ignore = not resource.secret_paths
            rest = await with_ignored(provider, scope, resource, secret) if can_ignore else None
            if rest is None:
                field = format_path(secret[0])
                return f"{field} is secret. To write it encrypted, give --age RECIPIENT"
            body, ignored = rest.body, rest.annotations[IGNORE]
        if mask_all(body) != body:
            return "it contains one of gitsync's own credentials"
        return _Manifest(ref, to_yaml([_escaped(body)]), is_encrypted=False, ignored=ignored)


async def _holding_decrypted_values(agent: Agent, place: str) -> dict[str | None, str]:
    """The owning stack of each resource that holds decrypted values, by key.

    On the target, such a value looks like any other.
    """
    return {
        row.record.key: name
        for name in agent.facade.stacks.stored
        for row in await agent.facade.resources.inventory(name)
        if row.place == place and row.record.memo.get("secret")
    }


def _escaped(value: Any) -> Any:
    """Escapes `${gitsync:`, so that text from a target is never taken for an expression."""
    return mapped(value, lambda _path, leaf: escaped(leaf) if isinstance(leaf, str) else leaf)
