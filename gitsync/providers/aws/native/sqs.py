"""AWS::SQS::Queue."""

import json
from collections.abc import Sequence

from gitsync.model.references import has_expression
from gitsync.provider import Document, GitsyncError
from gitsync.providers.aws.kind import Object, Update, only
from gitsync.providers.aws.native.base import (
    JSON,
    TAGS,
    Native,
    flag,
    mapping,
    number,
    resource,
    text,
    whole,
)
from gitsync.providers.aws.tags import Tags, differences

_ABSENT = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")
_FIFO_ONLY = {
    "ContentBasedDeduplication": flag(default=False),
    "DeduplicationScope": text("queue", "messageGroup", default="queue"),
    "FifoThroughputLimit": text("perQueue", "perMessageGroupId", default="perQueue"),
}
_ATTRIBUTES = _FIFO_ONLY | {
    "FifoQueue": flag(default=False),
    "DelaySeconds": number(0, 900, default=0),
    "KmsDataKeyReusePeriodSeconds": number(60, 86400, default=300),
    "KmsMasterKeyId": text(),
    "MaximumMessageSize": number(1024, 1048576, default=1048576),
    "MessageRetentionPeriod": number(60, 1209600, default=345600),
    "ReceiveMessageWaitTimeSeconds": number(0, 20, default=0),
    "RedriveAllowPolicy": JSON,
    "RedrivePolicy": whole(
        mapping("deadLetterTargetArn", deadLetterTargetArn=text(), maxReceiveCount=number(1, 1000))
    ),
    "SqsManagedSseEnabled": flag(default=True),
    "VisibilityTimeout": number(0, 43200, default=30),
}


class Queue(Native):
    service = "sqs"
    names = ("QueueName",)
    schema = resource(
        mapping("QueueName", QueueName=text(), Tags=TAGS, **_ATTRIBUTES),
        identifier=names,
        create_only=("QueueName", "FifoQueue"),
        read_only=("Arn", "QueueUrl"),
    )

    def check(self, spec: Document) -> None:
        name, is_fifo = spec["QueueName"], spec.get("FifoQueue", False)
        if has_expression(name) or has_expression(is_fifo):
            return
        if name.endswith(".fifo") != is_fifo:
            raise GitsyncError("spec.QueueName must end in .fifo exactly if spec.FifoQueue is true")
        if not is_fifo and (wrong := only(spec, _FIFO_ONLY)):
            raise GitsyncError(f"spec.{min(wrong)} is for FIFO queues", remedy="Remove it.")

    async def get(self, id: str) -> Object | None:
        if not (found := await self.call("get_queue_url", QueueName=id, absent=_ABSENT)):
            return None
        queue = only(found, ["QueueUrl"])
        read = await self.call(
            "get_queue_attributes", AttributeNames=["All"], absent=_ABSENT, **queue
        )
        if not read:
            return None
        tags = await self.call("list_queue_tags", absent=_ABSENT, **queue)
        attributes = {name: value for name, value in read["Attributes"].items() if value != ""}
        # AWS leaves out what does not apply to a queue.
        properties = {"FifoQueue": False, "KmsDataKeyReusePeriodSeconds": 300}
        known = {"QueueName": id, "Arn": attributes["QueueArn"], **queue}
        properties = self.schema.spelled(properties | only(attributes, _ATTRIBUTES) | known)
        return Object(id, properties, tags.get("Tags", {})) if tags else None

    async def ids(self) -> Sequence[str]:
        # Without a page size, AWS gives the first thousand and no token for more.
        urls = await self.every("list_queues", "QueueUrls", PaginationConfig={"PageSize": 1000})
        return [url.rpartition("/")[2] for url in urls]

    async def create(self, spec: Document, tags: Tags, token: str) -> str:
        attributes = {name: _as_text(value) for name, value in only(spec, _ATTRIBUTES).items()}
        if not spec.get("FifoQueue"):
            attributes.pop("FifoQueue", None)  # AWS refuses "false".
        await self.call(
            "create_queue", QueueName=spec["QueueName"], Attributes=attributes, tags=tags
        )
        return str(spec["QueueName"])

    async def update(self, old: Object, update: Update) -> None:
        queue = only(old.properties, ["QueueUrl"])
        added, removed = differences(old.tags, update.tags)
        if added:
            await self.call("tag_queue", Tags=added, **queue)
        if removed:
            await self.call("untag_queue", TagKeys=removed, **queue)
        changed = {n: _as_text(update.after.get(n, "")) for n in _ATTRIBUTES if update.touches(n)}
        if changed:
            await self.call("set_queue_attributes", Attributes=changed, **queue)

    async def delete(self, old: Object) -> None:
        await self.call("delete_queue", QueueUrl=old.properties["QueueUrl"], absent=_ABSENT)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
