"""What a running agent's timer passes over AWS resources ask of a moto server.

python -m benchmarks.aws [RESOURCES] [PASSES]
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.providers.aws.cloud import queue, resource, tags, vpc
from tests.support.aws import Aws, serving_aws
from tests.support.processes import Processes, until
from tests.support.project import Project
from tests.support.repository import Repository

TRUST = {"Statement": [{"Effect": "Allow", "Action": ["sts:AssumeRole"], "Principal": "*"}]}
INTERVAL = 3


def manifest(number: int) -> dict[str, object]:
    name, tagged = f"item-{number}", {"Tags": tags(team="web", env="test")}
    key = {"AttributeName": "id"}
    return [
        queue(name, VisibilityTimeout=60, **tagged),
        resource("S3::Bucket", name, BucketName=name, **tagged),
        resource("IAM::Role", name, RoleName=name, AssumeRolePolicyDocument=TRUST, **tagged),
        resource(
            "DynamoDB::Table",
            name,
            TableName=name,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[key | {"KeyType": "HASH"}],
            AttributeDefinitions=[key | {"AttributeType": "S"}],
            **tagged,
        ),
        vpc(f"10.{number % 256}.0.0/16", **tagged) | {"metadata": {"name": name}},
    ][number % 5]


def measure(project: Project, aws: Aws, resources: int, passes: int) -> None:
    aws.lag = 0
    project.repo.commit({f"cloud/{n}.json": json.dumps(manifest(n)) for n in range(resources)})
    project.configure(
        targets={"cloud": aws.target()},
        stacks={"cloud": {"path": "cloud", "interval": f"{INTERVAL}s"}},
    )
    began = time.perf_counter()
    project.run("sync")
    print(f"created {resources} in {time.perf_counter() - began:.1f} s, {len(aws.writes)} writes")
    aws.calls.clear()
    project.start()
    rounds = []
    for _ in range(passes + 1):  # The first is the one at start-up.
        rounds.append(next_pass(aws))
    seconds, reads = (statistics.median(side) for side in zip(*rounds[1:], strict=True))
    assert project.status("cloud")["state"] == "synced"
    print(f"a timer pass: {seconds:.1f} s, {reads:.0f} reads; in all: {len(aws.writes)} writes")
    assert not aws.writes


def next_pass(aws: Aws) -> tuple[float, int]:
    """A quiet pass leaves no record, so it is told by its burst of requests."""
    before = seen = len(aws.calls)
    until(lambda: len(aws.calls) > before, "a pass begins")
    began = last = time.perf_counter()

    def has_ended() -> bool:
        nonlocal seen, last
        if len(aws.calls) > seen:
            seen, last = len(aws.calls), time.perf_counter()
        return time.perf_counter() - last > INTERVAL / 2

    until(has_ended, "the pass ends", 600)
    return last - began, seen - before


def main(resources: int = 200, passes: int = 3) -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Processes(Path(name)) as started,
        serving_aws() as aws,
    ):
        project = Project(Path(name), Repository(Path(name) / "repo"), started)
        measure(project, aws, resources, passes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
