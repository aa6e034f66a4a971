"""The commands that show state and change nothing."""

from typing import TYPE_CHECKING, Any

from click import IntRange, argument, command, option

from gitsync.cli.commands.shared import FAILED, Names, any_stacks, connected, flag
from gitsync.cli.output import text
from gitsync.cli.output.printing import Json, print_json, show

if TYPE_CHECKING:
    from gitsync.cli.client import AgentClient, Request

_RESOURCE = "As Kind/name, such as Deployment/web, or one beneath it, such as a Pod."
_one_stack = argument("stack", metavar="STACK", help="Its name.")


@command()
@any_stacks
@connected()
def status(client: "AgentClient", stacks: Names, as_json: bool) -> None:
    """Show where each stack stands. For one stack, also why, and what comes next."""
    if as_json:
        print_json(client.get("/stacks", stack=stacks))
        return

    def explanation(answer: Json) -> "Request | None":
        is_one = len(answer.get("stacks", ())) == 1
        return ("/explanation", {"stack": answer["stacks"][0]["name"]}) if is_one else None

    result, *more = client.get_all(("/stacks", {"stack": stacks}), explanation)
    text.show_status_table(result["stacks"])
    if not more:
        text.show_agreement(result["stacks"])
        text.show_untested(result["stacks"])
    for explained in more:
        text.show_explanation(explained, result["stacks"][0])
    if updates := result.get("updates"):
        print()
        text.show_update_table(updates)


@command()
@_one_stack
@argument("resource", required=False, metavar="[RESOURCE]", help=_RESOURCE)
@connected()
def describe(client: "AgentClient", stack: str, resource: str | None, as_json: bool) -> None:
    """Show what a stack owns, down to its Pods. For one resource, also its events and fields."""
    from gitsync.cli.output import descriptions

    result = client.get("/describe", stack=stack, **({"resource": resource} if resource else {}))
    if as_json:
        print_json(result)
    else:
        descriptions.show_resource(result) if resource else descriptions.show_stack(result)


@command()
@_one_stack
@argument("resource", metavar="RESOURCE", help=_RESOURCE)
@flag("--follow", "-f", help="Stream new lines, through restarts and new Pods.")
@flag("--previous", "-p", help="The log of the run before, such as a container that crashed.")
@option("--container", metavar="NAME", help="Only this container of each Pod.")
@option("--tail", "-n", type=IntRange(0, 10_000), default=200, metavar="N", help="Lines of each.")
@connected()
def logs(client: "AgentClient", as_json: bool, **given: Any) -> None:
    """Show the logs of a resource's Pods, or the output of a module's apply. Secrets are masked."""
    from gitsync.cli import following

    asked = {key: value for key, value in given.items() if value is not None}
    following.logs(client, asked, as_json=as_json)


@command()
@any_stacks
@option("--limit", "-n", type=IntRange(1, 1000), default=20, metavar="N", help="How many runs.")
@option("--by", metavar="NAME", help="Only runs that this person requested, approved or committed.")
@option("--action", metavar="ACTION", help="Such as pause, approve, rollback, commit or drift.")
@option("--since", metavar="TIME", help="Such as 2027-03-01T12:00 (UTC), or an age such as 2h.")
@option("--until", metavar="TIME", help="Likewise.")
@connected()
def history(client: "AgentClient", stacks: Names, limit: int, as_json: bool, **only: Any) -> None:
    """Show the newest runs, and who or what caused each."""
    filters = {name: value for name, value in only.items() if value}
    result = client.get("/history", stack=stacks, limit=limit, **filters)
    print_json(result) if as_json else text.show_history_table(result["runs"])


@command()
@any_stacks
@flag("--follow", "-f", help="Stream new events.")
@option("--after", type=IntRange(0), metavar="ID", help="All since this event, not the newest few.")
@option("--limit", "-n", type=IntRange(0, 1000), default=20, metavar="N", help="How many.")
@connected()
def events(
    client: "AgentClient", stacks: Names, follow: bool, after: int | None, limit: int, as_json: bool
) -> None:
    """Show what the agent has done, oldest first."""
    from gitsync.cli import following

    asked = {"stack": stacks, "limit": limit}
    if follow:
        following.events(client, asked, after, as_json=as_json)
        return

    def page(after: int | None) -> "Request":
        return "/events", asked if after is None else {**asked, "after": after, "limit": 1000}

    pages = client.get_all(page(after), lambda last: page(last["next"]) if last["more"] else None)
    found = [event for page in pages for event in page["events"]]
    missed = any(page["missed"] for page in pages)
    if as_json:
        print_json({**pages[-1], "events": found, "missed": missed})
    else:
        show(map(text.event, found)) if found else print("No events.")
    if missed:
        following.warn_of_gap(after)


@command()
@argument(
    "expression",
    default="true",
    metavar="[EXPR]",
    help="CEL, over kind, name, ns, api_version, stack, target, health, reason, resource "
    "(as declared) and live. Default: everything.",
)
@option("--column", "-o", multiple=True, metavar="[TITLE=]EXPR", help="Show this too. Repeatable.")
@option("--stack", multiple=True, metavar="STACK", help="Only these. Repeatable.")
@option("--target", metavar="NAME", help="With --kind: search all objects of this target.")
@option("--kind", metavar="KIND", help="Such as Pod.")
@flag("--follow", "-f", help="Stream changes to the matches.")
@connected()
def query(
    client: "AgentClient", expression: str, follow: bool, as_json: bool, **given: Any
) -> None:
    """Find resources across every stack, as in: kind == "Deployment" && health != "healthy"."""
    from gitsync.cli import following

    asked: Json = {
        "expression": expression,
        **{key: value for key, value in given.items() if value},
    }
    if follow:
        following.matches(client, asked, as_json=as_json)
        return
    asked["limit"] = 50_000
    pages = client.get_all(
        ("/query", asked),
        lambda last: last["next"] and ("/query", {**asked, "after": last["next"]}),
    )
    found = [match for page in pages for match in page["resources"]]
    if as_json:
        print_json({**pages[-1], "resources": found})
    else:
        text.show_matches(found) if found else print("Nothing matches.")
    following.warn_of_skipped(pages[-1]["skipped"])


@command()
@flag("--test-alerts", help="Send each receiver one.")
@connected()
def doctor(client: "AgentClient", test_alerts: bool, as_json: bool) -> None:
    """Test each repository, forge, target and program. Exits 1 if any fails."""
    result = client.post("/doctor", test_alerts=test_alerts)
    print_json(result) if as_json else show(text.findings(result["findings"]))
    if any(finding["result"] == "failed" for finding in result["findings"]):
        raise SystemExit(FAILED)


@command()
@any_stacks
@connected()
def audit(client: "AgentClient", stacks: Names, as_json: bool) -> None:
    """List the live resources that break a policy. Changes nothing."""
    result = client.post("/audit", stacks=stacks)
    print_json(result) if as_json else show(text.audits(result["stacks"]))
    rulings = {
        violation["ruling"] for stack in result["stacks"] for violation in stack["violations"]
    }
    if rulings - {"warn"} or any(stack["error"] for stack in result["stacks"]):
        raise SystemExit(FAILED)
