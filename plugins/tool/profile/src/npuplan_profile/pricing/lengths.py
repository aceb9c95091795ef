"""Lengths that a profile does not record: the keys of attention, and the rows in use of an expert's padded buffer."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, cast

from npuplan import Target
from npuplan.attention import PACKED, Attention
from npuplan.errors import Error, InputError
from npuplan.tensor import Tensor
from npuplan_profile.pricing.runs import MAX_LENGTHS, UNRECORDED, Run, unrecorded_text

GIVEN = "given"
INFERRED = "inferred"
DEFAULT = "default"

_PRECISION = 1.02  # the search ends when its bounds are within this ratio; two runs of a kernel differ by more
_ROW_INPUTS = ("x", "pertoken_scale", "x_scale", "activation_scale")  # in op.json, those with one entry for each row
_LIVE_ROWS = "live rows"
_KV_LEN = "kv_len"


class Assumed(NamedTuple):
    """A run with lengths in place of its unknown ones."""

    run: Run
    source: str  # GIVEN, INFERRED or DEFAULT


@dataclass(frozen=True)
class _Length:
    """One unknown number of one kernel."""

    name: str
    shared_by: Hashable  # kernels for which this is equal have the same value
    least: int
    most: int
    applied: Callable[[int, str], Run]  # from a value and its source


def check_kv_len(kv_len: object) -> None:
    if isinstance(kv_len, bool) or not isinstance(kv_len, numbers.Integral) or int(kv_len) < 1:
        raise InputError(f"--kv-len is the number of keys in each sequence, 1 or more, not {kv_len!r:.40}")


def assume(
    runs: Mapping[int, Run], totals_us: Mapping[int, float], target: Target, kv_len: int | None
) -> dict[int, Assumed]:
    """For each of `runs` that has unknown lengths. `totals_us` has their measured times, over all their calls."""
    assumed = {place: Assumed(run, DEFAULT) for place, run in runs.items() if run.unknown}
    groups: dict[Hashable, dict[int, _Length]] = {}
    for place in assumed:
        length = _unknown_length(runs[place], target)
        if length and length.name == _KV_LEN and kv_len:
            _check_room(runs[place], length, kv_len)
            assumed[place] = Assumed(length.applied(kv_len, GIVEN), GIVEN)
        elif length and totals_us[place]:
            groups.setdefault((length.name, length.shared_by), {})[place] = length
    if kv_len and not any(each.source == GIVEN for each in assumed.values()):
        raise InputError("--kv-len applies to nothing: no attention kernel here reads a cache of keys; leave it out")
    for group in groups.values():
        try:
            value = _inferred(list(group.values()), sum(totals_us[place] for place in group), target)
        except Error:  # it is then planned with its defaults, or shows why it cannot be
            continue
        assumed |= {place: Assumed(length.applied(value, INFERRED), INFERRED) for place, length in group.items()}
    return assumed


def _check_room(run: Run, length: _Length, kv_len: int) -> None:
    kernel = f"{run.op} on {run.inputs[0]}"
    if kv_len > length.most:
        raise InputError(f"--kv-len {kv_len} is too long: {kernel} has room for {length.most} keys in each sequence")
    if kv_len < length.least:
        raise InputError(
            f"--kv-len {kv_len} is too short: {kernel} has {length.least} queries in a sequence, and a key for each"
        )


def _inferred(lengths: list[_Length], measured_us: float, target: Target) -> int:
    """The value at which the stock kernels together take the measured time, by bisection of its logarithm."""

    @cache
    def predicted_us(value: int) -> float:
        runs = [length.applied(value, INFERRED) for length in lengths]
        return sum(run.calls * (run.plan(target).time_us or 0) for run in runs)

    low = max(length.least for length in lengths)
    high = min(length.most for length in lengths)
    if predicted_us(high) <= measured_us:
        return high
    while high > max(low + 1, low * _PRECISION):
        middle = max(math.isqrt(low * high), low + 1)
        if predicted_us(middle) < measured_us:
            low = middle
        else:
            high = middle
    return min(low, high, key=lambda value: abs(predicted_us(value) - measured_us))


def _unknown_length(run: Run, target: Target) -> _Length | None:
    """None if no one number stands for what is unknown, as for packed sequences, whose total is recorded."""
    if _KV_LEN in run.unknown:
        return _key_length(run, target)
    if "group_sizes" in run.unknown or "group_index" in run.unknown:
        return _live_rows(run, target)
    return None


def _with_note(run: Run, attribute: str, note: str) -> tuple[str, ...]:
    return (note, *(each for each in run.assumed if each != unrecorded_text(attribute)))


def _key_length(run: Run, target: Target) -> _Length | None:
    operator, tensors = target.registry.operator(run.op).called_with(run.inputs)
    steps = operator.graph(tensors, run.attrs).steps
    call = next((step.attrs for step in steps if isinstance(step.attrs, Attention)), None)
    if call is None or call.key_layout == PACKED or not call.keys:
        return None

    def applied(value: int, source: str) -> Run:
        note = f"kv_len {UNRECORDED}: kv_len={value} ({source})"
        return replace(run, attrs={**run.attrs, _KV_LEN: (value,)}, assumed=_with_note(run, _KV_LEN, note))

    room = cast(int, call.keys)  # a profile's extents are all known
    queries = max(call.query_lengths, default=1) if call.causal else 1
    # The layers of one step attend to the same sequences, whatever their heads.
    sequences = (call.batch, call.queries, room, run.calls)
    return _Length(_KV_LEN, sequences, min(max(queries, 1), room), room, applied)


def _live_rows(run: Run, target: Target) -> _Length | None:
    """MoE dispatch fills only the first rows of a buffer that is sized for the worst routing."""
    specs = target.registry.operator(run.op).spec["inputs"]
    named = {spec["name"]: tensor for spec, tensor in zip(specs, run.inputs, strict=False)}
    x = named.get("x")
    if x is None or len(x.shape) != 2 or not x.shape[0]:
        return None
    rows = x.shape[0]
    group_list = named.get("group_list")
    if group_list and not 0 < group_list.elements <= MAX_LENGTHS:
        return None

    def applied(live: int, source: str) -> Run:
        inputs = tuple(
            Tensor(tensor.dtype, (live, *tensor.shape[1:])) if tensor and name in _ROW_INPUTS else tensor
            for name, tensor in named.items()
        )
        attrs = dict(run.attrs)
        note = f"{live} of {rows} rows"
        if group_list:
            attrs["group_sizes"] = sizes = _routed(live, group_list.elements)
            note += f" and {len(sizes) - sizes.count(0)} of {len(sizes)} groups"
        note = f"the routing {UNRECORDED}: {note} in use ({source})"
        return replace(run, inputs=inputs, attrs=attrs, assumed=_with_note(run, "group_sizes", note))

    # The kernels of one expert layer work on the same rows.
    return _Length(_LIVE_ROWS, rows, 1, rows, applied)


def _routed(rows: int, groups: int) -> tuple[int, ...]:
    """Even sizes for as many groups as get a row, on average, when each row chooses at random."""
    used = round(groups * (1 - (1 - 1 / groups) ** rows))
    return tuple((rows + group) // used if group < used else 0 for group in range(groups))
