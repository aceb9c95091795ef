"""Copies the totals of the accuracy page into the READMEs. It fits nothing; fit_bindings.py calls it after a fit."""

from typing import NamedTuple

import pages

PAGE = pages.ROOT / "docs/reference/accuracy.md"


class Total(NamedTuple):
    rows: str
    median: str
    mean: str


def total(test):
    """The line of the page's first table for one test."""
    (line,) = (line for line in pages.read(PAGE, "totals").splitlines() if line.startswith(f"| {test} left out"))
    _test, rows, median, mean, *_ = (cell.strip() for cell in line.strip("|").split("|"))
    return Total(rows, median, mean)


def main():
    by_source = total("Source")
    by_shape = total("Shape")
    figures = {
        "timings": by_source.rows,
        "new-source-median-error": by_source.median,
        "new-source-mean-error": by_source.mean,
        "median-error": by_shape.median,
        "mean-error": by_shape.mean,
    }
    for readme in (pages.README, pages.CHINESE_README):
        pages.write(readme, figures)


if __name__ == "__main__":
    main()
