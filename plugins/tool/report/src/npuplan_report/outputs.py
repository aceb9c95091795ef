"""What a long command shows and writes: its progress bar, its CSV and its page."""

import contextlib
import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from npuplan.files import PathLike, check_outputs, write_files, write_text

Progress = Callable[[int, int], None]  # (done, in all)

STDOUT = "-"
_CSV_ENCODING = "utf-8-sig"  # Excel needs the mark to read UTF-8
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])""")


def html(subject: Any, template: str = "page.html") -> str:
    """The page of a plan, an analysis, a sweep or a model's prediction."""
    from npuplan_report import pages

    return pages.render(template, subject)


def write_html(subject: Any, path: PathLike) -> None:
    write_text(path, html(subject))


def _cell(value: object) -> object:
    """No text can be a spreadsheet's formula, even where it splits cells at semicolons or tabs."""
    if isinstance(value, Mapping):
        value = json.dumps(value)
    elif isinstance(value, list):
        value = " ".join(value)
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def _csv_text(subject: Any) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    for i, row in enumerate(subject.to_rows()):
        if i == 0:
            table.writerow(map(_cell, row.keys()))
        table.writerow(map(_cell, row.values()))
    return text.getvalue()


def write_csv(subject: Any, path: PathLike) -> None:
    """The rows of an analysis, a sweep or a model's prediction; "-" is stdout."""
    if path == STDOUT:
        sys.stdout.write(_csv_text(subject))
    else:
        write_text(path, _csv_text(subject).encode(_CSV_ENCODING))


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    # With no refresh thread, it is safe to fork workers.
    with progress.Progress(console=console.Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Working", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


def produce(work: Callable[..., Any], sources: Sequence[Path], table: str | None, page: str | None) -> Any:
    """Run `work(progress=...)`, and write its result as CSV and as a page, but never over one of its `sources`."""
    paths = [name for name in (table, page) if name and name != STDOUT]
    check_outputs(paths, sources)  # now, so that no long work is lost
    with _progress_bar() as progress:
        result = work(progress=progress)
    files: list[tuple[str, str | bytes]] = []
    if page:
        files.append((page, html(result)))
    if table and table != STDOUT:
        files.append((table, _csv_text(result).encode(_CSV_ENCODING)))
    write_files(files, force=True)
    if table == STDOUT:
        write_csv(result, STDOUT)
    return result
