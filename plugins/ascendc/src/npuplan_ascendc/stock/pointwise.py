"""The tilings of the vendor's elementwise and broadcast kernels.

docs/reference/pointwise.md says which rules are inferred.
"""

import enum
from collections.abc import Sequence

from npuplan import dtypes
from npuplan.expr import Num, align_down, align_up, ceil_div, every, maximum, minimum, where
from npuplan.hardware import Arch

_LEAST_BYTES_PER_CORE = 4096  # from the vendor's elementwise tiling
_REPEAT_BYTES = 256  # of one repeat of a vector call; the vendor's tiles are whole repeats
_SHORT_ROW = 512  # elements; inferred: up to here, the register-based chips broadcast a row as they copy it
_LONGEST_WHOLE_ROW = 1024  # elements; the limit of the vendor's rotary kernels, which move whole rows
_LONGEST_SLICE = 2048  # elements; our stand-in for the axis at which the vendor's broadcasting copy cuts a tensor


class Kind(enum.Enum):
    """Which of the vendor's kernels computes an operator."""

    TEMPLATE = enum.auto()  # the elementwise template, whose tiling data is a few words
    OWN = enum.auto()  # one written for the operator
    OWN_BY_LINES = enum.auto()  # the same, with a core for as little as one cache line of the first input


# From apply_adam_w_v2_tiling.cpp and ascend_quant_v2_tiling.cpp in hicann/ops-nn.
_KINDS = {"ApplyAdamW": Kind.OWN, "AscendQuant": Kind.OWN_BY_LINES}


def kind(operator: str) -> Kind:
    return _KINDS.get(operator, Kind.TEMPLATE)


def line_elements(arch: Arch, tensor_dtypes: Sequence[str], kind: Kind) -> int | None:
    """The elements of one cache line of the first input, if the kernel gives its cores whole lines."""
    return arch.facts.cache_line // dtypes.size(tensor_dtypes[0]) if kind is Kind.OWN_BY_LINES else None


def cores(arch: Arch, tensor_dtypes: Sequence[str], elements: Num, kind: Kind = Kind.TEMPLATE) -> Num:
    """A core gets 4 KiB or more: of the narrowest dtype on register-based chips, and in others' traces the widest."""
    if line := line_elements(arch, tensor_dtypes, kind):
        return ceil_div(elements, line)
    if arch.facts.register_vector:
        size = min(map(dtypes.size, tensor_dtypes))
    else:
        size = max(dtypes.size("float32" if dtype == "bfloat16" else dtype) for dtype in tensor_dtypes)
    return ceil_div(elements, _LEAST_BYTES_PER_CORE // size)


def flat_tile(step_dtypes: Sequence[str], granule: int, largest: Num, per_core: Num) -> Num:
    """The most whole repeats that fit."""
    repeat = max(granule, _REPEAT_BYTES // min(map(dtypes.size, step_dtypes)))
    return minimum(maximum(align_down(largest, repeat), granule), per_core)


def share(extent: Num, largest: Num, other_tasks: Num, core_count: Num, unit: int = 1) -> Num:
    """How much of an axis a tile takes: as much as fits, but no more than leaves a tile for every core."""
    pieces = ceil_div(core_count, other_tasks)
    return minimum(largest, align_up(ceil_div(extent, pieces), unit))


def columns(width: Num, widest: Num, rows: Num, core_count: Num, granule: int) -> Num:
    """Whole rows; but where there are cores to spare, several share each row."""
    pieces = maximum(core_count // rows, 1)
    return minimum(widest, align_up(ceil_div(width, pieces), granule))


def uses_rows(arch: Arch, width: Num, splits_inputs: bool) -> Num:
    """Register-based chips broadcast short rows as they copy them, which the packed schedule is nearer to."""
    if arch.facts.register_vector and not splits_inputs:
        return width > _SHORT_ROW
    return 1


def uses_whole_rows(widest_row: Num) -> Num:
    """The rotary kernels move whole rows and cut them in UB. For longer rows, as in SwiGluGrad, each part is copied."""
    return widest_row <= _LONGEST_WHOLE_ROW


def is_serial(operator: str) -> bool:
    """Whether the kernel has single buffers, and at most one token's heads in a tile, as InterleaveRope's has."""
    return operator == "InterleaveRope"


def serial_cores(rows: Num, heads: Num) -> Num:
    """Such a kernel deals out either its tokens or its heads (interleave_rope_tiling.cpp in hicann/ops-transformer)."""
    return maximum(ceil_div(rows, heads), heads)


def serial_rows(rows: Num, heads: Num, core_count: Num) -> Num:
    """The most rows in its tile: one token's heads, or a core's share of them if the heads are dealt out."""
    return where(ceil_div(rows, heads) < core_count, ceil_div(heads, core_count), heads)


def uses_packed(arch: Arch, axis: int, extent: Num, slice_elements: Num, has_rows: bool) -> Num:
    """At the outermost axis whose slices are short."""
    if has_rows and not arch.facts.register_vector:
        return 0
    outermost = 1 if axis == 0 else extent * slice_elements > _LONGEST_SLICE
    return every(slice_elements <= _LONGEST_SLICE, outermost)
