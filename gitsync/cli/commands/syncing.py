"""The commands that preview and apply."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import argument, command, option

from gitsync.cli.commands.shared import (
    CHANGES_REMAIN,
    FAILED,
    Names,
    any_stacks,
    binding,
    bound_to_preview,
    connected,
    exit_if_failed,
    flag,
    previewing,
    print_dry_run,
    print_stacks,
    some_stacks,
)
from gitsync.cli.output import text
from gitsync.cli.output.printing import Json, print_json, show
from gitsync.model.errors import UsageError

if TYPE_CHECKING:
    from gitsync.cli.client import AgentClient


@command()
@any_stacks
@option("--wait/--no-wait", default=True, help="Wait for health.")
@flag("--take-over", help="Adopt objects that another gitsync database owns, or a replaced target.")
@option("--break-glass", metavar="REASON", help="Pass every gate with this commit, on record.")
@bound_to_preview
@connected(writes=True)
def sync(
    client: "AgentClient",
    wait: bool,
    dry_run: bool,
    preview: str | None,
    as_json: bool,
    **asked: Any,
) -> None:
    """Fetch, run one pass, and wait for health."""
    client = replace(client, writes=not dry_run)
    result = client.post("/sync", wait=wait, **asked, **binding(dry_run, preview))
    if dry_run:
        print_dry_run(result, as_json)
        return
    print_stacks(result, as_json)
    exit_if_failed(result)
    if wait and any(map(_was_awaited_in_vain, result["stacks"])):
        raise SystemExit(FAILED)
    if any(stack["state"] != "synced" for stack in result["stacks"]):
        raise SystemExit(CHANGES_REMAIN)


def _was_awaited_in_vain(stack: dict[str, Any]) -> bool:
    is_unreadable = stack.get("unknown_because") == "unreadable"
    return stack["state"] == "synced" and (stack["health"] == "degraded" or is_unreadable)


@command()
@any_stacks
@previewing
@flag("--exit-code", help="Exit 3 if anything would change.")
@flag("--markdown", help="Print the comment that a pull request would get.")
@connected()
def plan(
    client: "AgentClient", preview: Json, exit_code: bool, markdown: bool, as_json: bool
) -> None:
    """Fetch and show what would change. Changes nothing."""
    if markdown and as_json:
        raise UsageError("--markdown and --json exclude each other")
    if preview["dir"] and client.has_agent:
        from gitsync.source.upload import packed

        archive = base64.b64encode(packed(Path(preview["dir"]))).decode()
        preview = preview | {"dir": None, "archive": archive}
    elif preview["dir"]:
        client = replace(client, local=True)
    result = client.post("/plan/markdown" if markdown else "/plan", **preview)
    print(result["markdown"], end="") if markdown else print_stacks(result, as_json, fields=True)
    exit_if_failed(result)
    if exit_code and any(
        stack["changes"] or stack["state"] == "held" for stack in result["stacks"]
    ):
        raise SystemExit(CHANGES_REMAIN)


@command()
@any_stacks
@previewing
@connected(local=True, offline=True)
def validate(client: "AgentClient", preview: Json, as_json: bool) -> None:
    """Check gitsync.yaml and the manifests, without contacting a target."""
    result = client.post("/validate", **preview)
    print_json(result) if as_json else show(text.validities(result["stacks"]))
    if not all(stack["valid"] for stack in result["stacks"]):
        raise SystemExit(FAILED)


@command()
@some_stacks
@previewing
@connected(local=True, offline=True)
def render(client: "AgentClient", preview: Json, as_json: bool) -> None:
    """Print a stack's resources, secrets masked, without contacting a target."""
    from gitsync.model.writing import to_yaml

    result = client.post("/render", **preview)
    print_json(result) if as_json else print(to_yaml(result["resources"]), end="")


@command()
@argument("updates", nargs=-1, metavar="[NAME]...", help="Names or globs. Default: all.")
@flag("--dry-run", help="Say what would be written; change nothing.")
@connected(writes=True)
def update(client: "AgentClient", updates: Names, dry_run: bool, as_json: bool) -> None:
    """Look for new versions of images and charts now, and propose or push them."""
    result = replace(client, writes=not dry_run).post("/update", updates=updates, dry_run=dry_run)
    print_json(result) if as_json else text.show_update_table(result["updates"])
    if any(status["state"] == "failed" for status in result["updates"]):
        raise SystemExit(FAILED)
