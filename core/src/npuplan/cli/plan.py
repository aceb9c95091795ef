"""`npuplan plan`."""

from typing import Any

import click

from npuplan import api, files
from npuplan.cli import options
from npuplan.cli.sources import OperatorOrSource
from npuplan.plugins.tools import REPORT
from npuplan.target.resolve import Target


@click.command("plan", cls=OperatorOrSource)
@click.argument("arguments", nargs=-1, metavar="OP TENSOR...")
@click.option("--expr", help="Plan a formula; the arguments are then NAME=TENSOR.")
@options.target
@options.attrs
@options.tiling
@options.cache
@click.option("--stock", is_flag=True, help="Predict the vendor's stock kernel instead of the best tiling.")
@click.option("--top", type=click.IntRange(1, 1000), help="List this many distinct good tilings.")
@click.option("--show-kernel", is_flag=True, help="Also print the kernel program.")
@options.html
@click.option("--trace", metavar="FILE", help="Also write a Chrome trace of the pipes.")
@options.json
def command(
    arguments: tuple[str, ...],
    top: int | None,
    html: str,
    trace: str,
    as_json: bool,
    show_kernel: bool,
    target: Target,
    **more: Any,
) -> None:
    """Find the best tiling of an operator, its time, and what bounds it."""
    plans = api.top(*options.problem(arguments, more["expr"]), top or 1, target=target, **more)
    outputs = []
    if html:
        outputs.append((html, REPORT.load(target.registry).html(plans[0])))
    if trace:
        outputs.append((trace, REPORT.load(target.registry).trace_text(plans[0])))
    files.write_files(outputs, force=True)
    if as_json:
        documents = [plan.to_json() for plan in plans]
        if show_kernel:
            documents = [each | {"kernel": plan.kernel_text()} for each, plan in zip(documents, plans, strict=True)]
        options.print_json(documents if top else documents[0])
    else:
        click.echo(plans[0].text(plans if top else ()))
        if show_kernel:
            click.echo(f"\n{plans[0].kernel_text()}")
