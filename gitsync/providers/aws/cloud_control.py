"""Every type without a native adapter, through Cloud Control and the type's own schema."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Self

import structlog

from gitsync.model.fields import format_path
from gitsync.provider import Document, GitsyncError, InUse, PartlyMade, TemporaryError
from gitsync.providers.aws.api import Api, Denied
from gitsync.providers.aws.kind import Kind, Object, Update
from gitsync.providers.aws.schema import Schema
from gitsync.providers.aws.tags import TOKEN, Tags, as_list, as_mapping, settable

log = structlog.get_logger()

_SERVICE = "cloudcontrol"
_RUNNING = ("PENDING", "IN_PROGRESS", "CANCEL_IN_PROGRESS")
_PASSING = {"Throttling", "ServiceInternalError", "ServiceTimeout", "NetworkFailure"}
_NAMES_A_USER = re.compile(r"in use|dependenc|dependent|is attached|not empty", re.IGNORECASE)
# No schema says whether a type holds data, so all do but these.
_STATELESS = (
    *("AWS::IAM::*Polic*", "AWS::IAM::InstanceProfile", "AWS::*::*Policy", "AWS::Events::Rule"),
    *("AWS::EC2::Route*", "AWS::EC2::*Gateway", "AWS::EC2::*Association", "AWS::EC2::NetworkAcl*"),
    *("AWS::EC2::SecurityGroup*", "AWS::EC2::VPCGatewayAttachment", "AWS::EC2::VPCEndpoint"),
    *("AWS::CloudWatch::*Alarm", "AWS::CloudWatch::Dashboard", "AWS::SNS::Subscription"),
    *("AWS::Lambda::Permission", "AWS::ElasticLoadBalancingV2::Listener*"),
)


class CloudControlKind(Kind):
    immutable = True
    token_lasts = 35 * 3600.0  # AWS honours a client token for 36 hours.

    def __init__(self, api: Api, name: str, document: Document) -> None:
        super().__init__(api)
        self._type = name
        self._handlers: Document = document.get("handlers", {})
        if not {"create", "read", "delete"} <= self._handlers.keys():
            raise GitsyncError(f"Cloud Control cannot manage {name}", remedy="Use OpenTofu for it.")
        self.schema = schema = Schema(document)
        if "update" not in self._handlers:
            schema.create_only = list(schema.properties)
        self.names = [] if schema.pins else schema.identifier
        self.holds_data = not any(fnmatchcase(name, pattern) for pattern in _STATELESS)
        self.tag_property = self._markable_property()

    @classmethod
    async def load(cls, api: Api, name: str) -> Self:
        absent = ["TypeNotFoundException"]
        described = await api.call(
            "cloudformation", "describe_type", absent=absent, Type="RESOURCE", TypeName=name
        )
        if not described:
            cause = f"AWS has no type {name} in {api.settings.region}"
            raise GitsyncError(cause, remedy="Check its spelling and letter case.")
        return cls(api, name, json.loads(described["Schema"]))

    async def get(self, id: str) -> Object | None:
        reply = await self._call(
            "get_resource", Identifier=id, absent=["ResourceNotFoundException"]
        )
        if not reply:
            return None
        found = reply["ResourceDescription"]
        properties = json.loads(found["Properties"])
        tags = as_mapping(properties.pop(self.tag_property, None))
        return Object(found["Identifier"], properties, tags)

    async def ids(self) -> Sequence[str]:
        if not self._is_listable():
            remedy = "Write it by hand, with its identifier: what exists is adopted."
            raise GitsyncError(f"{self._type} cannot be listed", remedy=remedy)
        listed = await self.api.every(
            _SERVICE, "list_resources", "ResourceDescriptions", TypeName=self._type
        )
        return [one["Identifier"] for one in listed]

    async def tagged(self, key: str, value: str) -> list[Object]:
        """Recent creates are searched too, as some types are listed only within a parent."""
        recent = [event.get("Identifier") for event in await self._creates()]
        found, doubt = [], None
        for id in filter(None, {*recent, *(await self.ids() if self._is_listable() else ())}):
            try:
                if (one := await self.get(id)) and one.tags.get(key) == value:
                    found.append(one)
            except Denied as error:  # Someone else's key, say; but a new one may be the token's.
                if key == TOKEN and id in recent:
                    doubt = error
                elif key != TOKEN:
                    log.warning("may not read it, so it is taken for another's", id=id, tag=value)
        if doubt and not found:
            raise doubt
        return found

    async def made_with(self, spec: Document, token: str) -> Object | None:
        """Requests do not show their client token. So all must end before anything is absent."""
        for event in await self._creates(OperationStatuses=list(_RUNNING)):
            await self._outcome(event)
        return None

    async def create(self, spec: Document, tags: Tags, token: str) -> str:
        state = json.dumps(self._with_tags(spec, tags))
        event = await self._request("create_resource", DesiredState=state, ClientToken=token)
        if event["OperationStatus"] == "SUCCESS":
            return str(event["Identifier"])
        if event.get("Identifier") and event.get("ErrorCode") != "AlreadyExists":
            with _unsure():
                is_left = await self.get(event["Identifier"])
            if is_left:
                raise PartlyMade(_failure(event))
        raise GitsyncError(_failure(event))  # So the next try has a new token.

    async def update(self, old: Object, update: Update) -> None:
        before = self._with_tags(update.before, settable(old.tags))
        after = self._with_tags(update.after, settable(update.tags))
        if patch := list(_patch(before, after, (), self.schema.whole)):
            document = json.dumps(patch)
            _succeed(
                await self._request("update_resource", Identifier=old.id, PatchDocument=document)
            )

    async def delete(self, old: Object) -> None:
        event = await self._request("delete_resource", Identifier=old.id)
        code, message = event.get("ErrorCode"), event.get("StatusMessage", "")
        if code == "ResourceConflict" or (code and _NAMES_A_USER.search(message)):
            raise InUse(_failure(event))
        if code != "NotFound":
            _succeed(event)

    def tags_as_declared(self, tags: Tags) -> object:
        node = self.schema.resolved(self.schema.properties[self.tag_property or ""])
        return as_list(tags) if node.get("type") == "array" else tags

    def _with_tags(self, properties: Document, tags: Tags) -> Document:
        if self.tag_property and tags:
            return properties | {self.tag_property: self.tags_as_declared(tags)}
        return properties

    def _markable_property(self) -> str | None:
        """Where the marks go, if they can be set at creation, read, and set again later."""
        schema, tagging = self.schema, self.schema.document.get("tagging", {})
        name: str = tagging.get("tagProperty", "Tags").removeprefix("/properties/")
        node = schema.resolved(schema.properties.get(name, {}))
        item = schema.resolved(node.get("items", {})).get("properties", {})
        is_plain = item.keys() == {"Key", "Value"} or (
            node.get("type") == "object" and "properties" not in node
        )
        is_allowed = tagging.get("taggable", True) and tagging.get("tagUpdatable", True)
        is_fixed = name in (*schema.create_only, *schema.write_only)
        return name if is_plain and is_allowed and not is_fixed else None

    def _is_listable(self) -> bool:
        return "list" in self._handlers and "handlerSchema" not in self._handlers["list"]

    async def _call(self, operation: str, **arguments: Any) -> Document:
        return await self.api.call(_SERVICE, operation, TypeName=self._type, **arguments)

    async def _creates(self, **wanted: list[str]) -> list[Document]:
        events = await self.api.every(
            _SERVICE,
            "list_resource_requests",
            "ResourceRequestStatusSummaries",
            ResourceRequestStatusFilter={"Operations": ["CREATE"], **wanted},
        )
        return [event for event in events if event["TypeName"] == self._type]

    async def _request(self, operation: str, **arguments: str) -> Document:
        return await self._outcome((await self._call(operation, **arguments))["ProgressEvent"])

    async def _outcome(self, event: Document) -> Document:
        deadline, pause = time.monotonic() + self.api.settings.timeout, 0.05
        while event["OperationStatus"] in _RUNNING:
            if time.monotonic() >= deadline:
                cause = f"the Cloud Control request {event['RequestToken']} is still running"
                raise TemporaryError(cause, remedy="Wait, or raise the target's `timeout`.")
            await asyncio.sleep(pause)
            pause = min(pause * 2, 10)
            with _unsure():
                reply = await self.api.call(
                    _SERVICE, "get_resource_request_status", RequestToken=event["RequestToken"]
                )
            event = reply["ProgressEvent"]
        return event


@contextlib.contextmanager
def _unsure() -> Iterator[None]:
    """Once a request is accepted, a refusal to tell of it does not mean that it did nothing."""
    try:
        yield
    except GitsyncError as error:
        raise TemporaryError(error.cause, remedy=error.remedy) from None


def _failure(event: Document) -> str:
    code = event.get("ErrorCode") or event["OperationStatus"]
    return f"Cloud Control could not {event['Operation'].lower()} it: {code}: " + str(
        event.get("StatusMessage", "")
    )


def _succeed(event: Document) -> None:
    if event["OperationStatus"] != "SUCCESS":
        kind = TemporaryError if event.get("ErrorCode") in _PASSING else GitsyncError
        raise kind(_failure(event))


def _patch(
    before: Document, after: Document, at: tuple[str, ...], whole: Sequence[str]
) -> Iterator[Document]:
    """By leaves, as a parent may hold create-only values. Lists go whole: AWS reorders them."""
    for name in {**before, **after}:
        steps = (*at, name)
        path = "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in steps)
        are_mappings = all(isinstance(side.get(name), dict) for side in (before, after))
        if name not in after:
            yield {"op": "remove", "path": path}
        elif are_mappings and format_path(steps) not in whole:
            yield from _patch(before[name], after[name], steps, whole)
        elif before.get(name) != after[name]:
            yield {"op": "add", "path": path, "value": after[name]}
