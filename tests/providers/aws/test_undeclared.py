"""An object of a stateless type is held if it has settings that git could not bring back."""

import json
from contextlib import closing

import pytest

from gitsync.providers.aws import networks
from gitsync.providers.aws.api import Api
from gitsync.providers.aws.settings import AwsSettings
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


async def test_a_network_with_routes_and_rules_that_were_made_by_hand(cloud, aws):
    main = value_of("EC2::VPC", "main", "VpcId")
    subnet = resource("EC2::Subnet", "a", VpcId=main, CidrBlock="10.0.1.0/24")
    cloud.commit(vpc(), subnet)
    await cloud.sync()
    cloud.commit()
    assert [change.takes for change in (await cloud.plan())["a"].changes] == [[], []]

    ec2 = aws.client("ec2")
    [live] = (s for s in ec2.describe_subnets()["Subnets"] if s["CidrBlock"] == "10.0.1.0/24")
    within = {"Filters": [{"Name": "vpc-id", "Values": [live["VpcId"]]}]}
    [table] = (t["RouteTableId"] for t in ec2.describe_route_tables(**within)["RouteTables"])
    [acl] = (a["NetworkAclId"] for a in ec2.describe_network_acls(**within)["NetworkAcls"])
    [group] = (g["GroupId"] for g in ec2.describe_security_groups(**within)["SecurityGroups"])
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    rule = {"RuleNumber": 7, "RuleAction": "deny", "Protocol": "-1", "CidrBlock": "192.0.2.0/24"}
    ec2.create_network_acl_entry(NetworkAclId=acl, Egress=False, **rule)
    ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": "192.0.2.0/24"}
    ec2.authorize_security_group_ingress(GroupId=group, **ssh)
    private = ec2.create_route_table(VpcId=live["VpcId"])["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=private, SubnetId=live["SubnetId"])
    held = (await cloud.plan())["a"]
    assert "data would be lost" in held.message
    assert {change.name: change.takes for change in held.changes} == {
        "a": [f"AWS::EC2::SubnetRouteTableAssociation/{private}"],
        "main": [
            f"AWS::EC2::NetworkAclEntry/{acl}|ingress|7",
            f"AWS::EC2::Route/{table}|0.0.0.0/0",
            f"AWS::EC2::SecurityGroupIngress/{group}",
        ],
    }


async def test_what_goes_with_a_route_table_or_an_acl_and_what_a_role_may_not_list(
    aws, monkeypatch
):
    from moto.ec2.models.network_acls import NetworkAcl

    def filter_value(acl, name):  # moto lacks this filter of EC2's.
        return acl.id if name == "network-acl-id" else known_value(acl, name)

    async def parts(kind, id):
        return await networks.parts_of(api, f"AWS::EC2::{kind}", id)

    known_value = NetworkAcl.get_filter_value
    monkeypatch.setattr(NetworkAcl, "get_filter_value", filter_value)
    ec2 = aws.client("ec2")
    api = Api(AwsSettings.model_validate({k: v for k, v in aws.target().items() if k != "type"}))
    network = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=network, CidrBlock="10.0.1.0/24")["Subnet"]["SubnetId"]
    table = ec2.create_route_table(VpcId=network)["RouteTable"]["RouteTableId"]
    acl = ec2.create_network_acl(VpcId=network)["NetworkAcl"]["NetworkAclId"]
    ids = {"VPC": network, "Subnet": subnet, "RouteTable": table, "NetworkAcl": acl}
    with closing(api):
        assert [await parts(*each) for each in ids.items()] == [[], [], [], []]

        gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        ec2.create_route(RouteTableId=table, DestinationIpv6CidrBlock="::/0", GatewayId=gateway)
        rule = {"RuleNumber": 100, "RuleAction": "allow", "CidrBlock": "0.0.0.0/0"}
        ec2.create_network_acl_entry(NetworkAclId=acl, Egress=True, Protocol="-1", **rule)
        of_subnet = [{"Name": "association.subnet-id", "Values": [subnet]}]
        [default] = ec2.describe_network_acls(Filters=of_subnet)["NetworkAcls"]
        former = default["Associations"][0]["NetworkAclAssociationId"]
        ec2.replace_network_acl_association(AssociationId=former, NetworkAclId=acl)
        assert [await parts(*each) for each in ids.items()] == [
            [],
            [("SubnetNetworkAclAssociation", acl)],
            [("Route", f"{table}|::/0")],
            [("NetworkAclEntry", f"{acl}|egress|100")],
        ]

        aws.refused.add("DescribeRouteTables")
        denied = ("RouteTable", "(any, as ec2:DescribeRouteTables is denied)")
        assert await parts("VPC", network) == [denied]
