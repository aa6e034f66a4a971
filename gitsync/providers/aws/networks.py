"""What EC2 deletes along with a VPC or one of its parts, and a new one would not have."""

from collections.abc import Iterator

from gitsync.provider import Document
from gitsync.providers.aws.api import Api, Denied

Part = tuple[str, str]  # A type without `AWS::EC2::`, and a name.

# By type, the lists that have its parts, each with the filter for its id.
_LISTS = {
    "AWS::EC2::VPC": {"RouteTable": "vpc-id", "NetworkAcl": "vpc-id", "SecurityGroup": "vpc-id"},
    "AWS::EC2::Subnet": dict.fromkeys(("RouteTable", "NetworkAcl"), "association.subnet-id"),
    "AWS::EC2::RouteTable": {"RouteTable": "route-table-id"},
    "AWS::EC2::NetworkAcl": {"NetworkAcl": "network-acl-id"},
}
_OPERATIONS = {
    "RouteTable": "describe_route_tables",
    "NetworkAcl": "describe_network_acls",
    "SecurityGroup": "describe_security_groups",
}
_ANYWHERE = ("0.0.0.0/0", "::/0")
_LAST_RULE = 32766  # Those above are AWS's own, which deny the rest.


async def parts_of(api: Api, type_name: str, id: str) -> list[Part]:
    parts: list[Part] = []
    for kind, name in _LISTS.get(type_name, {}).items():
        filters = [{"Name": name, "Values": [id]}]
        try:
            listed = await api.every("ec2", _OPERATIONS[kind], f"{kind}s", Filters=filters)
        except Denied:
            parts.append((kind, f"(any, as ec2:Describe{kind}s is denied)"))
            continue
        for found in listed:
            if type_name == "AWS::EC2::Subnet":
                parts += _association(kind, found, id)
            elif type_name != "AWS::EC2::VPC" or _is_default(found):  # Others block the deletion.
                parts += (*_routes(found), *_entries(found), *_rules(found))
    return sorted(set(parts))


def _is_default(found: Document) -> bool:
    is_main = any(association.get("Main") for association in found.get("Associations", ()))
    return bool(is_main or found.get("IsDefault") or found.get("GroupName") == "default")


def _association(kind: str, found: Document, subnet: str) -> Iterator[Part]:
    is_its_own = any(a.get("SubnetId") == subnet for a in found.get("Associations", ()))
    if is_its_own and not found.get("IsDefault"):
        yield f"Subnet{kind}Association", found[f"{kind}Id"]


def _routes(table: Document) -> Iterator[Part]:
    for route in table.get("Routes", ()):
        if route.get("GatewayId") != "local":
            to = (str(value) for key, value in route.items() if key.startswith("Destination"))
            yield "Route", "|".join((table["RouteTableId"], *to))


def _entries(acl: Document) -> Iterator[Part]:
    for entry in acl.get("Entries", ()):
        is_anywhere = (entry.get("CidrBlock") or entry.get("Ipv6CidrBlock")) in _ANYWHERE
        is_open = is_anywhere and (entry["RuleAction"], entry["Protocol"]) == ("allow", "-1")
        if entry["RuleNumber"] <= _LAST_RULE and not (is_open and acl.get("IsDefault")):
            way = "egress" if entry["Egress"] else "ingress"
            yield "NetworkAclEntry", f"{acl['NetworkAclId']}|{way}|{entry['RuleNumber']}"


def _rules(group: Document) -> Iterator[Part]:
    """A VPC's default group starts by letting in its own members, and everything out."""
    for way, rules, usual in (
        ("Ingress", "IpPermissions", [group.get("GroupId")]),
        ("Egress", "IpPermissionsEgress", _ANYWHERE),
    ):
        for rule in group.get(rules, ()):
            peers = (
                *(peer["CidrIp"] for peer in rule.get("IpRanges", ())),
                *(peer["CidrIpv6"] for peer in rule.get("Ipv6Ranges", ())),
                *(peer["PrefixListId"] for peer in rule.get("PrefixListIds", ())),
                *(peer["GroupId"] for peer in rule.get("UserIdGroupPairs", ())),
            )
            if rule["IpProtocol"] != "-1" or any(peer not in usual for peer in peers):
                yield f"SecurityGroup{way}", group["GroupId"]
