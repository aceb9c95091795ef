"""`npuplan analyze`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from npuplan.cli import options
from npuplan.errors import InputError
from npuplan.files import write_text
from npuplan.hookspecs import hookimpl
from npuplan.registry import default_registry
from npuplan_profile.analysis import analyze
from npuplan_profile.reader import Progress, find_files
from npuplan_profile.text import analysis_csv, analysis_text


@click.command("analyze")
@click.argument("profile", type=click.Path(path_type=Path))
@options.soc
@click.option("--on", metavar="NAME", help="Project the profile onto this other SoC.")
@options.arch
@options.cores
@options.ub_size
@options.config
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="Kernels in each printed table.")
@click.option("--csv", type=click.Path(dir_okay=False), help="Write every kernel to this CSV file; - for stdout.")
@click.option("--html", type=click.Path(dir_okay=False), help="Write a self-contained report to this file.")
@options.json
def command(profile: Path, top: int, csv: str | None, html: str | None, as_json: bool, **where: Any) -> None:
    """Rank a profile's kernels by the time that could be saved.

    PROFILE is an op_summary*.csv, a kernel_details.csv, or the folder that holds one.
    """
    if csv == "-" and as_json:
        raise InputError("--json and --csv - both print to stdout; give --csv a file")
    for output in (Path(name) for name in (csv, html) if name and name != "-"):
        if output.exists() and any(file.exists() and output.samefile(file) for file in find_files(profile)):
            raise InputError(f"{output} is the profile itself; write to another file")
    report = default_registry().tool("report") if html else None
    with _progress_bar() as progress:
        analysis = analyze(profile, progress=progress, **where)
    if report:
        report.write_html(analysis, html)
    if csv == "-":
        return click.echo(analysis_csv(analysis), nl=False)
    if csv:
        write_text(csv, analysis_csv(analysis).encode("utf-8-sig"))  # Excel needs the mark to read UTF-8
    return options.print_json(analysis.to_json()) if as_json else click.echo(analysis_text(analysis, top))


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading the profile", total=None)
        yield lambda done, size: bar.update(task, completed=done, total=size)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
