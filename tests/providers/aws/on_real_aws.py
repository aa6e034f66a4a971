"""The contract suite in a real account. It runs only when named: see docs/providers/aws.md."""

import json
import os
import uuid

import boto3
import pytest

from gitsync.testing import ProviderContract, Specimen
from tests.support.processes import until

_SPREAD_SECONDS = 90  # SQS takes up to a minute to show a change.


class Queue(Specimen):
    """Its optional field is a tag."""

    def __init__(self, region):
        self.target = {"type": "aws", "region": region}
        self.sqs = boto3.client("sqs", region_name=region)
        self.name = f"gitsync-contract-{uuid.uuid4().hex[:12]}"

    def files(self, value):
        spec = {"QueueName": self.name} | (
            {"Tags": [{"Key": "text", "Value": value}]} if value else {}
        )
        envelope = {"apiVersion": "aws.gitsync/v1", "kind": "AWS::SQS::Queue"}
        return {"one.json": json.dumps(envelope | {"metadata": {"name": "one"}, "spec": spec})}

    def urls(self):
        try:
            return [self.sqs.get_queue_url(QueueName=self.name)["QueueUrl"]]
        except self.sqs.exceptions.QueueDoesNotExist:
            return []

    def observe(self):
        tagged = (self.sqs.list_queue_tags(QueueUrl=url) for url in self.urls())
        return [reply.get("Tags", {}).get("text") for reply in tagged]

    def tamper(self):
        self.sqs.tag_queue(QueueUrl=self.urls()[0], Tags={"text": "other"})
        until(lambda: self.observe() == ["other"], "the tag shows", _SPREAD_SECONDS)

    def plant(self, value):
        self.sqs.create_queue(QueueName=self.name, tags={"text": value})
        until(lambda: self.observe() == [value], "the queue shows", _SPREAD_SECONDS)


class TestRealAws(ProviderContract):
    @pytest.fixture
    def specimen(self):
        queue = Queue(os.environ["AWS_REGION"])
        yield queue
        for url in queue.urls():
            queue.sqs.delete_queue(QueueUrl=url)
