"""Turns one check's attempts into its result."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from gitsync.model.checks import CheckReport
from gitsync.rules.checks.check import Spec


@dataclass
class Tally:
    """Its report stays the same for as long as its result does, so a heartbeat writes nothing."""

    spec: Spec
    report: CheckReport
    successes: int = 0  # In a row.
    failures: int = 0  # In a row once it has passed. Before, in all: flapping must end in a result.
    unreadable: str = ""  # Why the last attempt could not be made. It counts for nothing.

    def note(self, failure: str | None) -> None:
        result, spec, self.unreadable = self.report.result, self.spec, ""
        if failure is None:
            self.successes += 1
            if result == "passing" or self.successes >= spec.success_threshold:
                self.failures = 0
                self._come_to("passing", "")
            return
        self.successes, self.failures = 0, self.failures + 1
        if self.failures >= (spec.retries + 1 if result == "pending" else spec.failure_threshold):
            self._come_to("failing", failure)
        elif result == "pending" and self.failures == 1:
            self.report = _report(self.report.name, "pending", f"trying again: {failure}")

    @property
    def pause(self) -> float:
        """Until the next attempt, which comes sooner while the result is in doubt."""
        doubt = {"pending": 1, "passing": self.failures, "failing": self.successes}
        spec, is_in_doubt = self.spec, doubt[self.report.result] or self.unreadable
        return min(spec.retry_interval, spec.interval) if is_in_doubt else spec.interval

    def _come_to(self, result: Literal["passing", "failing"], message: str) -> None:
        if result != self.report.result:
            self.report = _report(self.report.name, result, message)


def _report(name: str, result: Literal["pending", "passing", "failing"], text: str) -> CheckReport:
    return CheckReport(name=name, result=result, message=text, since=datetime.now(UTC))
