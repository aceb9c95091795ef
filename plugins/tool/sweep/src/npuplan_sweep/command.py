"""`npuplan sweep`."""

import os
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from npuplan import InputError, hookimpl
from npuplan.cli import options
from npuplan.cli.sources import OperatorOrSource
from npuplan.files import note_inputs
from npuplan_sweep.cases import MAX_CASES, Case, read_cases
from npuplan_sweep.placeholders import expand
from npuplan_sweep.results import Sweep
from npuplan_sweep.running import sweep
from npuplan_sweep.workers import MIN_CHUNK_CASES

_MAX_PROCESSES = 1024  # our own limit, to catch a mistyped --jobs


def _cases(arguments: tuple[str, ...], attrs: tuple[str, ...], loops: tuple[str, ...]) -> list[Case]:
    is_table = len(arguments) == 1 and ("." in arguments[0] or Path(arguments[0]).is_file())
    if is_table:
        if attrs or loops:
            raise InputError("--attr and --for go with a call; in a table, write each case's attrs in its row")
        # One case past the limit is enough for `sweep` to refuse the table.
        return list(islice(read_cases(Path(arguments[0])), MAX_CASES + 1))
    cases = []
    for call in expand(arguments, attrs, loops):
        ops, *inputs = call.words
        cases += [Case(op.strip(), inputs, options.pairs(call.attrs)) for op in ops.split(",")]
    return cases


def _formula_cases(expr: str, arguments: tuple[str, ...], attrs: tuple[str, ...], loops: tuple[str, ...]) -> list[Case]:
    cases = []
    for call in expand([expr, *arguments], attrs, loops):
        text, *words = call.words
        _, named = options.problem(tuple(words), text)
        inputs = [f"{name}={tensor}" for name, tensor in named.items()]
        cases.append(Case(text, inputs, options.pairs(call.attrs), is_formula=True))
    return cases


def _run(cases: list[Case], socs: list[str], jobs: int | None, **sweep_options: Any) -> Sweep:
    """Sweep in a pool of processes, unless there is too little work to repay starting one."""
    on_every_soc = "all" in map(str.lower, socs)
    is_small = not on_every_soc and len(cases) * max(len(socs), 1) <= MIN_CHUNK_CASES
    if jobs == 1 or is_small:
        return sweep(cases, socs, **sweep_options)
    from concurrent.futures import ProcessPoolExecutor

    executor = ProcessPoolExecutor(jobs or os.cpu_count())
    try:
        return sweep(cases, socs, executor=executor, **sweep_options)
    finally:
        executor.shutdown(cancel_futures=True)


def _rows_text(result: Sweep) -> str:
    """A table of the rows, without its empty columns."""
    rows = [row.cells() for row in result.rows]
    shown = [name for name in rows[0] if any(row[name] for row in rows)]
    header = ["stock time" if name == "predicted" and result.stock else name for name in shown]
    return options.table_text(header, (map(row.get, shown) for row in rows))


def _text(result: Sweep, files: list[str]) -> str:
    if files:
        failed = [row for row in result.rows if row.error is not None]
        text = f"Wrote {' and '.join(files)}: {len(result):,} rows, of which {len(failed):,} have no plan"
    else:
        text = _rows_text(result)
    totals = result.totals()
    if len(totals) < 2:
        return text
    least = min(totals.values())
    sums = [(soc, f"{time:,.2f} us", f"{time / least:.2f}x") for soc, time in totals.items()]
    comparison = options.table_text(("SoC", "the cases that all plan", "of the fastest"), sums)
    return f"{text}\n\n{comparison}"


class _Command(OperatorOrSource):
    def source_command(self) -> click.Command:
        from npuplan_sweep import sources

        return sources.command


@click.command("sweep", cls=_Command)
@click.argument("arguments", nargs=-1, required=True, metavar="OP[,OP] TENSOR... | TABLE")
@click.option("--expr", help="Sweep a formula, which may hold a {placeholder}; the arguments are then NAME=TENSOR.")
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
@click.option("--jobs", type=click.IntRange(1, _MAX_PROCESSES), help="Processes to use.  [default: all cores]")
@options.csv
@options.html
@options.json
def command(
    arguments: tuple[str, ...],
    expr: str | None,
    loops: tuple[str, ...],
    socs: tuple[str, ...],
    attrs: tuple[str, ...],
    jobs: int | None,
    csv: str | None,
    html: str | None,
    as_json: bool,
    **sweep_options: Any,
) -> None:
    """Plan operators across shapes and SoCs, or every case of a CSV table.

    For example: npuplan sweep Add,Mul float16:{N}x4096 float16:4096 --for N=1..8192 --soc 910B2,950PR_9589
    """
    note_inputs(sweep_options["config"])
    cases = _cases(arguments, attrs, loops) if expr is None else _formula_cases(expr, arguments, attrs, loops)
    work = partial(_run, cases, options.soc_names(socs), jobs, **sweep_options)
    text = partial(_text, files=[file for file in (csv, html) if file])
    sources = [Path(arguments[0])] if len(arguments) == 1 else []
    options.deliver(work, text, sources, csv=csv, html=html, as_json=as_json)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
