"""The commands that set up and run an agent."""

import gc
import sys
from pathlib import Path
from typing import Any

import click
from click import argument, command, option

from gitsync.cli.commands.shared import configured, flag
from gitsync.cli.output.printing import print_json
from gitsync.model.wording import printable


@command()
@flag("--keep", help="Stay up afterwards, to try things.")
@configured
def demo(keep: bool, config: Path, as_json: bool) -> None:
    """Show a sync, a drift repair, a plan and a held deletion, in a throwaway folder."""
    from gitsync.cli.demo import run_demo

    run_demo(keep=keep, as_json=as_json)


@command()
@argument("repository", default=".", help="A git URL or a local path. Default: this folder.")
@option("--branch", help="Default: the remote's own.")
@option("--token-env", metavar="NAME", help="The environment variable that has a git token.")
@option(
    "--root",
    type=click.Path(path_type=Path),
    default="host",
    help="Where host files go, if the repository has any.",
)
@flag("--force", help="Overwrite an existing file.")
@configured
def init(repository: str, config: Path, as_json: bool, **options: Any) -> None:
    """Read a repository and write a working gitsync.yaml."""
    from gitsync.cli.onboarding.init import write_config

    found, report = write_config(config, repository, **options)
    if as_json:
        print_json(found)
        return
    print(printable(f"Wrote {config} with the stacks: {', '.join(found['stacks'])}"))
    if found["context"]:
        print(printable(f"The target `cluster` is kubectl's context {found['context']}."))
    for path, reason in found["left_out"].items():
        print(printable(f"Left out {path}: {reason}"))
    for line in report:
        print(line)
    print("Next: `gitsync plan` shows what would change, and `gitsync run` keeps it in sync.")


@command()
@option("--image", required=True, metavar="NAME:TAG", help="Your build of the Dockerfile.")
@option("--namespace", default="gitsync", help="Where the agent runs.")
@option("--path", default="gitsync", help="The repository's folder for the installation.")
@option(
    "--values",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="More values for the chart.",
)
@option("--repository", help="Default: the only one.")
@option("--target", help="Default: the only cluster.")
@configured
def bootstrap(path: str, as_json: bool, **options: Any) -> None:
    """Commit the agent's own installation to the repository, and apply it once."""
    from gitsync.cli.onboarding.bootstrap import install

    path = path.strip("/")
    result = install(path=path, **options)
    if as_json:
        print_json(result)
        return
    where = printable(f" to {result['context']}") if result["context"] else ""
    print(
        f"Committed {path} as {result['commit'][:12]}. Applied{where}:",
        *result["applied"],
        sep="\n  ",
    )
    print(f"From now on, change the agent and its settings in {path}/installed.yaml.")


@command()
@configured
def run(config: Path, as_json: bool) -> None:
    """Run the agent."""
    import asyncio

    from gitsync.cli.process import start_logs, until_stopped

    # structlog would load it, and with it pygments, for tracebacks in colour.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    start_logs("info", as_json=as_json)
    gc.disable()  # What is imported stays for good, so no collection need ever scan it.
    from gitsync.config.load import load_config
    from gitsync.service import running
    from gitsync.system.state_folder import config_digest

    digest, loaded = config_digest(config), load_config(config)
    gc.freeze()
    gc.enable()

    async def serve() -> None:
        async with running(loaded, digest):
            await asyncio.Future()

    until_stopped(serve())
