"""An object of a stateless type is held if it has settings that git could not bring back."""

import json

import pytest

from tests.providers.aws.cloud import resource, value_of, vpc

STATEMENT = {"Effect": "Allow", "Action": "sts:AssumeRole"}


def policy(**more):
    return {"Version": "2012-10-17", "Statement": [STATEMENT | more]}


@pytest.mark.parametrize(
    ("operation", "argument"),
    [("attach_role_policy", "PolicyArn"), ("put_role_permissions_boundary", "PermissionsBoundary")],
)
async def test_a_role_with_a_policy_that_was_given_by_hand(cloud, aws, operation, argument):
    iam, trust = aws.client("iam"), policy(Principal={"AWS": "*"})
    made = iam.create_policy(PolicyName="p", PolicyDocument=json.dumps(policy(Resource="*")))
    await cloud.declare(resource("IAM::Role", "r", RoleName="a", AssumeRolePolicyDocument=trust))
    getattr(iam, operation)(RoleName="a", **{argument: made["Policy"]["Arn"]})
    renamed = resource("IAM::Role", "r", RoleName="b", AssumeRolePolicyDocument=trust)
    assert "data would be lost" in (await cloud.declare(renamed, state="held")).message


async def test_a_security_group_whose_egress_was_closed_by_hand(cloud, aws):
    def group(name):
        spec = {"VpcId": value_of("EC2::VPC", "main", "VpcId"), "GroupDescription": "web"}
        return resource("EC2::SecurityGroup", "web", GroupName=name, **spec)

    await cloud.declare(vpc(), group("first"))
    await cloud.declare(vpc(), group("second"))
    ec2 = aws.client("ec2")
    groups = ec2.describe_security_groups()["SecurityGroups"]
    [live] = [found for found in groups if found["GroupName"] == "second"]
    ec2.revoke_security_group_egress(
        GroupId=live["GroupId"], IpPermissions=live["IpPermissionsEgress"]
    )
    held = await cloud.declare(vpc(), group("third"), state="held")
    assert "data would be lost" in held.message
