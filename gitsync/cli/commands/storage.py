"""The commands for what gitsync has stored."""

from pathlib import Path

import click
from click import Choice, argument, command

from gitsync.cli.commands.shared import configured
from gitsync.cli.output.printing import print_json_line
from gitsync.model.errors import UsageError


@command()
@argument(
    "verb",
    type=Choice(["backup", "restore", "move"]),
    help="`move` copies the state folder's SQLite to `database`.",
)
@argument(
    "file", type=click.Path(dir_okay=False, path_type=Path), required=False, help="The backup."
)
@configured
def state(verb: str, file: Path | None, config: Path, as_json: bool) -> None:
    """Back up or restore all that gitsync remembers, or move it to PostgreSQL."""
    from gitsync.cli.storage import Store

    if (file is None) != (verb == "move"):
        raise UsageError("backup and restore take a file, and move takes none")
    store = Store(config)
    if file is None:
        count = store.move()
        said = (
            "Moved. Every replica needs this database's encryption key, as `key` in gitsync.yaml."
        )
    elif verb == "backup":
        count = store.back_up(file)
        said = f"Backed up to {file}. A restore also needs the encryption key: keep a copy."
    else:
        count, said = store.restore(file), "Restored."
    print_json_line({"stacks": count}) if as_json else print(f"{said} Stacks: {count}.")


@command()
@argument("target")
@argument("backup", required=False, metavar="[ID]", help="Print this one's content.")
@configured
def backups(target: str, backup: str | None, config: Path, as_json: bool) -> None:
    """List the files that a files target saved before overwriting them."""
    from gitsync.cli.storage import show_backups

    show_backups(config, target, backup, as_json=as_json)
