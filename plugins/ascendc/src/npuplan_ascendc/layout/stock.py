"""Which schedule the vendor's stock kernel follows, and with what tiling.

These rules are inferred from the vendor's public tiling code and from measurements; docs/layout.md lists them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, align_up, ceil_div, eq, maximum, minimum, negate, var, where
from npuplan.target import Target
from npuplan_ascendc.layout.shapes import Key
from npuplan_ascendc.transfer import block

_ANY = 2**40
_THREADED_BYTES = 4_000_000  # a register-based chip gives smaller transposes to SIMT threads
_LONG_RUN = 32  # elements: from here on it copies runs as they are
_GATHER_SIDE, _GATHER_BYTES = 184, 32768  # its Gather needs tiles this large, which only bytes reach
_TILE_ROWS, _ROW_BYTES = 128, 480  # the tile of the other chips


class Rule(NamedTuple):
    """The vendor follows a schedule where `guard` holds. Each schedule reads the choices that it has."""

    guard: Num = 0
    cores: Num = _ANY
    buffers: Num = 1
    rows: Num = _ANY
    cols: Num = _ANY
    tile: Num = _ANY


def rules(key: Key, target: Target) -> dict[str, Rule]:
    """By schedule. The first that holds, in the schedules' order, is the vendor's."""
    if key.kind != "transpose":
        return {"runs": Rule(1, ceil_div(var("elements") * dtypes.size(key.dtype), 4096), 2)}
    return (_register_based if target.arch.facts["register_vector"] else _memory_based)(key, target)


def _register_based(key: Key, target: Target) -> dict[str, Rule]:
    size, cores, matrix = dtypes.size(key.dtype), target.soc.vector_cores, key.matrix
    gathers: Num = 0
    if size == 1 and not key.wide:
        tiles = matrix.batches * ceil_div(matrix.rows, _GATHER_SIDE) * ceil_div(matrix.cols, _GATHER_SIDE)
        area = minimum(matrix.rows, _GATHER_SIDE) * minimum(matrix.cols, _GATHER_SIDE)
        gathers = (area >= _GATHER_BYTES) & (2 * tiles >= cores)
    small = (var("elements") * size < _THREADED_BYTES) & negate(gathers) if target.arch.facts["simt"] else 0
    large = negate(small) & negate(gathers)
    # A square that fills UB, lowered as far as the number of rounds allows.
    room = target.soc.memories["UB"] // size
    cols = minimum(matrix.cols, maximum(math.isqrt(room) // key.width, 1))
    across = matrix.batches * ceil_div(matrix.cols, cols)
    down = ceil_div(matrix.rows, maximum(room // (cols * key.width), 1))
    down = where(across * down > cores, ((across * down // cores + 1) * cores - 1) // across, down)
    return {
        "threads": Rule(small),
        "gather": Rule(gathers, buffers=2, rows=_GATHER_SIDE, cols=_GATHER_SIDE),
        "scattered_runs": Rule(large & (key.width >= _LONG_RUN), buffers=2),
        "nddma": Rule(large & (key.width < _LONG_RUN), rows=ceil_div(matrix.rows, down), cols=cols),
    }


def _memory_based(key: Key, target: Target) -> dict[str, Rule]:
    size, unit, cores, matrix = dtypes.size(key.dtype), block(key.dtype), target.soc.vector_cores, key.matrix
    if key.wide:
        return _kept_last_axis(key, target)
    rows, cols, batches = matrix.rows, matrix.cols, matrix.batches
    aligned = eq(rows % unit, 0) & eq(cols % unit, 0) & (size != 1)
    thin = (minimum(rows, cols) * size < 128) & negate(aligned)
    # Cores take matrices if there are enough, else strips of one side: of the rows, if each then gets 64.
    share = maximum(cores // batches, 1)
    by_rows = (rows >= 64 * cores) | ((cols < 64 * cores) & (rows >= cols))
    height, length = ceil_div(rows, where(by_rows, share, 1)), ceil_div(cols, where(by_rows, 1, share))
    height, length = minimum(height, _TILE_ROWS), minimum(length, _ROW_BYTES // size)
    strips = ceil_div(where(by_rows, rows, cols), align_up(where(by_rows, height, length), max(unit, 16)))
    tiled = Rule(cores=where(batches < cores, batches * strips, cores), rows=height, cols=length)
    packed = Rule(
        rows=where(rows > cols, minimum(ceil_div(rows, share), maximum(8192 // cols, 1)), rows),
        cols=where(rows > cols, cols, ceil_div(cols, share)),
    )
    return {
        "gather": tiled._replace(guard=1) if size == 8 else packed._replace(guard=thin),
        "blocks": tiled._replace(guard=aligned),
        "blocks_by_row": tiled._replace(guard=negate(aligned)),
    }


def _kept_last_axis(key: Key, target: Target) -> dict[str, Rule]:
    run, matrix = key.width * dtypes.size(key.dtype), key.matrix
    aligned = eq(key.width % block(key.dtype), 0)
    strided = aligned & (run >= 128)
    # One strided copy takes all of the innermost axis of the output or of the source: the longer, if it fits UB.
    by_output, by_source = matrix.row_axes[0].extent, matrix.col_axes[0].extent
    fits = [extent * run <= target.soc.memories["UB"] for extent in (by_output, by_source)]
    scatters = strided & fits[1] & ((by_source >= by_output) | negate(fits[0]))
    singly = negate(aligned) & (run > 256)
    side = maximum(math.isqrt(target.soc.memories["UB"] // 16) // run, 1)
    return {
        "scattered_runs": Rule(scatters),
        "runs": Rule((strided & negate(scatters)) | singly, tile=where(singly, key.width, _ANY)),
        "gather": Rule(negate(strided) & negate(singly), rows=side, cols=side),
        "turned_runs": Rule(negate(strided) & negate(singly), rows=side, cols=side),
    }
