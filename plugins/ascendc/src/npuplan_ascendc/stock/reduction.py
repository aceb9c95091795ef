"""Which schedule and tiling the vendor's reduction kernels use.

docs/reference/reductions.md gives the source of each rule.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, negate, where
from npuplan.program import BLOCK_BYTES
from npuplan_ascendc.isa.reducers import LANES, WIDE
from npuplan_ascendc.isa.rules import MAX_REPEATS, REPEAT
from npuplan_ascendc.stock import reduction_calls as calls


class Family(enum.Enum):
    """Operators whose stock kernels are tiled by the same rules."""

    GENERIC = enum.auto()
    NORM = enum.auto()
    ADD_NORM = enum.auto()
    NORM_GRAD = enum.auto()
    NORM_QUANT = enum.auto()
    QUANT = enum.auto()
    SWIGLU_QUANT = enum.auto()
    LOSS = enum.auto()
    SOFTMAX = enum.auto()


# By operator. Every other one is GENERIC: sums, means and maxima, formulas, and third parties' operators.
FAMILIES = {
    "AddRmsNorm": Family.ADD_NORM,
    "AddRmsNormDynamicQuant": Family.NORM_QUANT,
    "CrossEntropyLoss": Family.LOSS,
    "DequantSwigluQuant": Family.SWIGLU_QUANT,
    "DynamicQuant": Family.QUANT,
    "LayerNorm": Family.NORM,
    "LogSoftmax": Family.SOFTMAX,
    "RmsNorm": Family.NORM,
    "RmsNormGrad": Family.NORM_GRAD,
    "Softmax": Family.SOFTMAX,
}

UNLIMITED = 2**16  # more than any tile's extent or number of cores, so it gives as many as there are, or as fit
_WIDE_BYTES = dtypes.size(WIDE)

# Our own choices, where no source gives a figure.
_POINTWISE_CORE_ELEMENTS = 1024  # a core is launched for each so many
_SHORT_ROW_ELEMENTS = 2048  # streamed rows up to this length go several to a tile

# CANNBot's reduction paradigm.
_GENERIC_ELEMENT_BYTES = 8  # of UB
_GENERIC_RESERVED_BYTES = 16384

# ops-nn rms_norm.
_NORM_RESERVED_BYTES = 1024
_NORM_ELEMENT_BYTES = 16
_NORM_ROW_BYTES = 260  # beside the row's elements
_NORM_SHORT_ROW_ELEMENTS = 2000

# ops-nn add_rms_norm.
_ADD_NORM_HALF_ELEMENT_BYTES = 18
_ADD_NORM_WIDE_ELEMENT_BYTES = 24

# ops-nn rms_norm_grad.
_GRAD_WHOLE_ROW_ELEMENTS = 5760
_GRAD_SHORT_ROW_ELEMENTS = 640
_GRAD_SHORT_ELEMENT_BYTES = 24
_GRAD_SHORT_COLUMN_BYTES = 10
_GRAD_SHORT_ROW_BYTES = 268  # beside the row's elements
_GRAD_CHUNK_ELEMENTS = 4096

# ops-nn add_rms_norm_dynamic_quant.
_NORM_QUANT_ELEMENT_BYTES = 16
_NORM_QUANT_COLUMN_BYTES = 6  # for the weights
_NORM_QUANT_MOST_ROWS = 16
_NORM_QUANT_CHUNK_ELEMENTS = 8864

# ops-nn dequant_swiglu_quant, without a group index. Elements are those of the result.
_SWIGLU_HALF_ELEMENT_BYTES = 25  # from a 16-bit input
_SWIGLU_INT32_ELEMENT_BYTES = 45
_SWIGLU_SHORT_ROW_ELEMENTS = 1536
_SWIGLU_FEW_ROWS = 128
_SWIGLU_FEW_CORES = 12  # for few short rows

# The same operator's arch35 tiling.
_SWIGLU_RESERVED_BYTES = 1024
_SWIGLU_COLUMN_BYTES = 12  # for the scales
_SWIGLU_INPUT_COPIES = 4  # two halves, with two buffers each
_SWIGLU_OTHER_ELEMENT_BYTES = 6  # the result twice, and once in float32
_SWIGLU_ROW_BYTES = 96  # beside the row's elements

# ops-nn dynamic_quant.
_QUANT_RESERVED_BYTES = 1024
_QUANT_ELEMENT_BYTES = 11
_QUANT_ROW_UNIT_ELEMENTS = 16
_QUANT_LONG_ROW_ELEMENTS = 128

# The norm tiling of CANN's TBE.
_SOFTMAX_ELEMENT_BYTES = 16
_SOFTMAX_TRANSPOSED_ROWS = 128  # rows are transposed only if so many fit in UB
_SOFTMAX_STRIPS_IN_UB = 3  # inferred from timings

# ops-nn softmax_v2.
_SOFTMAX_SHORT_ROW_ELEMENTS = 16
_SOFTMAX_SHORT_ROWS_A_CORE = 160
_SOFTMAX_CHUNK_ROWS = 128


@dataclass(frozen=True)
class Sizes:
    """A problem, once neighbouring axes of one kind are merged. Extents are in elements."""

    along_rows: bool  # the last axis is reduced
    has_kept_axis: bool
    inner_kept: Num  # the innermost kept axis
    outer_kept: Num  # all the other kept axes
    inner_reduced: Num  # the innermost reduced axis
    reduced: Num  # all the reduced axes
    input_dtype: str  # of the first input
    reduced_as: str | None  # the dtype of the reductions; None if nothing is left to reduce

    @property
    def kept(self) -> Num:
        return self.outer_kept * self.inner_kept

    @property
    def input_bytes(self) -> int:
        return dtypes.size(self.input_dtype)

    @property
    def block_elements(self) -> int:
        return BLOCK_BYTES // self.input_bytes

    def tiles(self, size: Num) -> Num:
        """How many there are, if each has `size` of the innermost kept axis."""
        if not self.has_kept_axis:
            return self.outer_kept
        return self.outer_kept * ceil_div(self.inner_kept, size)


@dataclass(frozen=True)
class Rule:
    """When the vendor uses one schedule, and its tiling there. The first schedule whose rule is legal is taken."""

    applies: Num = 1
    buffers: Num = 1
    tile: Num = UNLIMITED  # a tile's extent along the kept axis
    chunk: Num = UNLIMITED  # and along the reduced axis
    cores: Num = UNLIMITED
    row_calls: calls.Calls = ()  # what the vendor's kernel does for each row, beyond ours


Rules = Mapping[str, Rule]  # by the name of the schedule


def rules(family: Family, sizes: Sizes, target: Target) -> Rules:
    if sizes.reduced_as is None:
        return {"pointwise": Rule(buffers=2, cores=ceil_div(sizes.kept, _POINTWISE_CORE_ELEMENTS))}
    table = _ON_REGISTERS if target.arch.facts.register_vector else _ON_UB
    return table[family](sizes, target)


def _generic(sizes: Sizes, target: Target) -> Rules:
    """Single buffers. The reduced axis is split over cores when it needs chunks and half the cores would idle."""
    cores = target.soc.available_vector_cores
    row = sizes.inner_reduced
    cache_line = target.arch.facts.cache_line // sizes.input_bytes
    tile = maximum(cache_line // row, 1) if sizes.along_rows else cache_line
    tile_bytes = minimum(tile, sizes.inner_kept) * sizes.reduced * _GENERIC_ELEMENT_BYTES
    chunked = tile_bytes > target.soc.memories["UB"] - _GENERIC_RESERVED_BYTES
    if sizes.has_kept_axis or target.arch.facts.register_vector:
        split = every(2 * sizes.tiles(tile) <= cores, chunked)
    else:
        split = row >= LANES * cores  # a whole tensor goes to every core once each has a repeat of it
    unsplit = negate(split)
    short = row <= _SHORT_ROW_ELEMENTS
    found = {
        "rows": Rule(unsplit),
        "single_row": Rule(unsplit),
        "columns": Rule(negate(chunked)),
        "streamed_row": Rule(every(unsplit, negate(short))),
        "split_row": Rule(every(split, negate(short))),
        "streamed_rows": Rule(unsplit, tile=where(short, UNLIMITED, 1)),
        "split_rows": Rule(split, tile=tile),
        "streamed_columns": Rule(unsplit, tile=tile),
        "split_columns": Rule(split, tile=tile),
    }
    if sizes.reduced_as == "int64":  # it has no calls that span rows
        found["row_by_row"] = Rule(unsplit)
    return found


def _norm(sizes: Sizes, target: Target) -> Rules:
    """Single buffers. Short rows go many to a tile, and longer ones singly."""
    pitch = align_up(sizes.inner_reduced, sizes.block_elements)
    rows = (target.soc.memories["UB"] - _NORM_RESERVED_BYTES) // (_NORM_ELEMENT_BYTES * pitch + _NORM_ROW_BYTES)
    return {
        "rows": Rule(pitch <= _NORM_SHORT_ROW_ELEMENTS, tile=rows),
        "single_row": Rule(row_calls=calls.rms_norm(sizes.inner_reduced, sizes.input_dtype)),
        "long_row": Rule(row_calls=calls.halving_sum(sizes.inner_reduced)),
        "streamed_row": Rule(buffers=2),
        "streamed_rows": Rule(tile=1),
    }


def _add_norm(sizes: Sizes, target: Target) -> Rules:
    """As a norm, with fewer rows to a tile."""
    pitch = align_up(sizes.inner_reduced, sizes.block_elements)
    element_bytes = _ADD_NORM_WIDE_ELEMENT_BYTES if sizes.input_bytes == _WIDE_BYTES else _ADD_NORM_HALF_ELEMENT_BYTES
    rows = target.soc.memories["UB"] // (element_bytes * pitch + _NORM_ROW_BYTES)
    return {
        "rows": Rule(pitch <= _NORM_SHORT_ROW_ELEMENTS, tile=rows),
        "single_row": Rule(row_calls=calls.add_rms_norm(sizes.inner_reduced, sizes.input_dtype)),
        "streamed_row": Rule(),
        "streamed_rows": Rule(tile=1),
    }


def _norm_on_registers(sizes: Sizes, target: Target) -> Rules:
    """Double buffers and as many rows as fit. A row is never split over cores."""
    return {
        "rows": Rule(buffers=2),
        "single_row": Rule(buffers=2),
        "streamed_row": Rule(buffers=2),
        "streamed_rows": Rule(buffers=2, tile=where(sizes.inner_reduced > _SHORT_ROW_ELEMENTS, 1, UNLIMITED)),
    }


def _norm_grad(sizes: Sizes, target: Target) -> Rules:
    """Short rows go as many to a tile as fit, with double buffers.

    Longer ones go singly. Their second buffer is never filled early, since the scalar unit waits for each row's sum.
    """
    pitch = align_up(sizes.inner_reduced, sizes.block_elements)
    room = target.soc.memories["UB"] - _NORM_RESERVED_BYTES - _GRAD_SHORT_COLUMN_BYTES * pitch
    rows = room // (_GRAD_SHORT_ELEMENT_BYTES * pitch + _GRAD_SHORT_ROW_BYTES)
    chunked = Rule(tile=1, chunk=_GRAD_CHUNK_ELEMENTS)
    return {
        "rows": Rule(pitch <= _GRAD_SHORT_ROW_ELEMENTS, buffers=2, tile=rows, row_calls=calls.norm_grad(pitch)),
        "single_row": Rule(pitch <= _GRAD_WHOLE_ROW_ELEMENTS),
        "streamed_row": chunked,
        "streamed_rows": chunked,
    }


def _norm_quant(sizes: Sizes, target: Target) -> Rules:
    """Single buffers, and at most 16 rows to a tile. They are copied together, and reduced and scaled one by one."""
    pitch = align_up(sizes.inner_reduced, BLOCK_BYTES)
    rows = (target.soc.memories["UB"] - _NORM_QUANT_COLUMN_BYTES * pitch) // (_NORM_QUANT_ELEMENT_BYTES * pitch)
    chunked = Rule(tile=1, chunk=_NORM_QUANT_CHUNK_ELEMENTS)
    whole_rows = Rule(row_calls=calls.norm_quant(sizes.inner_reduced))
    return {
        "row_by_row": replace(whole_rows, applies=rows > 1, tile=minimum(rows, _NORM_QUANT_MOST_ROWS)),
        "single_row": whole_rows,
        "long_row": whole_rows,
        "streamed_row": chunked,
        "streamed_rows": chunked,
    }


def _swiglu_quant(sizes: Sizes, target: Target) -> Rules:
    """16-bit rows are copied together. Rows of int32 go singly, with two buffers if they are short and aligned."""
    row = sizes.inner_reduced
    is_int32 = sizes.input_bytes == _WIDE_BYTES
    capacity = target.soc.memories["UB"] // (_SWIGLU_INT32_ELEMENT_BYTES if is_int32 else _SWIGLU_HALF_ELEMENT_BYTES)
    rows = 1 if is_int32 else capacity // align_up(row, BLOCK_BYTES)
    is_small = every(row < _SWIGLU_SHORT_ROW_ELEMENTS, sizes.kept < _SWIGLU_FEW_ROWS)
    cores = where(is_small, _SWIGLU_FEW_CORES, UNLIMITED)
    overlaps = every(is_int32, row <= _SWIGLU_SHORT_ROW_ELEMENTS, eq(row % sizes.block_elements, 0))
    chunked = Rule(tile=1, chunk=capacity)
    buffers = where(overlaps, 2, 1)
    return {
        # Ours makes every call once a row and the vendor's most once a tile, which outweighs its slower ReduceMax.
        "row_by_row": Rule(rows > 1, tile=rows, cores=cores),
        "single_row": Rule(row <= capacity, buffers, cores=cores, row_calls=calls.swiglu_quant(row)),
        "streamed_row": chunked,
        "streamed_rows": chunked,
    }


def _swiglu_quant_on_registers(sizes: Sizes, target: Target) -> Rules:
    """Double buffers and as many rows as fit. A core is launched only for each tile, so few rows use few cores."""
    pitch = align_up(sizes.inner_reduced, sizes.block_elements)
    room = target.soc.memories["UB"] - _SWIGLU_RESERVED_BYTES - _SWIGLU_COLUMN_BYTES * pitch
    element_bytes = _SWIGLU_INPUT_COPIES * sizes.input_bytes + _SWIGLU_OTHER_ELEMENT_BYTES
    rows = maximum(room // (element_bytes * pitch + _SWIGLU_ROW_BYTES), 1)
    row_calls = calls.swiglu_quant_on_registers(sizes.inner_reduced)
    whole_rows = Rule(buffers=2, tile=rows, cores=ceil_div(sizes.kept, rows), row_calls=row_calls)
    return {**_fused_on_registers(sizes, target), "rows": whole_rows}


def _loss(sizes: Sizes, target: Target) -> Rules:
    """Row after row, with double buffers. The vendor takes only a matrix, so other layouts get the generic rule."""
    if not sizes.along_rows:
        return _generic(sizes, target)
    one_row = Rule(buffers=2, tile=1)
    return {"single_row": one_row, "streamed_row": one_row, "streamed_rows": one_row}


def _quant(sizes: Sizes, target: Target) -> Rules:
    """Long rows of whole blocks of float32 are computed together, and others one by one.

    The source launches a core only for a whole tile of such rows. The releases that were timed use every core.
    """
    row = sizes.inner_reduced
    capacity = target.soc.memories["UB"] // _QUANT_ELEMENT_BYTES
    together = every(eq(row % (BLOCK_BYTES // _WIDE_BYTES), 0), row >= _QUANT_LONG_ROW_ELEMENTS)
    rows = maximum(minimum(capacity, MAX_REPEATS * LANES) // row, 1)
    return {
        "rows": Rule(together, buffers=2, tile=rows),
        "single_row": Rule(not sizes.has_kept_axis, buffers=2),
        "row_by_row": Rule(buffers=2, tile=minimum(capacity // row, MAX_REPEATS)),
        "streamed_row": Rule(buffers=2),
        "streamed_rows": Rule(buffers=2),
    }


def _quant_on_registers(sizes: Sizes, target: Target) -> Rules:
    """As a norm, but a row that does not fit twice has one buffer."""
    row_bytes = _QUANT_ELEMENT_BYTES * align_up(sizes.inner_reduced, _QUANT_ROW_UNIT_ELEMENTS)
    rows = (target.soc.memories["UB"] - _QUANT_RESERVED_BYTES) // (2 * row_bytes)
    row_calls = calls.quant_on_registers(sizes.inner_reduced)
    whole_rows = Rule(buffers=where(rows > 0, 2, 1), tile=minimum(rows, MAX_REPEATS), row_calls=row_calls)
    return {**_norm_on_registers(sizes, target), "rows": whole_rows, "single_row": whole_rows}


def _softmax(sizes: Sizes, target: Target) -> Rules:
    """Single buffers. Short rows that are not whole blocks are padded and transposed in UB.

    An outer axis stays in UB only if it fits with all the axes inside it; the cores take strips of those.
    """
    length = sizes.inner_reduced
    unit = sizes.block_elements
    capacity = target.soc.memories["UB"] // _SOFTMAX_ELEMENT_BYTES
    if sizes.along_rows:
        short = align_up(length, unit) <= capacity // _SOFTMAX_TRANSPOSED_ROWS
        return {
            "padded": Rule(every(length % unit > 0, short)),
            "rows": Rule(),
            "single_row": Rule(),
            "streamed_row": Rule(),
            "streamed_rows": Rule(),
        }
    cores_a_slab = maximum(target.soc.available_vector_cores // sizes.outer_kept, 1)
    strip = align_up(ceil_div(sizes.inner_kept, cores_a_slab), unit)
    slab = length * align_up(sizes.inner_kept, unit)
    narrow_strip = maximum(capacity // (_SOFTMAX_STRIPS_IN_UB * length), LANES)
    return {
        # The vendor puts several small slabs in a tile, which hides their latency as a second buffer does.
        "columns": Rule(slab <= capacity, buffers=where(2 * slab <= capacity, 2, 1), tile=strip),
        # Its passes go through the workspace, and take as long an element as narrow strips do here.
        "streamed_columns": Rule(tile=minimum(strip, narrow_strip)),
    }


def _softmax_on_registers(sizes: Sizes, target: Target) -> Rules:
    """As a norm, but many short rows are transposed. An outer axis stays in UB if strips of one register fit."""
    cores = target.soc.available_vector_cores
    length = sizes.inner_reduced

    def strip(unit: int, column_bytes: Num) -> Num:
        """Whole units of columns: as many as fit, but no more than spreads them over every core."""
        return unit * minimum(ceil_div(sizes.tiles(unit), cores), target.soc.memories["UB"] // (unit * column_bytes))

    # The bytes of UB that softmax_v2 reckons for one column, whole and in chunks.
    whole_column = (2 * sizes.input_bytes + 3 * _WIDE_BYTES) * length + 2 * _WIDE_BYTES
    chunk_column = 2 * _SOFTMAX_CHUNK_ROWS * (sizes.input_bytes + _WIDE_BYTES) + BLOCK_BYTES
    whole_strip = strip(REPEAT // sizes.input_bytes, whole_column)
    chunk_strip = strip(sizes.block_elements, chunk_column)
    many_short_rows = every(length <= _SOFTMAX_SHORT_ROW_ELEMENTS, sizes.kept > _SOFTMAX_SHORT_ROWS_A_CORE * cores)
    return {
        **_norm_on_registers(sizes, target),
        "packed": Rule(many_short_rows, buffers=2),
        "columns": Rule(whole_strip > 0, buffers=2, tile=whole_strip),
        "streamed_columns": Rule(buffers=2, tile=chunk_strip, chunk=_SOFTMAX_CHUNK_ROWS),
    }


def _norm_quant_on_registers(sizes: Sizes, target: Target) -> Rules:
    whole_rows = Rule(buffers=2, row_calls=calls.quant_on_registers(sizes.inner_reduced))
    return {**_fused_on_registers(sizes, target), "rows": whole_rows}


def _fused_on_registers(sizes: Sizes, target: Target) -> Rules:
    """As a norm. If the last axis is not the reduced one, the generic rule holds."""
    return _norm_on_registers(sizes, target) if sizes.along_rows else _generic(sizes, target)


_ON_UB = {
    Family.GENERIC: _generic,
    Family.LOSS: _loss,
    Family.NORM: _norm,
    Family.ADD_NORM: _add_norm,
    Family.NORM_GRAD: _norm_grad,
    Family.NORM_QUANT: _norm_quant,
    Family.QUANT: _quant,
    Family.SOFTMAX: _softmax,
    Family.SWIGLU_QUANT: _swiglu_quant,
}
_ON_REGISTERS = {
    Family.GENERIC: _generic,
    Family.NORM: _norm_on_registers,
    Family.ADD_NORM: _norm_on_registers,
    Family.LOSS: _fused_on_registers,
    Family.NORM_GRAD: _fused_on_registers,
    Family.NORM_QUANT: _norm_quant_on_registers,
    Family.SWIGLU_QUANT: _swiglu_quant_on_registers,
    Family.QUANT: _quant_on_registers,
    Family.SOFTMAX: _softmax_on_registers,
}
