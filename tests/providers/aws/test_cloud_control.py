"""Types with no native adapter, against the strict fake."""

import pytest
from structlog.testing import capture_logs

from gitsync.engine.queue import Trigger
from tests.providers.aws.cloud import actions, queue, resource, tags, value_of


def logs(name="app", **spec):
    return resource("Logs::LogGroup", name, **{"LogGroupName": name} | spec)


def route_table(**spec):
    return resource("EC2::RouteTable", "routes", **{"VpcId": "vpc-1"} | spec)


def association(table=None):
    table = table or value_of("EC2::RouteTable", "routes", "RouteTableId")
    return resource("EC2::SubnetRouteTableAssociation", "link", SubnetId="s-1", RouteTableId=table)


async def test_a_type_is_made_patched_repaired_and_deleted(cloud, aws):
    await cloud.declare(logs(RetentionInDays="7", Tags=tags(a="1", b="2")))
    name = ("AWS::Logs::LogGroup", "app")
    aws.control.objects[name]["RetentionInDays"] = 1
    assert [change.cause for change in (await cloud.sync())["a"].changes] == ["drift"]
    assert aws.control.patches == [[{"op": "add", "path": "/RetentionInDays", "value": 7}]]
    await cloud.declare(logs())
    live = aws.control.objects[name]
    assert "RetentionInDays" not in live
    assert {tag["Key"].partition(":")[0] for tag in live["Tags"]} == {"gitsync"}
    assert "data would be lost" in (await cloud.declare_and_approve()).message
    assert aws.control.objects == {}


async def test_a_write_only_value_is_resent_and_never_shown(cloud, aws):
    def secret(text, **spec):
        return resource("SecretsManager::Secret", "s", Name="s", SecretString=text, **spec)

    shown = [await cloud.declare(secret("first-password"))]
    shown.append(await cloud.declare(secret("first-password", Description="New")))
    assert [one["SecretString"] for one in aws.control.objects.values()] == ["first-password"]
    shown.append(await cloud.declare(secret("second-password", Description="New")))
    assert [one["SecretString"] for one in aws.control.objects.values()] == ["second-password"]
    assert "-password" not in str(
        [shown, await cloud.runs(), await cloud.discover("AWS::SecretsManager::Secret")]
    )


async def test_a_replaced_object_goes_after_what_used_it(cloud, aws):
    await cloud.declare(route_table(), association())
    await cloud.declare(route_table(VpcId="vpc-2"), association())
    table, link = aws.control.objects.values()
    assert (table["VpcId"], link["RouteTableId"]) == ("vpc-2", table["RouteTableId"])
    await cloud.declare_and_approve()
    assert aws.control.objects == {}


@pytest.mark.parametrize("wanted", [logs(), route_table()], ids=["named", "tagged"])
async def test_a_running_create_whose_reply_is_lost_is_awaited(cloud, aws, wanted):
    aws.lost = {"CreateResource"}
    await cloud.declare(wanted)
    assert (aws.writes, len(aws.control.objects)) == (["CreateResource"], 1)


async def test_a_lost_create_with_no_name_or_tag_is_only_repeated_exactly(cloud, aws):
    cloud.use(settle="300ms")
    aws.lost = {"CreateResource"}
    await cloud.declare(association("rtb-1"), state="failed")
    cloud.engine.worker.queue.later("apps/a", Trigger.RETRY, None)  # The test makes each try.
    aws.lost = {"CreateResource"}  # The revision in force is retried beside the one that is held.
    held = await cloud.declare(association("rtb-2"), state="held")
    assert "cannot be looked up" in held.message
    await cloud.declare(association("rtb-1"))
    assert len(aws.control.objects) == 1


async def test_a_failed_request_is_reported_and_tried_afresh(cloud, aws):
    aws.control.fail_with = "ServiceLimitExceeded"
    assert "ServiceLimitExceeded" in (await cloud.declare(logs(), state="failed")).message
    assert actions(await cloud.declare(logs())) == [("create", "app")]


async def test_an_import_reads_every_page_and_changes_no_field(cloud, aws):
    for number in range(5):
        live = {"RouteTableId": f"rtb-{number}", "VpcId": "vpc-1", "Tags": tags(b="2", a="1")}
        aws.control.objects["AWS::EC2::RouteTable", f"rtb-{number}"] = live
    status = await cloud.declare(*await cloud.discover("AWS::EC2::RouteTable"))
    assert [(c.action, list(c.fields)) for c in status.changes] == [("adopt", [])] * 5


async def test_a_create_only_value_that_aws_respells_replaces_nothing(cloud, aws):
    await cloud.declare(route_table(VpcId="VPC-1"))
    [live] = aws.control.objects.values()
    live["VpcId"] = "vpc-1"
    await cloud.is_quiet()


async def test_a_name_that_is_null_counts_as_not_given(cloud, aws):
    cloud.commit(logs(LogGroupName=None))
    assert actions((await cloud.plan())["a"]) == [("create", "app")]


async def test_a_lost_create_that_may_not_be_read_is_not_taken_for_absent(cloud, aws):
    cloud.use(settle="300ms")
    aws.lost, aws.refused = {"CreateResource"}, {"GetResource"}
    await cloud.declare(route_table(), state="failed")
    assert "AccessDenied" in (await cloud.declare(queue(), state="failed")).message
    aws.refused = set()
    await cloud.declare_and_approve(queue(DelaySeconds=1))
    assert aws.control.objects == {}


async def test_a_search_by_tag_says_which_objects_it_may_not_read(cloud, aws):
    aws.control.objects["AWS::EC2::RouteTable", "rtb-1"] = {"RouteTableId": "rtb-1"}
    aws.refused = {"GetResource"}
    cloud.commit(route_table())
    with capture_logs() as logs:
        assert actions((await cloud.plan())["a"]) == [("create", "routes")]
    assert "rtb-1" in [entry.get("id") for entry in logs]
