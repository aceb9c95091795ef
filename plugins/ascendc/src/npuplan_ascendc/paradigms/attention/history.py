"""What a core remembers of its last steps, whose second halves are still to come."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

from npuplan.builder import Builder
from npuplan.expr import Num


class History:
    """Named integers, which are recalled `lag` steps after they were recorded."""

    def __init__(self, k: Builder, names: Iterable[str], lag: int) -> None:
        self._k = k
        # For each name, the oldest value is first.
        self._values = {name: [k.variable(f"{name}_{age}_ago") for age in range(lag, 0, -1)] for name in names}

    def recall(self, name: str) -> Num:
        oldest = self._k.GetValue(self._values[name][0])
        return self._k.let(f"earlier_{name}", oldest, mean=0, most=0)

    def record(self, latest: Mapping[str, Num]) -> None:
        k = self._k
        for name, values in self._values.items():
            for older, newer in itertools.pairwise(values):
                k.SetValue(older, k.GetValue(newer))
            k.SetValue(values[-1], latest[name])
