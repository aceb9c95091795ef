"""The rows of a long profile, without parsing the cells that every call of a kernel repeats.

A profiler writes a kernel's cores and tensors in neighbouring columns, after the call's times and before its counters.
Only those cells have quotes. Cutting them out of the line as one text takes half the time of parsing it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from npuplan_profile.files.sheet import Sheet

_LEAST_PLAIN_SHARE = 0.99  # of a sheet's first lines; our own choice, as any other line takes 20 times as long


class ShortRows:
    """Each has the cells before the columns `repeated`, and then the text of those columns as one more cell."""

    def __init__(self, sheet: Sheet, repeated: range) -> None:
        self.width = repeated.start + 1
        self._sheet = sheet
        self._repeated = repeated
        self._separator = sheet.separator
        self._leading = repeated.start
        self._trailing = len(sheet.header) - repeated.stop
        self._line = ""  # that was cut last

    def suits_sheet(self) -> bool:
        lines = self._sheet.first_lines
        pairs = zip(map(self._cut, lines), self._sheet.parse(lines), strict=False)
        return sum(self.stands_for(short, whole) for short, whole in pairs) >= _LEAST_PLAIN_SHARE * len(lines)

    def __iter__(self) -> Iterator[list[str]]:
        for line in self._sheet.lines:
            self._line = line
            self._sheet.unparsed_lines += 1
            yield self._cut(line)

    def whole(self) -> list[str]:
        """All the cells of the row that was cut last. A quoted cell may go on in the next lines."""
        reader = self._sheet.parse(chain([self._line], self._sheet.lines))
        row = next(reader)
        self._sheet.unparsed_lines += reader.line_num - 1
        return row

    def stands_for(self, short: list[str], whole: list[str]) -> bool:
        """Whether every line with this text has these cells in the repeated columns, and as many cells in all."""
        if len(short) != self.width or len(whole) != len(self._sheet.header):
            return False
        *before, text = short
        return [*before, *next(self._sheet.parse([text]))] == whole[: self._repeated.stop]

    def _cut(self, line: str) -> list[str]:
        """Empty if there are quotes in other columns."""
        cells = line.split(self._separator, self._leading)
        rest = cells[-1]
        text = cells[-1] = rest.rsplit(self._separator, self._trailing)[0]
        if '"' in line.removesuffix(rest) or '"' in rest.removeprefix(text):
            return []
        return cells
