"""Self-contained report pages, and Chrome traces of a plan's pipes."""

import json
from typing import Any

from npuplan import Plan
from npuplan.files import PathLike, write_text
from npuplan_report.timeline import chrome_trace, timeline

__all__ = ["chrome_trace", "html", "notebook_html", "timeline", "write_html", "write_trace"]


def html(subject: Any) -> str:
    """The page of a plan, an analysis or a sweep."""
    from npuplan_report import pages  # matplotlib is slow to import, and a trace does without it

    return pages.render("page.html", subject)


def notebook_html(plan: Plan) -> str:
    from npuplan_report import pages

    return pages.render("body.html", plan)


def write_html(subject: Any, path: PathLike) -> None:
    write_text(path, html(subject))


def write_trace(plan: Plan, path: PathLike) -> None:
    write_text(path, json.dumps(chrome_trace(plan)))
