"""The rows that people add to a table: totals, averages and subtotals, with a label or without.

A label alone decides nothing, because Sum, Mean and Max are also kernels. What counts is whether the row holds the
things that only a call has, such as its tensors and its core.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from npuplan_profile.files.sheet import Sheet, is_blank

_OPERATOR_WORDS = "sum|mean|avg|average|max|maximum|min|minimum|median|count|std"
_OPERATOR_WORD = re.compile(_OPERATOR_WORDS, re.IGNORECASE)
# An English label is a word of its own: total_norm and Default/Sum-op1 are kernels' names.
_LABEL = re.compile(
    rf"(?<![\w/.])((grand|sub)?totals?|overall|summary|all|{_OPERATOR_WORDS})(?![\w/-])"
    r"|[合总小累共统]计|[合總小累]計|汇总|总和|求和|总数|总耗时|总时|平均|均值|最大|最小|中位|计数",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[^\W\d_]")
_NUMBER = re.compile(r"[-+]?[\d.,]+[eE][-+]?\d+")
_KERNEL_NAME = re.compile(r"[A-Za-z_][!-~]*")
# What pandas makes of the column of cores when it sums a table.
_CORES_JOINED = re.compile(r"(AI_CORE|AI_VECTOR_CORE|AI_CPU|MIX_AI[CV]|HCCL|COMMUNICATION).*(AI_|MIX_|HCCL|COMM)")
_PROFILERS_BLANK = "N/A"


def _word(cell: str) -> str:
    """The cell if it holds text, and "" for a blank, a figure or a spreadsheet's error such as #DIV/0!."""
    text = cell.strip()
    if is_blank(text) or not _LETTER.search(text) or _NUMBER.fullmatch(text):
        return ""
    return "" if text.startswith("#") and text.endswith(("!", "?")) else text


def _is_data(cell: str) -> bool:
    return bool(_word(cell)) and not _LABEL.search(cell)


def _cell(row: Sequence[str], place: int | None) -> str:
    return "" if place is None or place >= len(row) else row[place].strip()


@dataclass(frozen=True)
class ProfileColumns:
    """Where a profile has the cells that tell a call from a summary; None for a column that it lacks."""

    name: int | None
    type: int | None
    core: int | None
    dtypes: int | None
    start: int | None
    duration: int

    def has_core_or_tensors(self, row: Sequence[str]) -> bool:
        return _is_data(_cell(row, self.core)) or _is_data(_cell(row, self.dtypes))


def is_profile_summary(row: Sequence[str], columns: ProfileColumns, sheet: Sheet) -> bool:
    """Whether a row of a profile is no call. One that could be either is refused."""
    name = _word(_cell(row, columns.name))
    op = _word(_cell(row, columns.type))
    core = _cell(row, columns.core)
    dtypes = _cell(row, columns.dtypes)
    if _CORES_JOINED.match(core):
        return True
    if _is_data(dtypes) and (_is_data(core) or columns.core is None):
        return False
    # Communication and Triton kernels have no tensors, and some rows have no core either.
    if _is_data(core) and dtypes == _PROFILERS_BLANK and name and op:
        return False
    started = not is_blank(_cell(row, columns.start))
    as_profilers_write = dtypes == _PROFILERS_BLANK and (started or (columns.core is None and bool(op)))
    recorded = as_profilers_write or columns.has_core_or_tensors(row)
    labels = [cell.strip() for cell in row if _LABEL.search(cell)]
    if labels:
        named_like_a_kernel = name == op == labels[0] or all(map(_OPERATOR_WORD.fullmatch, labels))
        return not (recorded and named_like_a_kernel)
    if columns.name is not None and not name:
        # A subtotal may keep the type or the core that it is of, but it has no name.
        cut_short = len(row) <= columns.duration
        return not (cut_short or _is_data(dtypes) or (started and recorded))
    if recorded or (op and name):
        return False
    if not _KERNEL_NAME.fullmatch(name or op) or is_blank(_cell(row, columns.duration)):
        return len(row) > columns.duration or bool(name or op)
    if started:
        return False
    raise sheet.error(
        f"{(name or op)!r:.60} has a time but no core or shapes; delete it if it is a summary, or add them"
    )


def is_table_summary(row: Sequence[str], op: int, inputs: int) -> bool:
    """Whether a row of a table of calls is no call: it has no tensors, and a label or nothing for its operator."""
    if _is_data(_cell(row, inputs)):
        return False
    name = _word(_cell(row, op))
    return not _KERNEL_NAME.fullmatch(name) or any(_LABEL.search(cell) for cell in (name, row[0]))
