"""`gitsync import --from`."""

import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from gitsync.agent import opened
from gitsync.cli.onboarding.encryption import check_recipients, encrypted
from gitsync.cli.onboarding.output_folder import require_free, write_files
from gitsync.cli.onboarding.survey import Survey, discovered
from gitsync.cli.output.printing import print_json
from gitsync.cli.process import run_until_signal, start_logs
from gitsync.config.load import Loaded, load_config
from gitsync.config.schema import GitRef
from gitsync.config.values import Secret
from gitsync.migrate import argocd, atlantis, flux
from gitsync.migrate.conversion import Conversion
from gitsync.migrate.credentials import CredentialFilter
from gitsync.migrate.draft import Draft, as_name
from gitsync.migrate.folders import InputReader
from gitsync.migrate.repositories import LocalCheckout, ScratchMirrors, without_login
from gitsync.model.cluster import Capabilities, Inspectable
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.resource import Document, Origin, Ref, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.model.wording import printable
from gitsync.model.writing import to_yaml
from gitsync.render.tool_documents import is_tool_document

_HEADER = "# Check `targets`, and look with `gitsync plan` before the first sync.\n"
_TOOLS: dict[str, type[Conversion]] = {"argocd": argocd.ArgoCD, "flux": flux.Flux}


def migrate(
    config: Path,
    tool: str,
    source: str,
    out: Path | None,
    recipients: Sequence[str],
    *,
    force: bool,
    as_json: bool,
) -> None:
    start_logs("warning")
    check_recipients(recipients)
    file = out / "gitsync.yaml" if out else config
    loaded = None if tool == "atlantis" else _config_with_target(config, source)
    if loaded and file.resolve() == config.resolve():
        remedy = "Give another folder with --out."
        raise UsageError("the new stacks would replace this file", where=config, remedy=remedy)
    require_free([file], force=force)
    draft, secret_files = run_until_signal(_convert(tool, source, loaded, file.parent, recipients))
    report = draft.report()
    if not draft.stacks:
        reasons = "".join(f"\n  {line}" for line in report)
        raise GitsyncError(f"found nothing of {tool} in {without_login(source)} to carry{reasons}")
    document = draft.document()
    text = _HEADER + to_yaml([document]) + "".join(f"# {ascii(line)[1:-1]}\n" for line in report)
    _check(text)
    files = {
        file.parent / path: to_yaml([body])
        for path, body in draft.files.items()
        if path.split("/")[1] in draft.stacks
    }
    files |= {file.parent / path: content for path, content in secret_files.items()}
    write_files({**files, file: text}, force=force)
    if as_json:
        result = {
            "config": str(file),
            "stacks": list(document["stacks"]),
            "files": list(map(str, files)),
            "not_carried": list(map(asdict, draft.all_losses())),
            "to_supply": draft.to_supply,
            "failing": draft.failing,
            "unchecked": draft.unchecked,
        }
        print_json(result)
    else:
        _tell(file, document, files, report)


def _tell(file: Path, document: Document, files: Iterable[Path], report: list[str]) -> None:
    print(f"Wrote {file} with the stacks: {', '.join(document['stacks'])}")
    for path in files:
        print(f"Wrote {path}, which its stack needs: commit and push it.")
    for line in report:
        print(line)
    for name, target in document["targets"].items():
        if target["type"] == "kubernetes":
            context = target.get("context", "that is current")
            print(printable(f"The target {name} uses the kubeconfig's context {context}."))
        else:
            program = target.get("program", "tofu")
            unmerged = ", also on the code of pull requests" * ("plan_pull_requests" in target)
            print(f"The target {name} runs {program}{unmerged}.")
    print("Next: check `targets`, and `gitsync plan` shows what would change.")


def _config_with_target(config: Path, source: str) -> Loaded | None:
    """A target's name has no slash or colon, so `./prod` is always the folder."""
    if source != as_name(source):
        return None
    loaded = load_config(config) if config.exists() else None
    if loaded and source in loaded.targets:
        return loaded
    if not Path(source).is_dir():
        raise UsageError(f"{source} is no folder, and no target of {config}")
    return None


def _check(text: str) -> None:
    with tempfile.TemporaryDirectory(prefix="gitsync-import-") as scratch:
        merge_preview = Path(scratch) / "gitsync.yaml"
        merge_preview.write_text(text, encoding="utf-8")
        try:
            load_config(merge_preview)
        except UsageError as error:
            cause = str(error).replace(f"{scratch}/", "")
            raise GitsyncError(
                f"the result would not load, so nothing is written: {cause}"
            ) from None


async def _convert(
    tool: str, source: str, loaded: Loaded | None, out: Path, recipients: Sequence[str]
) -> tuple[Draft, dict[str, str]]:
    """The draft, and the encrypted files that hold its credentials, by path."""
    output, draft = await LocalCheckout.around(out), Draft()
    is_folder = not loaded and Path(source).is_dir()
    checkout = await LocalCheckout.around(Path(source)) if is_folder else None
    with tempfile.TemporaryDirectory(prefix="gitsync-import-") as scratch:
        library = ScratchMirrors(Path(scratch), checkout)
        try:
            url = checkout.url if checkout else without_login(source)
            if tool == "atlantis":
                await atlantis.add_projects(draft, library, url)
            elif loaded:
                objects = await _in_cluster(tool, loaded, source)
                target = source, _target_settings(loaded, source)
                await _add_live(_TOOLS[tool](draft, library, objects, target, output))
            else:
                resolve = partial(library.snapshot, url)
                reader, cluster = InputReader(await resolve(GitRef())), {"type": "kubernetes"}
                survey = Survey(draft, draft.repository(url), resolve, reader, cluster)
                await survey.add_roots(_TOOLS[tool].TOOL, checkout.below if checkout else "")
        except GitsyncError as error:
            if "`token`" in error.remedy:  # No gitsync.yaml gives this repository a token.
                error.remedy = "Clone it yourself, and give that folder in place of the URL."
            raise
        finally:
            await library.close()
    withholding = CredentialFilter(draft, output, encrypts=bool(recipients))
    secret_files = {
        file.path: await encrypted(file.document, file.secret, recipients, file.path)
        for file in withholding.run()
    }
    for repository in draft.repositories.values():
        if Path(repository["url"]).is_relative_to(output.root):
            repository["url"] = os.path.relpath(repository["url"], out.resolve())
    return draft, secret_files


async def _add_live(conversion: Conversion) -> None:
    draft = conversion.draft

    async def read(repository: str, ref: GitRef) -> Snapshot:
        return await conversion.library.snapshot(draft.repositories[repository]["url"], ref)

    roots = await conversion.possible_roots()
    conversion.settle(await discovered(draft, roots, read, conversion.uncovered))


async def _in_cluster(tool: str, loaded: Loaded, target: str) -> list[Resource]:
    objects = []
    async with opened(loaded, writes=False) as agent:
        cluster = agent.facade.resources.provider(target)
        if not isinstance(cluster, Inspectable):
            raise UsageError(f"{target} is not a Kubernetes target")
        for ref in _kinds_of(tool, await cluster.capabilities(time.monotonic())):
            listed = await cluster.look_up(ref) or {}
            for item in listed.get("items") or ():
                body = {**item, "apiVersion": ref.api_version, "kind": ref.kind}
                objects.append(Resource(body, Origin(f"target {target}")))
    return objects


def _kinds_of(tool: str, cluster: Capabilities) -> list[Ref]:
    """One version of each: the first by name, as v1 comes before v1beta1."""
    refs: dict[tuple[str, str], Ref] = {}
    for version, served in sorted(cluster.kinds.items()):
        for ref in (Ref(version, served_kind.kind, None, "") for served_kind in served):
            is_theirs = (
                ".fluxcd.io" in ref.group if tool == "flux" else is_tool_document(ref, "argocd")
            )
            if is_theirs and ref.kind not in ("HelmChart", "ExternalArtifact"):  # Flux makes these.
                refs.setdefault((ref.group, ref.kind), ref)
    return list(refs.values())


def _target_settings(loaded: Loaded, target: str) -> Document:
    """The target's settings for the new file.

    Only paths change, as they start from another folder there.
    """
    settings = loaded.config.targets[target].model_dump()
    kubeconfig = getattr(loaded.targets[target].settings, "kubeconfig", None)
    if isinstance(kubeconfig, Path):
        settings["kubeconfig"] = str(kubeconfig)
    elif isinstance(kubeconfig, Secret) and kubeconfig.file:
        settings["kubeconfig"] = {"file": str(kubeconfig.file)}
    return settings
