"""A task takes all the keys of its rows ("full", "causal", "decode"), or tasks share them and merge ("split_keys").

A step has four stages: scores (cube), weights (vector), their product with the values (cube), and the running sum
(vector). Each core starts a step's first stage before it ends the two steps before, so neither waits for the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, ceil_div, maximum, minimum, negate, total
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.attention import cube_side, tiling
from npuplan_ascendc.paradigms.attention.shape_class import ShapeClass
from npuplan_ascendc.paradigms.attention.tensors import Tensors
from npuplan_ascendc.paradigms.attention.vector_side import SplitVectorSide, VectorSide
from npuplan_ascendc.paradigms.attention.work import Work
from npuplan_ascendc.stock import attention as stock
from npuplan_ascendc.tiles.copies import copy_out
from npuplan_ascendc.tiles.cube import require_cube

MAX_DEPTH = 1024  # elements of a head: a band of 8 rows of sums then fills its buffer in UB
MAX_KEYS = 2**22  # with a causal mask: float32 holds each key's number and a half
_ZEROS = 8192  # elements that an empty problem writes at a time; our choice, long enough for a copy's full rate


def require_chip(target: Target, dtype: str) -> None:
    if not target.arch.facts.split_cores:
        raise UnsupportedError(
            f"the attention schedules overlap separate cube and vector cores, which {target.arch.npu_arch} does not "
            "have; plan BatchMatMul, Softmax and BatchMatMul instead"
        )
    if dtypes.size(dtype) != 2:
        raise UnsupportedError(f"attention is scheduled for float16 and bfloat16, not {dtype}")
    require_cube(target, dtype, "float32")


def require_sizes(tensors: Tensors) -> None:
    k = tensors.k
    deepest = maximum(tensors.depth, tensors.value_depth, tensors.rope_depth)
    k.require(deepest <= MAX_DEPTH, f"heads of depth {MAX_DEPTH} or less")
    if tensors.shape_class.causal:
        longest = maximum(tensors.key_room, tensors.query_room)
        k.require(longest <= MAX_KEYS, f"at most {MAX_KEYS:,} keys and queries under a causal mask")


def write_zeros(k: Builder, outputs: list[View]) -> None:
    """All of a vector kernel whose outputs have one dtype."""
    axes = [tiles.Axis("tile", output.buffer.elements, _ZEROS) for output in outputs]
    pieces = maximum(total(axis.pieces for axis in axes), 1)
    k.block_dim = minimum(pieces, k.target.soc.available_vector_cores)
    stream = tiles.OutStream(k, "zero", outputs[0].dtype, _ZEROS)
    with stream.producing() as zeros:
        k.Duplicate(zeros, 0, _ZEROS)
    with stream.consuming() as zeros:
        for output, axis in zip(outputs, axes, strict=True):
            with tiles.dense(k, [axis]) as (piece,):
                copy_out(k, output[piece.start], zeros, piece.count)


def _begin(name: str, shape_class: ShapeClass, target: Target, split: bool) -> Work:
    """A kernel with its tensors, its knobs and its cube side."""
    k = Builder(name, target, "mix")
    tensors = Tensors(k, shape_class)
    chosen = tiling.choose(k, tensors, split)
    require_sizes(tensors)
    # A head's keys and values are read again by each wave of its tasks.
    tasks_per_head = chosen.tiles_per_head * chosen.splits
    wave_bytes = (ceil_div(k.block_dim, tasks_per_head) + 1) * tensors.task_keys * tensors.key_bytes
    rereads = maximum(tasks_per_head / k.block_dim - 1, 0) * tensors.used_share
    for tensor in tensors.of_keys:
        k.sweeps(tensor.view, 1 + rereads, wave_bytes)
    work = Work(k, tensors, chosen, split)
    with k.section("cube"):
        cube_side.write(work)
    return work


def _finish(work: Work, is_stock: Num) -> Kernel:
    kernel = tiles.finish(work.k, stock=is_stock)
    return replace(kernel, round_trips=work.round_trips(), stock_work=stock.work(work.as_stock(), work.k.target))


def _all_keys(shape_class: ShapeClass, target: Target) -> Kernel:
    name = "causal" if shape_class.causal else "full"
    work = _begin("decode" if shape_class.one_query else name, shape_class, target, split=False)
    vector_side = VectorSide(work)
    with work.k.section("vector"):
        vector_side.write()
    return _finish(work, is_stock=negate(stock.splits_keys(work.tensors.as_stock(), target)))


def _split_keys(shape_class: ShapeClass, target: Target) -> Kernel:
    work = _begin("split_keys", shape_class, target, split=True)
    k = work.k
    vector_side = SplitVectorSide(work)
    with k.section("vector"):
        vector_side.write()
    k.SyncAll()
    with k.section("vector"), k.stage("MergeParts"):
        vector_side.merge()
    return _finish(work, is_stock=stock.splits_keys(work.tensors.as_stock(), target))


def _empty(shape_class: ShapeClass, target: Target) -> Kernel:
    """With no keys the output is zeros."""
    k = Builder("empty", target)
    output = Tensors(k, shape_class).output.view
    if shape_class.empty == "keys":
        write_zeros(k, [output])
    return tiles.finish(k)


def kernels(shape_class: ShapeClass, target: Target) -> Iterator[Kernel]:
    require_chip(target, shape_class.dtype)
    if shape_class.empty:
        yield _empty(shape_class, target)
        return
    yield _all_keys(shape_class, target)
    if not shape_class.packed:
        yield _split_keys(shape_class, target)
