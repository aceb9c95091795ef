"""Which schedule and tiling the vendor's stock kernels use. docs/reductions.md gives the source of each rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, negate
from npuplan.target import Target
from npuplan_ascendc.reduction.formula import Formula
from npuplan_ascendc.reduction.tile import LANES, MAX_PITCH
from npuplan_ascendc.reduction.windows import pieces

MOST = 2**16  # stands for as many as there are, or as fit


class Rule(NamedTuple):
    """`tile` and `chunk` are a tile's extents along the kept and the reduced axis. The first legal rule is taken."""

    applies: Num
    buffers: Num = 1
    tile: Num = MOST
    chunk: Num = MOST
    cores: Num = MOST


def rules(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """By schedule. The family is told from the formula, so an expression is priced as its nearest operator."""
    if not formula.reductions:
        return {"pointwise": Rule(1, 2, cores=ceil_div(formula.elements(formula.kept), 1024))}
    if not any(map(formula.streams, formula.results)):
        return _plain(formula, target)
    if target.arch.facts["register_vector"]:
        return _on_registers(formula, target)
    kinds = {step.kind for step in formula.steps}
    if not formula.across or "exp" in kinds:
        return _softmax(formula, target)
    if any(output.dtype == "int8" for output in formula.outputs):
        return _quant(formula, target)
    return _norm(formula, target)


def _width(formula: Formula) -> int:
    return dtypes.size(formula.steps[formula.tensors[0]].dtype)


def _plain(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """Sums, means and extremes: single buffers, and the reduced axis split when half the cores would idle."""
    cores, row = target.soc.vector_cores, formula.extent(formula.r)
    line = target.arch.facts["cache_line"] // _width(formula)
    tile = maximum(line // row, 1) if formula.across else line
    in_ub = minimum(tile, formula.extent(formula.a)) * formula.elements(formula.reduced) * 8
    chunked = in_ub > target.soc.memories["UB"] - 16384
    split = every(2 * pieces(formula, formula.a, tile) <= cores, chunked)
    if not target.arch.facts["register_vector"] and not formula.sizes[formula.a]:
        split = row >= LANES * cores  # a whole tensor goes to every core once each has a repeat of it
    alone, short = negate(split), row <= 2048
    return {
        "rows": Rule(alone),
        "single_row": Rule(alone),
        "columns": Rule(negate(chunked)),
        "streamed_row": Rule(every(alone, negate(short))),
        "split_row": Rule(every(split, negate(short))),
        "streamed_rows": Rule(alone),
        "split_rows": Rule(split, tile=tile),
        "streamed_columns": Rule(alone, tile=tile),
        "split_columns": Rule(split, tile=tile),
    }


def _on_registers(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """Double buffers and as many rows as fit; a row never spans cores."""
    row, cores = formula.extent(formula.r), target.soc.vector_cores
    softmax = any(step.kind == "exp" for step in formula.steps)
    return {
        "packed": Rule(every(row <= 16, softmax, formula.elements(formula.kept) > 160 * cores), 2),
        "rows": Rule(1, 2),
        "single_row": Rule(1, 2),
        "streamed_row": Rule(1, 2),
        "streamed_rows": Rule(1, 2),
        "columns": Rule(LANES * row * (4 * _width(formula) + 4) <= target.soc.memories["UB"], 2),
        "streamed_columns": Rule(
            1, 2, minimum(align_up(ceil_div(formula.elements(formula.kept), cores), 16), 256), 128
        ),
    }


def _softmax(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """Single buffers. Short ragged rows are transposed, and an outer axis is walked 64 columns at a time."""
    row, room = formula.extent(formula.r), target.soc.memories["UB"] // 20
    return {
        "packed": Rule(every(row < 128, row * _width(formula) % 32 > 0)),
        "rows": Rule(1),
        "single_row": Rule(1),
        "streamed_row": Rule(1),
        "streamed_rows": Rule(1),
        "columns": Rule(row * LANES <= room, tile=room // row),
        "streamed_columns": Rule(1, tile=LANES),
    }


def _quant(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """Rows of whole blocks of float32 are computed together, and others one by one."""
    row, room = formula.extent(formula.r), target.soc.memories["UB"] // 11
    return {
        "rows": Rule(every(eq(row % 8, 0), row >= 128), 2, minimum(room, MAX_PITCH) // row),
        "single_row": Rule(not formula.sizes[formula.a], 2),
        "row_by_row": Rule(1, 2, minimum(room // row, 255)),
        "streamed_row": Rule(1, 2),
        "streamed_rows": Rule(1, 2),
    }


def _norm(formula: Formula, target: Target) -> Mapping[str, Rule]:
    """Rows of up to 2,000 elements go many to a tile, and longer ones singly.

    The vendor's queues are single, but it frees them early and takes them late, which overlaps as two buffers do.
    """
    pitch = align_up(formula.extent(formula.r), 32 // _width(formula))
    many = (target.soc.memories["UB"] - 1024) // (16 * pitch + 260)
    return {
        "rows": Rule(pitch <= 2000, 2, many),
        "single_row": Rule(1, 1 + (pitch * _width(formula) <= 16384)),
        "row_by_row": Rule(1, 1, 1),
        "streamed_row": Rule(1, 2),
        "streamed_rows": Rule(1),
    }
