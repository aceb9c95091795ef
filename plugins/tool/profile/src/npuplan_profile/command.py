"""`npuplan analyze`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from npuplan.cli import options
from npuplan.files import note_inputs
from npuplan.hookspecs import hookimpl
from npuplan_profile.analysis.analyze import analyze
from npuplan_profile.analysis.text import DEFAULT_TOP, analysis_text
from npuplan_profile.files.reader import find_files


@click.command("analyze", short_help="Find what to optimise in a profile, and compare chips on it.")
@click.argument("profile", type=click.Path(path_type=Path))
@click.option("--soc", metavar="NAME", help="The chip that recorded the profile, unless the file names it.")
@click.option("--on", multiple=True, metavar="NAME[,NAME]", help="Project the profile onto these chips; repeatable.")
@click.option("--kv-len", type=options.count, metavar="N", help="Cached tokens in each sequence.  [default: inferred]")
@options.arch
@options.cores
@options.ub_size
@options.config
@click.option("--top", type=click.IntRange(1), default=DEFAULT_TOP, show_default=True, help="Rows of each table.")
@options.csv
@options.html
@options.json
def command(profile: Path, on: tuple[str, ...], top: int, csv: str, html: str, as_json: bool, **where: Any) -> None:
    """Rank a profile's kernels by the time that could be saved, and compare chips on it.

    PROFILE is an op_summary*.csv, a kernel_details.csv, either of them as .xlsx, the profiler's .db, or their folder.
    """
    note_inputs(where["config"])
    work = partial(analyze, profile, on=options.soc_names(on), **where)
    options.deliver(work, partial(analysis_text, top=top), find_files(profile), csv=csv, html=html, as_json=as_json)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
