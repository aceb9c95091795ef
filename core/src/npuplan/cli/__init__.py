"""The `npuplan` command: a shell that imports each subcommand on use and turns refusals into exit status 2.

The package is the top layer, and may import any other. `npuplan.cli.loops`, `.options` and `.sources` are public.
"""

from __future__ import annotations

import atexit
import gc
import os
import pkgutil
import sys
from typing import Any, cast

import click

from npuplan.errors import Error, PluginError
from npuplan.files import protecting_inputs
from npuplan.plugins.registry import default_registry

_OWN = {name: f"npuplan.cli.inventory:{name}" for name in ("check", "ops", "plugins", "socs")}
_OWN["plan"] = "npuplan.cli.plan:command"
EXIT_REFUSED = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE
# New objects between runs of the cycle collector. Loading plugins and tracing make many, and all of them stay alive.
_COLLECTION_THRESHOLD = 100_000


class _Shell(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_OWN, *default_registry().names("cmd")})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        registry = default_registry()
        try:
            if cmd_name not in _OWN:
                return registry.command(cmd_name, others=_OWN)
            if rivals := [plugin for plugin in registry.plugins if f"cmd.{cmd_name}" in registry.enabled(plugin)]:
                raise PluginError(f"the command {cmd_name} comes from both npuplan and {rivals[0]}; uninstall that")
            return cast(click.Command, pkgutil.resolve_name(_OWN[cmd_name]))
        except PluginError:
            if cmd_name == ctx.meta.get("wanted"):
                raise
            return click.Command(cmd_name, help="Broken: see `npuplan plugins`.")

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        ctx.meta["wanted"] = None if ctx.resilient_parsing else args[0]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(_COLLECTION_THRESHOLD)
        try:
            with protecting_inputs():
                super().invoke(ctx)
            sys.stdout.flush()
        except KeyboardInterrupt:
            click.echo("npuplan: interrupted", err=True)
            sys.exit(EXIT_INTERRUPTED)
        except (Error, OSError) as error:
            if not isinstance(error, BrokenPipeError):
                click.echo(f"npuplan: {error}", err=True)
            if not isinstance(error, Error) and sys.stdout is sys.__stdout__:
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit fails again
            sys.exit(EXIT_BROKEN_PIPE if isinstance(error, BrokenPipeError) else EXIT_REFUSED)


@click.group("npuplan", cls=_Shell, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="npuplan")
def main() -> None:
    """Check, tile and emit NPU kernels, and time kernels and whole models, with no NPU."""
    atexit.register(gc.freeze)  # or the exit spends longer freeing modules than a plan takes
