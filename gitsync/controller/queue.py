"""The queue of stack names. A trigger only queues a name; the pass rereads everything."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial

from gitsync.controller.priority import Priority
from gitsync.model.pace import Pace, pace
from gitsync.model.triggers import ReconcileRequest, Trigger

_PASSES_A_LANE = 8


Lane = tuple[Hashable, bool]


class WorkQueue:
    """One pass a stack at a time. Each target has a lane for urgent work and one for the bulk, so
    that neither a large sync nor a target that hangs keeps a repair waiting."""

    def __init__(
        self,
        work: Callable[[str, ReconcileRequest], Awaitable[None]],
        target_of: Callable[[str], Hashable],
        on_pass_end: Callable[[], None],
    ) -> None:
        self._work = work
        self._target_of = target_of
        self._on_pass_end = on_pass_end
        self._cues: dict[str, ReconcileRequest] = {}
        self._lines: dict[Lane, dict[str, None]] = defaultdict(dict)
        self._lane_of: dict[str, Lane] = {}
        self._busy: Counter[Lane] = Counter()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[tuple[str, Trigger], asyncio.TimerHandle] = {}
        self._priority = Priority()
        self.began: dict[str, float] = {}  # Of the passes under way, by time.monotonic().
        self.is_closed = False

    def add(self, name: str, reconcile_request: ReconcileRequest) -> None:
        if self.is_closed:
            return
        if reconcile_request.urgent:
            self.make_way()
        self._cues[name] = reconcile_request | self._cues.get(name, reconcile_request)
        if name not in self._running:
            self._line_up(name)

    def make_way(self) -> None:
        """Urgent work is at hand. Only a bulk that overfills its lane need stand aside."""
        if any(line for (_, is_urgent), line in self._lines.items() if not is_urgent):
            self._priority.take()

    async def _give_way(self, name: str, reconcile_request: ReconcileRequest) -> None:
        """A pass that is urgent, or that urgent work waits for, goes straight on."""
        if not (reconcile_request.urgent or self._cues.get(name, reconcile_request).urgent):
            await self._priority.give()

    def later(
        self,
        name: str,
        trigger: Trigger,
        delay: float | None,
        reconcile_request: ReconcileRequest | None = None,
    ) -> None:
        """Replaces the stack's timer for this trigger; None just ends it."""
        if timer := self._timers.pop((name, trigger), None):
            timer.cancel()
        if delay == 0:  # Not by a timer: the stack must not look idle in between.
            self.add(name, reconcile_request or ReconcileRequest.of(trigger))
        elif delay is not None and not self.is_closed:
            due = replace(
                reconcile_request or ReconcileRequest.of(trigger), at=time.monotonic() + delay
            )
            loop = asyncio.get_running_loop()
            self._timers[name, trigger] = loop.call_later(delay, self.add, name, due)

    def has_timer(self, name: str, trigger: Trigger) -> bool:
        return self.due_in(name, trigger) is not None

    def due_in(self, name: str, trigger: Trigger) -> float | None:
        timer = self._timers.get((name, trigger))
        left = timer.when() - asyncio.get_running_loop().time() if timer else 0
        return left if left > 0 else None

    @property
    def depth(self) -> int:
        return len(self._cues)

    @property
    def is_empty(self) -> bool:
        return not (self._cues or self._running)

    def is_idle(self, name: str) -> bool:
        return name not in self._cues and name not in self._running

    def abort(self) -> None:
        """Ends every pass where it is."""
        self._stop()
        for task in self._running.values():
            task.cancel()

    def cancel_timers(self, name: str) -> None:
        for trigger in Trigger:
            self.later(name, trigger, None)

    async def close(self, grace: float) -> None:
        """Starts nothing more, and gives running passes time to finish the writes they began."""
        self._stop()
        if running := list(self._running.values()):
            _, late = await asyncio.wait(running, timeout=grace)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _stop(self) -> None:
        self.is_closed = True
        for timer in self._timers.values():
            timer.cancel()
        self._cues.clear()
        self._lines.clear()
        self._on_pass_end()

    def _line_up(self, name: str) -> None:
        lane = (self._target_of(name), self._cues[name].urgent)
        if self._lane_of.get(name, lane) != lane:
            del self._lines[self._lane_of[name]][name]
        self._lane_of[name] = lane
        self._lines[lane][name] = None
        self._start(lane)

    def _start(self, lane: Lane) -> None:
        line = self._lines[lane]
        while line and self._busy[lane] < _PASSES_A_LANE:
            name = next(iter(line))
            del line[name], self._lane_of[name]
            self._busy[lane] += 1
            self._running[name] = asyncio.create_task(self._run(name, self._cues.pop(name), lane))

    async def _run(self, name: str, reconcile_request: ReconcileRequest, lane: Lane) -> None:
        self.began[name] = time.monotonic()
        pace.set(Pace(reconcile_request.urgent, partial(self._give_way, name, reconcile_request)))
        try:
            await self._give_way(name, reconcile_request)
            await self._work(name, reconcile_request)
        finally:
            del self._running[name], self.began[name]
            self._busy[lane] -= 1
            if name in self._cues:
                self._line_up(name)
            self._start(lane)
            self._on_pass_end()
