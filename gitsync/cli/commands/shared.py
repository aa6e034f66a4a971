"""The arguments, output and exit statuses that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import argument, option

from gitsync.cli.output import text
from gitsync.cli.output.printing import Json, print_json, show
from gitsync.model.errors import UsageError

Command = Callable[..., None]
Names = tuple[str, ...]

FAILED, CHANGES_REMAIN = 1, 3

CHECKOUT = click.Path(exists=True, file_okay=False, path_type=Path)

any_stacks = argument(
    "stacks", nargs=-1, metavar="[STACK]...", help="Names or globs. Default: all."
)
some_stacks = argument(
    "stacks", nargs=-1, required=True, metavar="STACK...", help="Names or globs."
)
which_repository = option(
    "--repository", metavar="NAME", help="The repository that --ref or --dir refers to."
)


def flag(*names: str, help: str) -> Callable[[Command], Command]:
    return option(*names, is_flag=True, help=help)


def bound_to_preview(command: Command) -> Command:
    """Gives the command `dry_run` and `preview`."""
    return flag("--dry-run", help="Show the plan and its id; change nothing.")(
        option(
            "--preview", metavar="ID", help="Refuse if the plan has changed since that dry run."
        )(command)
    )


def configured(command: Command) -> Command:
    """Gives the command `config` and `as_json`."""
    return option(
        "--config",
        "-c",
        type=click.Path(readable=False, path_type=Path),
        default="gitsync.yaml",
        envvar="GITSYNC_CONFIG",
        show_envvar=True,
        metavar="FILE",
        help="The gitsync.yaml.",
    )(flag("--json", "as_json", help="Print JSON.")(command))


def connected(**how: bool) -> Callable[[Command], Command]:
    """Gives the command `as_json` and a `client`, of which `how` sets the flags."""

    def decorated(command: Command) -> Command:
        @option(
            "--server",
            envvar="GITSYNC_SERVER",
            show_envvar=True,
            metavar="URL",
            help="Ask this agent, with GITSYNC_TOKEN.",
        )
        @configured
        @functools.wraps(command)
        def with_client(config: Path, server: str | None, **given: Any) -> None:
            from gitsync.cli.client import AgentClient

            command(client=AgentClient(config, server, **how), **given)

        return with_client

    return decorated


def previewing(command: Command) -> Command:
    """Gives the command `preview`: the body of a request for other content than the tip."""

    @option("--ref", metavar="REF", help="A branch, tag or commit in place of the followed one.")
    @option(
        "--dir",
        "folder",
        type=CHECKOUT,
        metavar="PATH",
        help="A checkout's root, uncommitted work included.",
    )
    @which_repository
    @functools.wraps(command)
    def with_preview(
        stacks: Names, ref: str | None, folder: Path | None, repository: str | None, **given: Any
    ) -> None:
        path = str(folder.absolute()) if folder else None
        preview = {"stacks": stacks, "ref": ref, "dir": path, "repository": repository}
        command(preview=preview, **given)

    return with_preview


def binding(dry_run: bool, preview: str | None) -> Json:
    """A request's fields for those options. An older agent refuses them, so none is sent idly."""
    if dry_run and preview:
        raise UsageError("--dry-run and --preview exclude each other")
    return {"dry_run": True} if dry_run else {} if preview is None else {"preview": preview}


def print_stacks(result: Json, as_json: bool, *, fields: bool = False) -> None:
    """Prints statuses. With `fields`, also the fields of what is created."""
    print_json(result) if as_json else show(text.stacks_in_full(result["stacks"], fields=fields))


def print_dry_run(result: Json, as_json: bool) -> None:
    print_stacks(result, as_json, fields=True)
    if not as_json:
        print(
            f"\nTo apply exactly this plan, replace --dry-run with: --preview {result['preview']}"
        )
    exit_if_failed(result)


def exit_if_failed(result: Json) -> None:
    if any(stack["state"] == "failed" for stack in result["stacks"]):
        raise SystemExit(FAILED)
