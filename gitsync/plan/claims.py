"""What all the stacks on a target declare. Moves, conflicts and deletions are judged by it."""

import asyncio
import contextlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from gitsync.discovery.desired import DesiredStack, DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model.change import Key
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Access, HasPrerequisites
from gitsync.plan.declarations import Declarations
from gitsync.plan.declared import Declared
from gitsync.plan.targets import Targets
from gitsync.render.walk import StackFolder
from gitsync.system.slots import SLOW_SECONDS, in_thread, remote_call
from gitsync.system.tasks import cancel_all

_LOOKS_A_SECOND = 10_000  # At renders, for whether they are slow, by all passes together.
_RETRY_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0  # A pass stops waiting for renders once none has ended for this long.
_WORD = re.compile(rb"[\w-]+")

Claim = tuple[str, Declared]


@dataclass
class Claims:
    declaring: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))
    broken: list[str] = field(default_factory=list)  # These stacks fail to render.
    rendering: list[str] = field(default_factory=list)  # These take long to, and have not yet.
    # What is declared, each with its stack. These grow as the stacks in `rendering` finish.
    by_namespace: Mapping[str | None, Sequence[Claim]] = field(default_factory=dict)
    by_name: Mapping[tuple[str, str], Sequence[Claim]] = field(default_factory=dict)  # With kind.

    @property
    def unknown(self) -> list[str]:
        """The stacks of which nobody knows what they declare."""
        return self.broken + self.rendering

    def others(self, key: Key, stack: str) -> list[str]:
        return [name for name in self.declaring.get(key, ()) if name != stack]


@dataclass
class _Survey:
    """The claims on one target, as they come in."""

    access: Access
    renders_dropped: int
    unasked: dict[str, DesiredStack]
    tasks: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # Those not done, by stack.
    declaring: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))
    broken: list[str] = field(default_factory=list)
    by_namespace: dict[str | None, list[Claim]] = field(default_factory=dict)
    by_name: dict[tuple[str, str], list[Claim]] = field(default_factory=dict)
    # Those of `broken` that use kinds which the target lacks, and what defines such kinds.
    lacking: dict[str, tuple[DesiredStack, set[str]]] = field(default_factory=dict)
    supplies: dict[str, Declared] = field(default_factory=dict)
    progressed_at: float = field(default_factory=time.monotonic)
    good_until: float = math.inf
    look_for_slow_at: float = 0.0


class ClaimsCache:
    """Builds the claims once for a desired state, however many stacks ask."""

    def __init__(self, targets: Targets, renders: RenderCache, declarations: Declarations) -> None:
        self._targets = targets
        self._renders = renders
        self._declarations = declarations
        self._kept: WeakKeyDictionary[DesiredState, dict[object, _Survey]] = WeakKeyDictionary()
        # By stack: the render that a pass has given up waiting for. Offline, it may not be slow.
        self._slow_online: dict[str, asyncio.Task[None]] = {}
        self._slow_offline: dict[str, asyncio.Task[None]] = {}
        self._running: set[asyncio.Task[None]] = set()

    async def claims(
        self, desired_state: DesiredState, target: str, access: Access, needed: Collection[str] = ()
    ) -> Claims:
        """A pass does without a stack whose render hangs, unless it is `needed`. Previews wait."""
        offline = access is Access.OFFLINE
        names = frozenset([target]) if offline else await self._targets.same_place(target)
        return await self._collect(
            desired_state, names, access, needed if access is Access.APPLY else None
        )

    async def claims_on(
        self,
        desired_state: DesiredState,
        target: str,
        access: Access,
        asker: Access | None = None,
        *,
        is_hurried: bool = False,
    ) -> Claims:
        """The claims through this target alone. `asker` is the plan's access, if that differs.

        If it `is_hurried`, whatever does not render at once is reported as `rendering`.
        """
        needed = () if is_hurried or (asker or access) is Access.APPLY else None
        patience = SLOW_SECONDS if is_hurried else None
        return await self._collect(desired_state, frozenset([target]), access, needed, patience)

    async def may_declare(self, broken: DesiredStack, names: Collection[str]) -> bool:
        """For a stack that fails to render: whether one of these names is in one of its files."""
        if broken.snapshot is None or broken.missing:
            return False
        settings = broken.stack.settings
        folder = StackFolder(broken.snapshot, settings.path, settings.exclude)
        return await in_thread(_mentions, folder, self._renders.files_seen(broken), names)

    async def close(self) -> None:
        await cancel_all(self._running)

    async def _collect(
        self,
        desired_state: DesiredState,
        names: frozenset[str],
        access: Access,
        needed: Collection[str] | None,
        patience: float | None = None,
    ) -> Claims:
        """The claims on these targets. If `needed` is None, every stack is."""
        survey = self._survey(desired_state, names, access)
        awaited = {*survey.unasked, *survey.tasks} if needed is None else {*needed}
        slow = self._slow(access)
        for name in list(survey.unasked):
            if name in awaited or name not in slow or slow[name].done():
                adding = self._add(survey, survey.unasked.pop(name), names, access)
                task = survey.tasks[name] = asyncio.create_task(adding)
                survey.progressed_at = time.monotonic()
                self._running.add(task)
                task.add_done_callback(self._running.discard)
        if tasks := [survey.tasks[name] for name in awaited & survey.tasks.keys()]:
            with remote_call():
                await asyncio.wait(tasks)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._wait_unless_slow(survey)
        declaring, broken = survey.declaring, sorted(survey.broken)
        if rendering := sorted({*survey.tasks, *survey.unasked}):
            declaring = {key: list(stacks) for key, stacks in declaring.items()}
        return Claims(declaring, broken, rendering, survey.by_namespace, survey.by_name)

    def _slow(self, access: Access) -> dict[str, asyncio.Task[None]]:
        return self._slow_offline if access is Access.OFFLINE else self._slow_online

    async def _wait_unless_slow(self, survey: _Survey) -> None:
        """Several passes may wait for thousands of renders, so none goes through them all."""
        slow = self._slow(survey.access)
        while True:
            if time.monotonic() >= survey.look_for_slow_at:
                self._note_slow(survey)
            usual = (task for name, task in reversed(survey.tasks.items()) if name not in slow)
            if (last_in_line := next(usual, None)) is None:
                return
            await asyncio.wait([last_in_line], timeout=SLOW_SECONDS / 2)

    def _note_slow(self, survey: _Survey) -> None:
        is_stuck = time.monotonic() > survey.progressed_at + _PATIENCE_SECONDS
        for name, task in survey.tasks.items():
            if is_stuck or self._renders.waits_for_server(name, survey.access):
                self._slow(survey.access)[name] = task
        survey.look_for_slow_at = time.monotonic() + len(survey.tasks) / _LOOKS_A_SECOND

    def _survey(
        self, desired_state: DesiredState, targets: frozenset[str], access: Access
    ) -> _Survey:
        surveys = self._kept.setdefault(desired_state, {})
        survey = surveys.get((targets, access))
        is_current = survey and survey.renders_dropped == self._renders.dropped
        if survey and is_current and time.monotonic() < survey.good_until:
            return survey
        stacks = desired_state.permanent
        peers = {
            name: stacks[name] for name in stacks if targets & {*stacks[name].stack.settings.target}
        }
        survey = surveys[targets, access] = _Survey(access, self._renders.dropped, peers)
        return survey

    async def _add(
        self, survey: _Survey, peer: DesiredStack, targets: frozenset[str], access: Access
    ) -> None:
        await self._read(survey, peer, targets, access)
        # A stack that only waits for another's CRD is not broken, and must hold up no deletion.
        while name := next(
            (n for n, (_, needs) in survey.lacking.items() if needs <= survey.supplies.keys()), None
        ):
            waiting, needs = survey.lacking.pop(name)
            supplies = [
                replace(survey.supplies[need], target=target)
                for need in needs
                for target in targets.intersection(waiting.stack.settings.target)
            ]
            await self._read(survey, waiting, targets, access, supplies)
            survey.broken.remove(name)  # It is there twice if that has failed too.
        del survey.tasks[peer.stack.name]
        survey.progressed_at = time.monotonic()

    async def _read(
        self,
        survey: _Survey,
        peer: DesiredStack,
        targets: frozenset[str],
        access: Access,
        upstream: Sequence[Declared] = (),
    ) -> None:
        name = peer.stack.name
        try:
            rendered = await self._renders.get(peer, access)
            declaration = await self._declarations.get(peer.stack, rendered, access, upstream)
        except Exception as error:  # Its own pass reports it, a fault of ours too.
            survey.broken.append(name)
            if isinstance(error, TemporaryError):
                survey.good_until = time.monotonic() + _RETRY_SECONDS
            if isinstance(error, GitsyncError) and error.needs and not upstream:
                survey.lacking[name] = peer, error.needs
            return
        self._slow(access).pop(name, None)
        if rendered.awaited_values:  # Anything may be moving into such a release.
            survey.broken.append(name)
        providers = {
            target: provider
            for target in targets.intersection(peer.stack.settings.target)
            if isinstance(provider := self._targets[target], HasPrerequisites)
        }
        for declared in declaration.by_key.values():
            if declared.target in targets and not declared.implied:
                survey.declaring[declared.key].append(name)
                claim, ref = (name, declared), declared.ref
                survey.by_namespace.setdefault(ref.namespace, []).append(claim)
                survey.by_name.setdefault((ref.kind, ref.name), []).append(claim)
                supplier = providers.get(declared.target)
                if supplier and (need := supplier.supplies(declared.resource)):
                    survey.supplies[need] = declared


def _mentions(folder: StackFolder, others: set[str], names: Collection[str]) -> bool:
    """Whether a file of the folder, or one of the `others`, has all the words of some name."""
    wanted = [set(_WORD.findall(name.encode())) for name in names]
    snapshot = folder.snapshot
    try:
        paths = {path for path, _ in folder.files(hidden_folders=False)}
        paths |= {path for path in others if (entry := snapshot.find(path)) and not entry.is_folder}
        for path in paths:
            # Without their zero bytes, UTF-16 and UTF-32 spell names as ASCII does.
            words = set(_WORD.findall(snapshot.read(path).replace(b"\0", b"")))
            if any(name <= words for name in wanted):
                return True
    except GitsyncError:
        return True  # What cannot be read may hold anything.
    return False
