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

from npuplan import InputError
from npuplan.files import PathLike, write_text

Progress = Callable[[int, int], None]  # (done, in all)

_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])""")


def html(subject: Any, template: str = "page.html") -> str:
    """The page of a plan, an analysis or a sweep."""
    from npuplan_report import pages  # matplotlib is slow to import, and the other outputs do without it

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


def write_csv(subject: Any, path: PathLike) -> None:
    """The rows of an analysis or a sweep; "-" is stdout."""
    text = io.StringIO()
    table = csv.writer(text)
    for i, row in enumerate(subject.to_rows()):
        table.writerows(map(_cell, cells) for cells in ([row.values()] if i else [row, row.values()]))
    if path == "-":
        sys.stdout.write(text.getvalue())
    else:
        write_text(path, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8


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
    paths = [Path(name) for name in (table, page) if name and name != "-"]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"--csv and --html both name {page}; give each its own file")
    for path in paths:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"{path} is the input itself; write to another file")
    with _progress_bar() as progress:
        result = work(progress=progress)
    if page:
        write_html(result, page)
    if table:
        write_csv(result, table)
    return result
