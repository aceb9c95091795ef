"""Ranks the caller's own tilings: every combination of the values that `tiling` lists."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from npuplan.configs import pairs_text
from npuplan.errors import TilingError
from npuplan.search.result import Frozen, Plan
from npuplan.search.selection import pinned_value

MAX_COMBINATIONS = 1024  # our own limit: each one is a search, and a line of the report
_COMMA = re.compile("[,\N{FULLWIDTH COMMA}]")
_REASONS_SHOWN = 8  # our choice, which keeps an error to one screen


def _listed(name: str, value: Any) -> list[Any] | None:
    """The values of a list, or of text with commas. None for one value."""
    if not isinstance(value, str):
        is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        return list(itertools.islice(value, MAX_COMBINATIONS + 1)) if is_list else None
    if not _COMMA.search(value):
        return None
    if "=" in value:
        raise TilingError(f"{name}={value:.80}: commas separate values; give --tiling once for each choice")
    words = [word.strip() for word in _COMMA.split(value.strip("()[]"))]
    return [int(word) if re.fullmatch("[0-9]{1,20}", word) else word for word in words if word]


def _lists(tiling: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The choices that have a list, each with its distinct values."""
    lists = {}
    for name, given in tiling.items():
        values = _listed(name, given)
        if values == []:
            raise TilingError(f"the list for {name} is empty; give its values, as in {name}=4,8,16")
        if values:
            lists[name] = values
    if math.prod(map(len, lists.values())) > MAX_COMBINATIONS:
        raise TilingError(f"the lists have more than {MAX_COMBINATIONS:,} combinations; give fewer values")
    return {name: list(dict.fromkeys(pinned_value(name, each) for each in values)) for name, values in lists.items()}


def ranked(search: Callable[[Mapping[str, Any], int], list[Plan]], tiling: Mapping[str, Any], count: int) -> list[Plan]:
    """The best plan of each legal combination, the best first. `search` gives the best plans that keep some pins."""
    lists = _lists(tiling)
    if not lists:
        return search(tiling, count)
    legal: list[tuple[Plan, Frozen]] = []
    illegal: list[Frozen] = []
    for values in itertools.product(*lists.values()):
        pins = Frozen(zip(lists, values, strict=True))
        try:
            (plan,) = search({**tiling, **pins}, 1)
        except TilingError as error:
            illegal.append(Frozen(pins=pins, tiling=None, cycles=None, time_us=None, why_illegal=_one_line(error)))
        else:
            legal.append((plan, pins))
    if not legal:
        raise _none_is_legal(illegal)
    legal.sort(key=lambda pair: math.inf if pair[0].why_untimed else pair[0].score)
    candidates = (*(_entry(plan, pins) for plan, pins in legal), *illegal)
    return [replace(plan, candidates=candidates) for plan, _ in legal[:count]]


def _entry(plan: Plan, pins: Frozen) -> Frozen:
    tiling = Frozen(schedule=plan.schedule, **plan.tiling)
    return Frozen(pins=pins, tiling=tiling, cycles=plan.cycles, time_us=plan.time_us, why_illegal=None)


def _one_line(error: TilingError) -> str:
    return "; ".join(line.strip() for line in str(error).splitlines()).replace(":;", ":")


def _none_is_legal(illegal: list[Frozen]) -> TilingError:
    reasons = {each["why_illegal"] for each in illegal}
    if len(reasons) == 1:
        return TilingError(reasons.pop())
    lines = [f"  {pairs_text(each['pins'])}: {each['why_illegal']}" for each in illegal[:_REASONS_SHOWN]]
    if len(illegal) > _REASONS_SHOWN:
        lines.append(f"  and {len(illegal) - _REASONS_SHOWN} more")
    return TilingError("\n".join([f"none of the {len(illegal)} combinations is legal:", *lines]))
