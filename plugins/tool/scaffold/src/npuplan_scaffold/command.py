"""`npuplan new soc|op|arch`."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from npuplan.cli import options
from npuplan.hookspecs import hookimpl
from npuplan_scaffold import Project, new_arch, new_op, new_soc


@click.group("new")
def new() -> None:
    """Write an installable plugin for a SoC, an operator or an architecture."""


def _writes(make: Callable[..., Project]) -> Callable[..., None]:
    """Add NAME, -o and --json to a command that returns a project, and write and report that project."""

    @click.argument("name")
    @click.option("-o", "--output", required=True, metavar="DIR", help="Where to write it. No file is overwritten.")
    @options.json
    @functools.wraps(make)
    def command(output: str, as_json: bool, **arguments: Any) -> None:
        project = make(**arguments)
        project.write(output)
        if as_json:
            options.print_json(vars(project) | {"format_version": 1, "folder": output, "files": list(project.files)})
            return
        # pip takes a bare word for a package on an index, not for a folder.
        folder = Path(output) if Path(output).is_absolute() else f"./{Path(output)}"
        click.echo(f"Wrote {project.distribution} ({project.entry_point}) in {output}:")
        click.echo("\n".join([*(f"  {name}" for name in project.files), *project.notes]))
        click.echo(f"Install it with: pip install {shlex.quote(str(folder))}")

    return command


_ini = click.option("--from-ini", "ini", metavar="FILE", help="The chip's platform file, from a CANN installation.")


@new.command()
@_ini
@click.option("--like", metavar="SOC", help="An installed SoC to take the other figures from.")
@click.option("--arch", metavar="N", help="The NpuArch, if nothing else gives it.")
@click.option("--cores", type=click.IntRange(1), help="The number of vector cores.")
@click.option("--ub-size", type=click.IntRange(1), metavar="BYTES", help="The UB of one core.")
@click.option("--clock", "clock_mhz", type=float, metavar="MHZ", help="The core clock.")
@click.option("--bandwidth", "bandwidth_gbps", type=float, metavar="GBPS", help="The peak memory bandwidth, in GB/s.")
@click.option("--config", metavar="FILE", help="A perf config to bind, such as `npuplan calibrate` writes.")
@_writes
def soc(**arguments: Any) -> Project:
    """Describe a new SoC and bind its costs; or, for a known SoC, bind a config to it."""
    return new_soc(**arguments)


@new.command()
@click.option("--from-json", "prototype", metavar="PROTOTYPE", help="An msopgen prototype with its signature.")
@_writes
def op(**arguments: Any) -> Project:
    """Start an operator."""
    return new_op(**arguments)


@new.command()
@_ini
@click.option("--like", metavar="N", help="The installed NpuArch to start from; by default the most similar.")
@_writes
def arch(**arguments: Any) -> Project:
    """Start an architecture. NAME is its NpuArch."""
    return new_arch(**arguments)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [new]
