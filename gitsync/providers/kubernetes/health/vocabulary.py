"""What the words in a condition's type, a reason or a phase usually mean."""

import re

from gitsync.model.provider import Health

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_PHRASE = 200

NEGATIONS = {"no", "not", "non"}
FAILURE = {
    *("fail", "failed", "failing", "failure", "err", "error", "errored", "errors", "exception"),
    *("aborted", "broken", "conflict", "conflicted", "crash", "crashed", "degraded", "denied"),
    *("exceeded", "expired", "faulted", "forbidden", "invalid", "lost", "misconfigured", "red"),
    *("rejected", "stalled", "timeout", "unauthorized", "unhealthy", "unreachable"),
    *("backoff", "disconnected", "irreconcilable", "offline", "unrecoverable", "unsupported"),
}
SUCCESS = {
    *("accepted", "active", "admitted", "applied", "available", "bound", "complete", "completed"),
    *("compliant", "configured", "connected", "created", "deployed", "done", "enabled"),
    *("established", "exists", "finished", "green", "healthy", "installed", "ok", "online"),
    *("operational", "programmed", "provisioned", "ready", "reconciled", "running", "serving"),
    *("stable", "succeeded", "success", "successful", "successfully", "synced", "synchronized"),
    *("listening", "streaming", "valid"),
}
PAUSE = {"hibernated", "paused", "stopped", "suspended"}
_WAITING = {
    *("inactive", "init", "new", "progress", "queued", "submitted", "unavailable", "unknown"),
    *("unready", "wait", "yellow"),
}


def words(phrase: object) -> list[str]:
    """Splits CamelCase, snake_case and plain text alike, into lower case."""
    text = str(phrase or "")[:_LONGEST_PHRASE].replace("BackOff", "Backoff")
    return [word.lower() for word in _WORD.findall(text)]


def meaning(phrase: object) -> Health | None:
    """What a phase or a reason says, such as `UpdateFailed` or `Creating`. None if unclear."""
    said = words(phrase)
    for before, word in zip(["", *said], said, strict=False):
        if word in FAILURE and before not in NEGATIONS:
            return Health.DEGRADED
    if any(word in _WAITING or word in PAUSE or _is_ongoing(word) for word in said):
        return Health.PROGRESSING
    if SUCCESS.intersection(said):
        return Health.PROGRESSING if NEGATIONS.intersection(said) else Health.HEALTHY
    return None


def _is_ongoing(word: str) -> bool:
    return word.endswith("ing") and word not in SUCCESS and word not in ("binding", "missing")
