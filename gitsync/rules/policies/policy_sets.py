"""The policies in some folders of one revision."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gitsync.discovery.desired import Tip
from gitsync.model import limits
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.resource import Origin, Ref
from gitsync.model.snapshot import Snapshot
from gitsync.render.envelope import resources_in
from gitsync.render.walk import StackFolder
from gitsync.rules.policies.policy import Policy, PolicySpec
from gitsync.rules.specs import spec_of
from gitsync.system.slots import in_thread

_SUFFIXES = (".yaml", ".yml", ".json")
_KEPT = 64

Mark = tuple[tuple[str, str], ...]  # Each file with the id of its content; each fault in words.


class NoSuchFolder(GitsyncError):
    pass


@dataclass(frozen=True, eq=False)
class PolicySet:
    policies: Sequence[Policy] = ()
    faults: Sequence[GitsyncError] = ()  # The policies of other files still stand.
    mark: Mark = ()
    _by_kind: dict[tuple[str, str, bool], list[Policy]] = field(default_factory=dict)

    def for_kind(self, ref: Ref, *, is_document: bool = False) -> list[Policy]:
        """The policies for a kind. `is_document`: no target gets it, as with a HelmRelease."""
        key = ref.kind, ref.group, is_document
        if key not in self._by_kind:
            fits = Policy.names_kind if is_document else Policy.is_for_kind
            self._by_kind[key] = [p for p in self.policies if fits(p, ref.kind, ref.group)]
        return self._by_kind[key]


class PolicySets:
    """Reads and caches policies. Stacks and revisions with the same files share one PolicySet."""

    def __init__(self) -> None:
        self._by_mark: dict[Mark, PolicySet] = {}
        self._last: dict[tuple[str, ...], tuple[Snapshot, PolicySet]] = {}  # By folders.

    async def at(self, tip: Tip, folders: Sequence[str]) -> PolicySet:
        if isinstance(tip, GitsyncError):
            cause = f"the policies cannot be read: {tip.cause}"
            return PolicySet(faults=[GitsyncError(cause, remedy=tip.remedy)], mark=(("", cause),))
        snapshot, policy_set = self._last.get(tuple(folders), (None, None))
        if policy_set is None or snapshot is not tip:
            files, faults = await asyncio.to_thread(_listed, tip, folders)
            mark = (*files.items(), *((str(error.where), error.cause) for error in faults))
            policy_set = self._by_mark.pop(mark, None)
            with limits.budgeted():
                policy_set = policy_set or await in_thread(_read, tip, files, faults, mark)
            self._by_mark[mark], self._last[tuple(folders)] = policy_set, (tip, policy_set)
            if len(self._by_mark) > _KEPT + len(self._last):
                del self._by_mark[next(iter(self._by_mark))]
        return policy_set


def _listed(
    snapshot: Snapshot, folders: Sequence[str]
) -> tuple[dict[str, str], list[GitsyncError]]:
    files: dict[str, str] = {}
    faults = []
    for folder in folders:
        try:
            if snapshot.find(folder) is None:
                remedy = "Add it, or correct the stack's `policies`, whose paths start at the root."
                raise NoSuchFolder("the repository has no such folder", where=folder, remedy=remedy)
            for path, entry in StackFolder(snapshot, folder, ()).files(hidden_folders=False):
                if path.lower().endswith(_SUFFIXES):
                    files[path] = entry.id
        except TemporaryError:
            raise
        except GitsyncError as error:
            faults.append(error)
    return files, faults


def _read(
    snapshot: Snapshot, files: Iterable[str], faults: list[GitsyncError], mark: Mark
) -> PolicySet:
    by_name: dict[str, Policy] = {}
    for path in files:
        try:
            for policy in _policies_in(snapshot.read(path), path):
                first = by_name.setdefault(policy.name, policy)
                if first != policy:
                    cause = f"Policy/{policy.name} is declared twice, here and at {first.origin}"
                    raise GitsyncError(cause, where=policy.origin, remedy="Rename one.")
        except TemporaryError:
            raise
        except GitsyncError as error:
            faults.append(error)
    return PolicySet(list(by_name.values()), faults, mark)


def _policies_in(content: bytes, path: str) -> Iterator[Policy]:
    for parsed in parse(content, path, settings=not path.lower().endswith(".json")):
        origin = Origin(path, parsed.line, parsed.index)
        try:
            documents = list(resources_in(parsed.value, origin))
        except GitsyncError as error:  # Its remedy is one for a stack's folder.
            raise GitsyncError(error.cause, where=origin, remedy="Fix or move it.") from None
        for document in documents:
            # Passing over a misspelt kind would switch a rule off unseen.
            if (document.ref.api_version, document.ref.kind) != ("gitsync/v1", "Policy"):
                cause = f"{document.ref} is not a Policy of gitsync/v1"
                remedy = "Correct it, or move it out of the folder of policies."
                raise GitsyncError(cause, where=origin, remedy=remedy)
            yield Policy.of(document.ref.name, spec_of(PolicySpec, document, parsed.lines), origin)
