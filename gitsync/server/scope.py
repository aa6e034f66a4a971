"""Keeps the names of other stacks out of what a caller with a limited scope is told.

Routes select by scope, but a stack's own messages may name others: one that it waits for, or
that declares the same resource. Messages are stored once for all readers, so they are edited here,
on the way out.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gitsync.commands.graph import UNSEEN
from gitsync.commands.stacks import StackList
from gitsync.model.forecast import OF_NO_STACK
from gitsync.model.plan import ALSO_DELETES, Ruling
from gitsync.server.access import facade_of

Value = TypeVar("Value")

# The fields that hold sentences, in replies and in what templates are given.
_PROSE = {
    *("message", "reason", "note", "notes", "error", "failure", "holds", "sentences", "example"),
    *("repaired", "obstacle", "problems", "subject", "summary", "health_reason", "fetch_error"),
    *("caused_by", "title", "branch", "refusal", "forecast", "takes"),
}
# These replies quote only the request. To hide a name there would confirm that the stack exists.
ECHOING = (400, 404, 422)
_OWN_DATA = {"fields", "columns", "outputs"}  # A resource's own keys may be called anything.
_WORD = re.compile(r"(?<![\w./:-])\w[\w.-]*+(?:/\w[\w.-]*+)*+")
_ARTICLE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Ii]ts|[Tt]his|[Ee]ach|[Ee]very|[Nn]o) \Z")
_RESOURCE = f"a resource of {UNSEEN}"
_NAME = r"(?<!\S)(?P<bracket>\(?+)\S++"
_RESOURCE_OF_STACK = re.compile(rf"{_NAME} \(of the stack (?P<stack>[^\s()]++)\)")
_RESOURCE_OF_NONE = re.compile(rf"{_NAME} {re.escape(OF_NO_STACK)}")
_SEVERAL_UNSEEN = re.compile(rf"{re.escape(UNSEEN)}(?:, {re.escape(UNSEEN)})++")


class ScopeFilter:
    def __init__(
        self, stacks: StackList, may_see: Callable[[str], bool], proposed: Collection[str] = ()
    ) -> None:
        """`proposed` has the stacks that exist only in a pull request."""
        self._stacks = stacks
        self._may_see = may_see
        self._proposed = proposed

    def shown(self, value: Value, *, is_prose: bool = False) -> Value:
        """A copy of JSON data or of a report, with UNSEEN in place of each name."""
        shown: Value = self._copy(value, is_prose)
        return shown

    def _copy(self, value: Any, is_prose: bool) -> Any:
        if isinstance(value, str):
            return self._text(value) if is_prose else value
        if type(value) in (list, tuple):
            return type(value)(self._copy(item, is_prose) for item in value)
        if type(value) is dict and "apiVersion" not in value:
            copy = {
                key: item if key in _OWN_DATA else self._copy(item, is_prose or key in _PROSE)
                for key, item in value.items()
            }
            said = f"{copy.get('message')}{copy.get('failure')}"
            is_refused = _RESOURCE in said.partition(ALSO_DELETES)[2]
            return _without_casualties(copy) if is_refused else copy
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._copy(dict(value), is_prose))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = _PROSE.intersection(field.name for field in dataclasses.fields(value))
            changes = {name: self._copy(getattr(value, name), True) for name in names}
            return dataclasses.replace(value, **changes) if changes else value
        return value

    def _text(self, text: str) -> str:
        text = _RESOURCE_OF_STACK.sub(self._resource, text)
        text = _RESOURCE_OF_NONE.sub(r"\g<bracket>a resource of no stack", text)
        text = _WORD.sub(self._word, text)
        return _SEVERAL_UNSEEN.sub(UNSEEN, text).replace(f"the stack {UNSEEN}", UNSEEN)

    def _resource(self, found: re.Match[str]) -> str:
        """Its stack need not be known here, as a mark outlasts a stack that is forgotten."""
        return found[0] if self._may_see(found["stack"]) else found["bracket"] + _RESOURCE

    def _word(self, found: re.Match[str]) -> str:
        word = found[0].rstrip(".")
        if self._is_hidden(word):
            return found[0] if _is_ordinary(found) else UNSEEN + found[0][len(word) :]
        # A stack such as apps/web is named by the paths of its files too.
        parts = word.split("/", 8)
        folders = ("/".join(parts[:length]) for length in range(2, len(parts)))
        is_in_hidden = any(map(self._is_hidden, folders)) and not self._may_see(word)
        return UNSEEN + found[0][len(word) :] if is_in_hidden else found[0]

    def _is_hidden(self, name: str) -> bool:
        known = (self._stacks.desired, self._stacks.stored, self._proposed)
        return any(name in names for names in known) and not self._may_see(name)


def _without_casualties(report: dict[str, Any]) -> dict[str, Any]:
    """For a deletion that is refused for another stack's sake.

    Its changes and its holds list all that it would take, and none of it can be approved anyway.
    """

    def without_takes(changes: Iterable[Any]) -> list[Any]:
        return [
            change | {"takes": []}
            if isinstance(change, dict)
            else change.model_copy(update={"takes": []})
            for change in changes
        ]

    edits = {key: without_takes(report.get(key, ())) for key in ("changes", "pending")}
    verdicts = [v for v in report.get("verdicts", ()) if dict(v)["ruling"] != Ruling.HOLD]
    edits |= {"verdicts": verdicts, "holds": []}
    return {key: edits.get(key, value) for key, value in report.items()}


def _is_ordinary(found: re.Match[str]) -> bool:
    """Whether the name is here an ordinary word, as in `the cluster` or `gitsync sync`."""
    following = found.string[found.end() : found.end() + 6]
    if not found[0].rstrip(".").isalpha() or following == " stack":
        return False
    leading = found.string[max(0, found.start() - 12) : found.start()]
    is_program = found[0] == "gitsync" and not re.search(r"(stacks?|for|on) \Z", leading)
    return is_program or bool(_ARTICLE.search(leading))


def within_scope(request: Request, value: Value, proposed: Collection[str] = ()) -> Value:
    """The value as the caller may be shown it."""
    identity = getattr(request.state, "identity", None)
    if identity is None or identity.has_all_stacks:
        return value
    return ScopeFilter(facade_of(request).stacks, identity.may_see, proposed).shown(value)


class ScopeMiddleware:
    """Filters every reply in JSON and every server-sent event, errors included."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        held: Message | None = None
        is_stream = False

        def filtered(data: bytes) -> bytes:
            return json.dumps(within_scope(request, json.loads(data))).encode()

        async def filtering(message: Message) -> None:
            nonlocal held, is_stream
            identity = getattr(request.state, "identity", None)
            if identity is None or identity.has_all_stacks:
                pass
            elif message["type"] == "http.response.start":
                media_type = MutableHeaders(scope=message).get("content-type", "")
                is_stream = media_type.startswith("text/event-stream")
                if media_type.startswith("application/json") and message["status"] not in ECHOING:
                    held = message  # Until the length of its body is known.
                    return
            elif held:
                message["body"] = filtered(message["body"])
                MutableHeaders(scope=held)["content-length"] = str(len(message["body"]))
                await send(held)
            elif is_stream and message.get("body"):  # Each part of a stream holds whole events.
                message["body"] = re.sub(
                    rb"(?m)(?<=^data: )\{.*", lambda data: filtered(data[0]), message["body"]
                )
            await send(message)

        await self._app(scope, receive, filtering)
