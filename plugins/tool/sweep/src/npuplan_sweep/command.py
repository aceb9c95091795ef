"""`npuplan sweep`."""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from npuplan import InputError, default_registry, hookimpl
from npuplan.cli import options
from npuplan.files import write_text
from npuplan_sweep.cases import Case, expand, read_cases
from npuplan_sweep.running import CHUNK, Row, Sweep, sweep


def _cases(arguments: tuple[str, ...], attrs: tuple[str, ...], loops: tuple[str, ...]) -> list[Case]:
    if _is_table(arguments):
        if attrs or loops:
            raise InputError("--attr and --for go with a call; in a table, write each case's attrs in its row")
        return read_cases(arguments[0])
    calls = expand(arguments, attrs, loops)
    return [Case(op.strip(), call[1:], options.pairs(pairs)) for call, pairs in calls for op in call[0].split(",")]


def _is_table(arguments: tuple[str, ...]) -> bool:
    return len(arguments) == 1 and ("." in arguments[0] or Path(arguments[0]).is_file())


def _cells(row: Row) -> dict[str, Any]:
    tiling = " ".join(f"{name}={str(value).lower()}" for name, value in (row.tiling or {}).items())
    return {**vars(row), "attrs": row.attrs if isinstance(row.attrs, str) else json.dumps(row.attrs), "tiling": tiling}


def _table(result: Sweep) -> str:
    rows = []
    for row in result.rows:
        call = " ".join([row.op, row.inputs, *[_cells(row)["attrs"]] * bool(row.attrs)])
        time = f"{row.time_us:,.2f} us" if row.time_us else row.cycles and f"{row.cycles:,.0f} cycles"
        rows.append([call, row.soc, time, row.bound, row.calibration, row.error or _cells(row)["tiling"]])
    header = [
        "case",
        "soc",
        "stock time" if result.stock else "time",
        "bound",
        "calibration",
        "tiling, or why there is none",
    ]
    return options.table_text(header, rows)


def _progress(stack: contextlib.ExitStack) -> Callable[[int, int], None] | None:
    if not sys.stderr.isatty():
        return None
    from rich import console, progress

    # With no refresh thread, it is safe to fork the workers.
    bar = stack.enter_context(
        progress.Progress(console=console.Console(stderr=True), transient=True, auto_refresh=False)
    )
    task = bar.add_task("Planning", total=None)
    return lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


@click.command("sweep")
@click.argument("arguments", nargs=-1, required=True, metavar="OP[,OP] TENSOR... | TABLE")
@click.option("--for", "loops", multiple=True, metavar="N=VALUES", help="Values of {N}: 1,2,5 or 64..4096 (doubling).")
@click.option("--soc", "socs", multiple=True, metavar="NAME[,NAME]", help="The chips, or `all`; repeatable.")
@options.arch
@options.cores
@options.ub_size
@options.config
@click.option("--attr", "attrs", multiple=True, metavar="K=V", help="Set an attribute; V may hold a {placeholder}.")
@options.tiling
@options.cache
@click.option("--stock", is_flag=True, help="Predict the vendor's stock kernels instead of the best tilings.")
@click.option("--jobs", type=click.IntRange(1, 1024), help="Processes to use.  [default: all cores]")
@click.option("--csv", type=click.Path(dir_okay=False), help="Write the rows to this CSV file; - for stdout.")
@click.option("--html", type=click.Path(dir_okay=False), help="Write a self-contained report to this file.")
@options.json
def command(
    arguments: tuple[str, ...], loops: tuple[str, ...], socs: tuple[str, ...], attrs: tuple[str, ...], jobs: int | None,
    csv: str | None, html: str | None, as_json: bool, **more: Any,
) -> None:  # fmt: skip
    """Plan operators across shapes and SoCs, or every case of a CSV table.

    For example: npuplan sweep Add,Mul float16:{N}x4096 float16:4096 --for N=1..8192 --soc 910B2,950PR_9589
    """
    if csv == "-" and as_json:
        raise InputError("--json and --csv - both print to stdout; give --csv a file")
    for output in filter(None, (csv, html)):
        if _is_table(arguments) and Path(output).resolve() == Path(arguments[0]).resolve():
            raise InputError(f"{output} is the table of cases itself; write to another file")
    report = default_registry().tool("report") if html else None
    cases, names = _cases(arguments, attrs, loops), [name.strip() for each in socs for name in each.split(",")]
    with contextlib.ExitStack() as stack:
        executor = None
        if jobs != 1 and (len(cases) * len(names or [1]) > CHUNK or "all" in map(str.lower, names)):
            from concurrent.futures import ProcessPoolExecutor

            executor = ProcessPoolExecutor(jobs or os.cpu_count())
            stack.callback(executor.shutdown, cancel_futures=True)
        result = sweep(cases, names, executor=executor, progress=_progress(stack), **more)
    if report:
        report.write_html(result, html)
    if csv:
        text = options.csv_text(list(vars(result[0])), (_cells(row).values() for row in result.rows))
        if csv == "-":
            return click.echo(text, nl=False)
        write_text(csv, text.encode("utf-8-sig"))  # Excel needs the mark to read UTF-8
    if as_json:
        return options.print_json(result.to_json())
    failed = sum(row.error is not None for row in result.rows)
    return click.echo(f"{len(result):,} rows, of which {failed:,} have no plan" if csv or html else _table(result))


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
