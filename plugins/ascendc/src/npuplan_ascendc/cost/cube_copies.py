"""A cube core's copies between GM and its own memories, priced by the requests that their rows make on the bus.

A request moves one aligned power of two of bytes, from a block up to a cache line, and a short one takes nearly as
long as a whole line. So a row of 448 bytes makes three requests, and takes about three times as long as one of 512.
The vendor publishes the effect and not its cause: CATLASS's GetBandwidth falls with each halving of the
alignment (hicann/catlass, select_kernel_b16.h). We inferred the rule from products timed under several tile widths.
"""

from __future__ import annotations

from npuplan import Target, dtypes
from npuplan.expr import Num, eq, every, maximum, minimum, total, where
from npuplan.pricing import Price, Pricing, Transfer
from npuplan.program import View
from npuplan_ascendc.cost.records import BLOCK_BYTES

_LONGEST_MERGED_ROW = 384  # bytes: the longest unaligned row that MatMulV3 copies as it is (hicann/ops-nn)


def _request_sizes(target: Target) -> list[int]:
    """Bytes, of the requests that are longer than a block, from the shortest."""
    doublings = (target.arch.facts.cache_line // BLOCK_BYTES).bit_length()
    return [BLOCK_BYTES << doubling for doubling in range(1, doublings)]


def split_requests(target: Target, row_bytes: Num, pitch_bytes: Num) -> Num:
    """The mean requests of one row, beyond those of the same row if it were whole cache lines or part of one.

    Tiles lie side by side, so rows start on any multiple of what divides both their length and their pitch.
    """

    def starts_on(size: int) -> Num:
        return every(eq(row_bytes % size, 0), eq(pitch_bytes % size, 0))

    # Each aligned piece that lies wholly within the row joins its two halves into one request.
    alignment: Num = BLOCK_BYTES
    joined = []
    for size in _request_sizes(target):
        alignment = where(starts_on(size), size, alignment)
        joined.append(maximum(row_bytes - size + alignment, 0) / size)
    blocks = row_bytes / BLOCK_BYTES + where(starts_on(BLOCK_BYTES), 0, 1)
    return maximum(blocks - total(joined) - _whole_requests(target, row_bytes), 0)


def _whole_requests(target: Target, row_bytes: Num) -> Num:
    return maximum(row_bytes / target.arch.facts.cache_line, 1)


def _is_one_run(row_bytes: Num, pitch_bytes: Num) -> Num:
    """Short rows of whole blocks that lie end to end share their requests."""
    return every(eq(row_bytes, pitch_bytes), eq(row_bytes % BLOCK_BYTES, 0), row_bytes <= _LONGEST_MERGED_ROW)


def rows_to_l1(pricing: Pricing, tensor: View, rows: Num, columns: Num, pitch: Num, calls: Num) -> Price:
    """Runs of a tensor in GM, which `calls` instructions copy to L1."""
    target = pricing.target
    chip = target.params.chip
    width = dtypes.size(tensor.dtype)
    rows = pricing.mean(rows)
    row_bytes = pricing.mean(columns) * width
    size = rows * row_bytes
    longest, step = pricing.most(columns) * width, pricing.most(pitch) * width
    split = split_requests(target, longest, step) * chip.get("l1_split_factor", 1)
    by_row = _whole_requests(target, row_bytes) + split
    requests = where(_is_one_run(longest, step), size / target.arch.facts.cache_line, rows * by_row)
    busy = maximum(size / chip["l1_load_bytes_per_cycle"], requests * chip["l1_row_cycles"])
    busy += calls * chip["l1_copy_cycles"] + pricing.overheads.get("copy_cycles", 0)
    unfilled = requests * target.arch.facts.cache_line - size
    moved = Transfer(tensor.buffer, write=False, bytes=size, waste=unfilled * chip["short_row_share"], rows=rows)
    return Price(busy, chip["load_latency_cycles"], chip["issue_cycles"], (moved,))


def store_cycles(pricing: Pricing, dtype: str, rows: Num, columns: Num, pitch: Num) -> Num:
    """For Fixpipe to store rows in GM. `rows` is a mean."""
    target = pricing.target
    chip = target.params.chip
    line = target.arch.facts.cache_line
    width = dtypes.size(dtype)
    longest, step = pricing.most(columns) * width, pricing.most(pitch) * width
    size = rows * pricing.mean(columns) * width
    requested = where(step > longest, maximum(size, rows * line), size)
    # Unaligned rows write their lines in pieces. Measured times follow the bytes, however many the pieces are.
    split_lines = size / line * minimum(split_requests(target, longest, step), 1)
    splitting = split_lines * chip.get("fixpipe_split_cycles", 0)
    cycles: Num = requested / chip["fixpipe_store_bytes_per_cycle"] + splitting
    return cycles
