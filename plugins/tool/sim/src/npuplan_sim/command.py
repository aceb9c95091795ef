"""`npuplan run`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from npuplan import Target
from npuplan.cli import options
from npuplan.cli.options import problem
from npuplan.cli.sources import OperatorOrSource
from npuplan.hookspecs import hookimpl
from npuplan_sim import inputs, saving
from npuplan_sim.runner import run


@click.command("run", cls=OperatorOrSource, short_help="Check your Ascend C source, or an operator, on the CPU.")
@click.argument("arguments", nargs=-1, metavar="OP TENSOR...")
@click.option("--expr", help="Run a formula; the arguments are then NAME=TENSOR.")
@options.target
@options.attrs
@options.tiling
@options.cache
@click.option("--stock", is_flag=True, help="Run the vendor's stock tiling instead of the best one.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the random inputs.")
@click.option(
    "--overflow-mode",
    type=click.Choice(["inf_nan", "saturation"], case_sensitive=False),
    help="What a result out of range becomes, on chips that offer both.",
)
@options.auto_sync
@click.option("-o", "--save", metavar="DIR", help="Save each output in this folder, as NAME.npy.")
@click.option("--force", is_flag=True, help="Replace saved outputs that exist.")
@options.json
def command(
    arguments: tuple[str, ...], save: str | None, force: bool, as_json: bool, target: Target, **more: Any
) -> None:
    """Simulate an operator's kernel with every check on, and compare it with the golden.

    A TENSOR is DTYPE:DIMxDIM for random values, FILE.npy, DTYPE:FILE.npy for a dtype that .npy cannot name, or
    DTYPE:DIMxDIM:FILE.bin for bare elements. Exits with 1 on a finding or a mismatch.
    """
    op, given = problem(arguments, more["expr"])
    tensors: Any
    if isinstance(given, Mapping):
        tensors = {name: inputs.from_argument(each) for name, each in given.items()}
    else:
        tensors = [*map(inputs.from_argument, given)]
    result = run(op, tensors, target=target, **more)
    if save and result.completed:
        saving.save(dict(zip(result.output_names, result.outputs, strict=True)), save, force)
    if as_json:
        options.print_json(result.to_json())
    else:
        click.echo(result)
    if not result.ok:
        raise SystemExit(1)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
