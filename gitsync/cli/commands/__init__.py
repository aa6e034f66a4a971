"""Each command's arguments, output and exit status. What does its work is imported when it runs.

Parsed by click itself: typer imports pydantic, which took a third of the time of `status`.
"""

import click

from gitsync.cli.commands import authoring, inspecting, setup, steering, storage, syncing

# The commands of kubectl, argocd and flux, with ours for the same thing.
_OURS = {
    "diff": "plan",
    "apply": "sync",
    "reconcile": "sync",
    "get": "status",
    "list": "status",
    "suspend": "pause",
    "build": "render",
    "tree": "describe",
    "check": "doctor",
}


class _AsListed(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each command's first sentence, which click would cut off."""
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, command.get_short_help_str(200)) for name, command in self.commands.items()]
            )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _OURS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {_OURS[cmd_name]!r}?")
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_AsListed,
    commands=[
        *(setup.demo, setup.init, setup.bootstrap, setup.run),
        *(syncing.sync, syncing.plan, syncing.validate, syncing.render, syncing.update),
        *(inspecting.status, inspecting.describe, inspecting.logs, inspecting.history),
        *(inspecting.events, inspecting.query, inspecting.doctor, inspecting.audit),
        *(steering.approve, steering.propose, steering.rollback),
        *(steering.pause, steering.resume, steering.forget),
        *(authoring.import_, authoring.watch, authoring.graph, authoring.schema),
        *(storage.state, storage.backups),
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "show_default": True,
    },
)
@click.version_option(
    package_name="gitsync-agent", message="gitsync %(version)s", help="Print the version."
)
def app() -> None:
    """Keeps infrastructure equal to git. Try `gitsync demo`."""
