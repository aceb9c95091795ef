"""`npuplan calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from npuplan.cli import options
from npuplan.errors import InputError
from npuplan.files import check_outputs, note_inputs
from npuplan.hookspecs import hookimpl


@click.command("calibrate")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.soc
@options.arch
@options.cores
@options.ub_size
@options.config
@click.option("--clock", "clock_mhz", type=float, metavar="MHZ", help="The clock that the runs were made at.")
@click.option("--from-ini", "ini", metavar="FILE", help="For a SoC that is not installed: its platform file.")
@click.option("--like", metavar="SOC", help="For a SoC that is not installed: a SoC to take its other figures from.")
@click.option("--bandwidth", "bandwidth_gbps", type=float, metavar="GBPS", help="For such a SoC: its peak, in GB/s.")
@click.option("-o", "--output", required=True, metavar="CONFIG", help="The perf config to write.")
@click.option("--force", is_flag=True, help="Replace CONFIG if it exists.")
@options.json
def calibrate(files: tuple[str, ...], output: str, force: bool, as_json: bool, **target: Any) -> None:
    """Fit the cost model to profiles or tables of measured runs. Exits 1, writing nothing, if that does not help."""
    from npuplan_profile.calibration import soc
    from npuplan_profile.files.reader import find_files

    note_inputs(target["config"], target["ini"], *(file for each in files for file in find_files(Path(each))))
    check_outputs([output])  # now, as the fit takes a while
    if Path(output).exists() and not force:
        raise InputError(f"{output} already exists; choose another name or give --force")
    result = soc.calibrate(files, **target)
    if result.config is not None:
        result.write(output, force)
    if as_json:
        options.print_json(result.to_json())
    else:
        click.echo(
            f"{result.soc or result.npu_arch}: {result.rows} distinct runs, each scored by a fit without its shape"
        )
        scores = (("before", result.before), ("after", result.after))
        lines = [(name, f"{s.time_weighted:.1%}", f"{s.median:.1%}", f"{s.mean:.1%}") for name, s in scores]
        options.print_table(("error", "time-weighted", "median", "mean"), lines)
        tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
            ("skipped", "why"): [(count, reason) for reason, count in result.skipped.items()],
            ("parameter", "before", "after"): [(name, f"{old:.4g}", f"{new:.4g}") for name, old, new in result.changes],
        }
        for header, rows in tables.items():
            if rows:
                click.echo(f"\n{options.table_text(header, rows)}")
        if result.config:
            operators = ", ".join(sorted({op for ops in result.timed.values() for op in ops}))
            click.echo(f"\nWrote {output}. It counts as measured for these operators only: {operators}.")
            click.echo("It changes only kernels of these paradigms, and of about the sizes of your runs:")
            for paradigm, ranges in result.config["covers"].items():
                least, most = ranges["bytes"]
                click.echo(f"  {paradigm}, with {least:,.0f} to {most:,.0f} bytes of inputs and outputs")
            if result.left_alone:
                click.echo(f"Not predicted better, so left as they are: {', '.join(result.left_alone)}.")
        else:
            click.echo("\nThe fit is no better than now; nothing was written.")
    if result.config is None:
        raise SystemExit(1)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [calibrate]
