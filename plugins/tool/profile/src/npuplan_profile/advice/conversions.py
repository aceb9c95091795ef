"""Format conversions, casts and copies: those that their neighbours show to be removable, and the rest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npuplan import dtypes
from npuplan.errors import Error
from npuplan.formats import FRACTAL_NZ
from npuplan.tensor import Tensor, tensor_text
from npuplan_profile.advice.calls import Calls, Places, Row
from npuplan_profile.advice.pricing import Pricer, error_ratio, time_us
from npuplan_profile.advice.record import CONVERSION, Advice
from npuplan_profile.advice.weights import CONVERT_TO_NZ, IS_CONSTANT
from npuplan_profile.pricing.dataflow import Contents
from npuplan_profile.pricing.runs import Run

# The kernels that only move or convert data, and where each usually comes from.
_CAUSES = {
    "TransData": "Some kernels need a format that their tensors do not have.",
    "Cast": "Look for .to(dtype), autocast, and operands of mixed dtypes.",
    "Transpose": "Look for .contiguous() or .reshape() after a permute.",
    "TensorMove": "Look for .clone() and .copy_().",
    "Slice": "A kernel needs a slice to be contiguous; one split can replace several slices of a tensor.",
    "StridedSlice": "A kernel needs a slice with a step to be contiguous.",
    "AsStrided": "A kernel needs a strided view to be contiguous.",
    "ViewCopy": "Look for an assignment to a part of a tensor.",
    "Split": "Look for torch.split() and torch.chunk().",
    "Concat": "Look for torch.cat(); the producers may be able to write into one tensor.",
    "Pack": "Look for torch.stack().",
    "BroadcastTo": "Look for .expand() before a kernel that could broadcast by itself.",
}
_REMOVABLE = ("TransData", "Cast", "Transpose", "BroadcastTo")
_BROADCASTS = ("Add", "Sub", "Mul", "RealDiv", "Maximum", "Minimum")
_VERSION_SUFFIX = re.compile(r"(V\d*)?D?$")  # as in ConcatV2D and SplitV
_FAMILIES = {_VERSION_SUFFIX.sub("", family.upper(), count=1): family for family in _CAUSES}  # in any letter case
_PRODUCT = re.compile(r"MatMul|Conv\dD", re.IGNORECASE)
_TRANSPOSES_FACTOR = ("transpose_a", "transpose_b")  # the attribute for each factor of a product
_IS_ONLY_READER = "no other kernel reads the converted tensor"


def _family(row: Row) -> str | None:
    name = _VERSION_SUFFIX.sub("", row.kernel.type.upper(), count=1)
    return _FAMILIES.get(name) if row.kernel.kind == "compute" else None


def _converts(row: Row) -> bool:
    return _family(row) in _REMOVABLE and bool(row.reads and row.writes)


def removable(calls: Calls, pricer: Pricer) -> Iterator[Advice]:
    yield from _converted_weights(calls)
    for starts in _pairs(calls):
        # A pair may have lost calls to an earlier one, as in a run of three casts.
        free = calls.are_free(starts, 2)
        if len(free):
            advice = _round_trip(calls, free) or _needless_copy(calls, free, pricer)
            if advice and (advice.saving_us or 0) > calls.least_saving_us:
                calls.take(free, 2)
                yield advice


def remaining(calls: Calls) -> Iterator[Advice]:
    """The time of each family of conversions that no advice has taken. It is spent, and may well be needed."""
    families: dict[str, list[tuple[Row, int]]] = defaultdict(list)
    for row, count in zip(calls.rows, calls.untaken.tolist(), strict=True):
        family = _family(row)
        if family and count:
            families[family].append((row, count))
    for family, rows in families.items():
        total_us = sum(row.call_us * count for row, count in rows)
        if total_us > calls.least_saving_us:
            total_calls = sum(count for _, count in rows)
            longest, _ = max(rows, key=lambda each: each[0].call_us * each[1])
            inputs = tuple(map(str, longest.reads[:1]))
            cause = _CAUSES[family] + (_private_formats(calls) if family == "TransData" else "")
            places = tuple(row.index for row, _ in rows)
            mean_us = total_us / total_calls
            yield Advice(CONVERSION, (family,), inputs, total_calls, cause, mean_us, total_us, places=places)


def _private_formats(calls: Calls) -> str:
    """A sentence on the kernels that read the formats which TransData makes."""
    made = {tensor.format for row in calls.rows if _family(row) == "TransData" for tensor in row.writes} - {"ND"}
    readers = {
        row.kernel.type: None
        for row in calls.rows
        if not _family(row) and any(tensor.format in made for tensor in row.reads)
    }
    return f" Here those are {', '.join(readers)}, which read {', '.join(sorted(made))}." if readers else ""


def _pairs(calls: Calls) -> Iterator[Places]:
    """The places of each distinct pair of a conversion and the next call, if it takes long enough."""
    converts = np.array([_converts(row) for row in calls.rows])
    call_us = np.array([row.call_us for row in calls.rows])
    starts = np.flatnonzero(calls.has_free_neighbour() & converts[calls.order[:-1]])
    _, pair_of_start = np.unique(calls.pair_codes(starts), return_inverse=True)
    totals_us = np.bincount(pair_of_start, call_us[calls.order[starts]] + call_us[calls.order[starts + 1]])
    for pair in np.flatnonzero(totals_us > calls.least_saving_us):
        yield starts[pair_of_start == pair]


def _removal(rows: Sequence[Row], count: int, action: str, assumed: Sequence[str]) -> Advice:
    """Advice that saves the measured time of its kernels."""
    measured_us = sum(row.call_us for row in rows)
    return Advice(
        CONVERSION,
        tuple(row.kernel.type for row in rows),
        (str(rows[0].reads[0]),),
        count,
        action,
        measured_us,
        total_us=count * measured_us,
        saving_us=count * sum(row.tiled_us for row in rows),
        assumed=tuple(assumed),
        places=tuple(row.index for row in rows),
    )


def _converted_weights(calls: Calls) -> Iterator[Advice]:
    """Conversions of a constant into the second factor of a product."""
    factors = {Contents.of(row.reads[1]) for row in calls.rows if _PRODUCT.search(row.kernel.type) and row.reads[1:]}
    for row in calls.rows:
        if not _converts(row) or row.kernel.total_us <= calls.least_saving_us:
            continue
        source = row.reads[0]
        result = row.writes[0]
        if Contents.of(result) in factors and calls.is_constant(source, but_for=row):
            action = (
                f"{row.kernel.type} converts a weight on every call. Convert it once, to {result} in {result.format}"
            )
            action += f": {CONVERT_TO_NZ}." if result.format == FRACTAL_NZ else ", when the model loads."
            yield _removal([row], calls.take_all(row.index), action, [IS_CONSTANT])


def _described(tensor: Tensor) -> str:
    return str(tensor) if tensor.format == "ND" else f"{tensor} in {tensor.format}"


def _is_same(first: Tensor, second: Tensor) -> bool:
    return first == second and first.format == second.format


def _round_trip(calls: Calls, starts: Places) -> Advice | None:
    """A conversion, and then its inverse."""
    there = calls.row_at(starts[0])
    back = calls.row_at(starts[0] + 1)
    if not _converts(back) or _family(there) != _family(back):
        return None
    source = there.reads[0]
    between = there.writes[0]
    if not (_is_same(between, back.reads[0]) and _is_same(source, back.writes[0])):
        return None
    if dtypes.is_float(source.dtype) and not dtypes.is_float(between.dtype):
        return None  # this is how a model truncates, or makes a mask
    if calls.is_read_after(starts + 1, between):
        return None  # the second may then convert another tensor, as a backward pass does with a saved activation
    assumed = ["the second kernel reads the first one's result, and undoes it", _IS_ONLY_READER]
    if dtypes.promote(source.dtype, between.dtype) != between.dtype:
        assumed.append(f"the model does not rely on the rounding to {between.dtype}")
    action = (
        f"{_described(source)} is converted to {_described(between)} and back. Remove both {_family(back)} kernels."
    )
    return _removal([there, back], len(starts), action, assumed)


class _InPlace(NamedTuple):
    """A call that reads a tensor where it lies, and needs no conversion before it."""

    run: Run
    action: str
    assumed: tuple[str, ...]


def _needless_copy(calls: Calls, starts: Places, pricer: Pricer) -> Advice | None:
    """A transpose or a broadcast, and then a kernel that does the same as it loads."""
    copy = calls.row_at(starts[0])
    reader = calls.row_at(starts[0] + 1)
    if reader.run is None:
        return None
    in_place = _transposing(copy, reader.run) or _broadcasting(copy, reader.run)
    if in_place is None:
        return None
    try:
        before = pricer.plan(reader.run, {}, stock=True)
        after = pricer.plan(in_place.run, {}, stock=True)
        error = error_ratio(after)
    except Error:
        return None
    slowdown_us = max(0, (time_us(after) - time_us(before)) * error, pricer.least_us(after) - reader.tiled_us)
    saving_us = copy.tiled_us - slowdown_us
    if time_us(before) > time_us(after) * error:  # it has less to read
        saving_us += pricer.saving_us(reader.tiled_us, time_us(before) - reader.tiling_saving_us, after)
    measured_us = copy.call_us + reader.call_us
    return Advice(
        CONVERSION,
        (copy.kernel.type, reader.kernel.type),
        tuple(map(tensor_text, in_place.run.inputs)),
        len(starts),
        in_place.action,
        measured_us,
        total_us=len(starts) * measured_us,
        saving_us=len(starts) * saving_us,
        predicted_us=after.time_us,
        command=pricer.stock_command(after),
        assumed=(*in_place.assumed, _IS_ONLY_READER),
        places=(copy.index, reader.index),
    )


def _with_input(run: Run, place: int, tensor: Tensor) -> Run:
    return replace(run, inputs=(*run.inputs[:place], tensor, *run.inputs[place + 1 :]))


def _transposing(copy: Row, run: Run) -> _InPlace | None:
    source = copy.reads[0]
    result = copy.writes[0]
    if _family(copy) != "Transpose" or result.shape != (*source.shape[:-2], *reversed(source.shape[-2:])):
        return None
    factors = [place for place, factor in enumerate(run.inputs[:2]) if factor == result]
    if not factors or not set(_TRANSPOSES_FACTOR) <= run.attrs.keys() or run.attrs.get("weight_format") == FRACTAL_NZ:
        return None
    place = factors[-1]
    attribute = _TRANSPOSES_FACTOR[place]
    transposed = replace(run, attrs={**run.attrs, attribute: not run.attrs[attribute]})
    action = f"The product can read {source} in place. Pass it the transposed view, without .contiguous()."
    return _InPlace(_with_input(transposed, place, source), action, ("the transpose swaps the last two axes",))


def _broadcasting(copy: Row, run: Run) -> _InPlace | None:
    """The other operand must have the whole shape, or the result would shrink."""
    source = copy.reads[0]
    result = copy.writes[0]
    if _family(copy) != "BroadcastTo" or run.op not in _BROADCASTS or result not in run.inputs:
        return None
    if any(tensor is None or tensor.shape != result.shape for tensor in run.inputs):
        return None
    place = max(place for place, tensor in enumerate(run.inputs) if tensor == result)
    action = f"{run.op} broadcasts by itself. Pass it {source}, without .expand() or .repeat()."
    return _InPlace(_with_input(run, place, source), action, ())
