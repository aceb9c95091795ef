"""Attention's tensors in GM. The rows of a key head are its query heads' queries, one head after another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import dtypes
from npuplan.attention import PACKED
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, maximum, minimum, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.paradigms.attention import l1_room
from npuplan_ascendc.paradigms.attention.lengths import Lengths
from npuplan_ascendc.paradigms.attention.shape_class import Input, ShapeClass
from npuplan_ascendc.stock import attention as stock
from npuplan_ascendc.tiles import Piece, Strided
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES

MAX_BLOCK_M = VECTOR_CORES * LANES  # rows: a vector core's half of them has its statistics in one repeat


class Sequence(NamedTuple):
    """One of the batch, with its tokens."""

    number: Num
    queries: Piece
    keys: Piece


class Cohort(NamedTuple):
    """Sequences that are priced alike."""

    batch: Num
    queries: Num  # their mean
    busy_queries: Num  # their mean, with each sequence counted once for each of its queries
    keys: Num  # counted likewise


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one key head."""

    sequence: Sequence
    head: Num
    first: Num
    count: Num

    def part(self, piece: Piece) -> Rows:
        return replace(self, first=self.first + piece.start, count=piece.count)


@dataclass(frozen=True)
class Heads:
    """One tensor, with the elements between its batches (or pages), key heads, runs of rows, and rows within a run."""

    view: View
    depth: Num
    batch_pitch: Num
    head_pitch: Num
    run_pitch: Num
    row_pitch: Num
    stacked: bool = False  # the one query of each head of a group is a row of a single run

    def at(self, batch: Num, head: Num, rows: Piece, run: Num = 0) -> Strided:
        head_start = batch * self.batch_pitch + head * self.head_pitch
        start = self.view[head_start + run * self.run_pitch + rows.start * self.row_pitch]
        return Strided(start, self.depth, rows.count, self.row_pitch)

    def columns(self, piece: Piece) -> Heads:
        return replace(self, view=self.view[piece.start], depth=piece.count)


class Tensors:
    """`queries` and `keys` are the lengths that the plan is for, the mean and the longest; a `room` bounds any."""

    def __init__(self, k: Builder, shape_class: ShapeClass) -> None:
        self.k = k
        self.shape_class = shape_class
        self._read_sizes()
        self._heads: dict[str, Heads] = {}
        self._indices: dict[str, View] = {}
        for each in shape_class.inputs:
            self._declare_input(each)
        self.query, self.key = self._heads["query"], self._heads["key"]
        self.value, self.mask = self._heads.get("value"), self._heads.get("mask")
        self.of_keys = [self._heads[role] for role in ("key", "value", "key_rope") if role in self._heads]
        self.key_bytes = sum(tensor.depth for tensor in self.of_keys) * dtypes.size(shape_class.dtype)  # of one token
        self.factors = [(self.query, self.key)]  # the scores are the sum of their products
        if shape_class.has("key_rope"):
            self.factors.append((self._heads["query_rope"], self._heads["key_rope"]))
        self.output = self._declare_output()

    def _declare_output(self) -> Heads:
        return self._like_queries(self.shape_class.output_name, "output", self.value_depth)

    def _read_sizes(self) -> None:
        k, shape_class = self.k, self.shape_class
        self.batch, self.heads, self.group = map(k.size, ("batch", "key_heads", "group"))
        self.queries: Num = 1 if shape_class.one_query else k.size("queries")
        self.keys = k.size("keys")
        self.depth, self.value_depth = map(k.size, ("depth", "value_depth"))
        self.rope_depth: Num = k.size("rope_depth") if shape_class.has("key_rope") else 0
        self.scale = k.size("scale", real=True)
        self.query_room = k.size("query_room") if shape_class.packed else self.queries
        self.busy_queries = k.size("busy_queries") if shape_class.packed else self.queries
        self.key_room = k.size("key_room") if shape_class.has_spare_keys else self.keys
        self.mean_keys = k.size("mean_keys") if shape_class.ragged else self.keys
        self.cohorts = [Cohort(self.batch, self.queries, self.queries, self.mean_keys)]  # the longest first
        if shape_class.packed:
            self.cohorts = [
                Cohort(*(k.size(f"{kind}_{name}") for name in Cohort._fields)) for kind in ("long", "short")
            ]
        long_queries = self.cohorts[0].queries
        self.rows = self.group * long_queries
        self.run_rows = self.group if shape_class.one_query else long_queries  # so many rows are evenly spaced in GM
        self.task_keys: Num = self.keys  # the most that a tile sees
        if shape_class.window:
            self.window = minimum(k.size("window"), self.key_room)
            self.task_keys = minimum(self.keys, self.window + minimum(long_queries, MAX_BLOCK_M) - 1)

    @property
    def score_depth(self) -> Num:
        """Of the queries or the keys in L1, with their rope part."""
        return sum(align_up(query.depth, SIDE) for query, _ in self.factors)

    @property
    def l1_elements(self) -> int:
        return self.k.target.soc.memories["L1"] // dtypes.size(self.shape_class.dtype)

    def tiles_of(self, cohort: Cohort, block_m: Num) -> Num:
        return cohort.batch * self.heads * ceil_div(self.group * cohort.queries, block_m)

    def _declare_input(self, given: Input) -> None:
        name, role, dtype = given
        depths = {"query": self.depth, "key": self.depth, "value": self.value_depth}
        if role in ("query", "query_rope"):
            self._heads[role] = self._like_queries(name, "input", depths.get(role, self.rope_depth))
        elif role in ("key", "value", "key_rope"):
            self._heads[role] = self._like_keys(name, depths.get(role, self.rope_depth))
        elif role == "mask":
            self._heads[role] = self._declare_mask(name, dtype)
        else:
            each = self._table_width if role == "block_table" else 1
            self._indices[role] = self.k.input(name, dtype, self.batch * each)

    @property
    def _table_width(self) -> Num:
        return self.key_room // maximum(self.k.size("page_size"), 1)

    @property
    def _key_extents(self) -> dict[str, Num]:
        if self.shape_class.has("block_table"):
            return {"B": self.k.size("pages"), "S": self.k.size("page_size")}
        return {"B": 1 if self.shape_class.key_layout == PACKED else self.batch, "S": self.key_room}

    @property
    def used_share(self) -> Num:
        """Of the tensor of keys."""
        return self.batch * self.mean_keys / math.prod(self._key_extents.values())

    def _like_queries(self, name: str, kind: str, depth: Num) -> Heads:
        shape_class = self.shape_class
        extents = {"B": 1 if shape_class.packed else self.batch, "S": self.query_room, "D": depth}
        heads = self._declare(name, kind, shape_class.layout, self.group, extents)
        return replace(heads, row_pitch=heads.run_pitch, stacked=True) if shape_class.one_query else heads

    def _like_keys(self, name: str, depth: Num) -> Heads:
        shape_class = self.shape_class
        extents = {**self._key_extents, "D": depth}
        is_cache = shape_class.has("block_table") or shape_class.one_query
        return self._declare(name, "input", shape_class.key_layout, 1, extents, is_persistent=is_cache)

    def _declare(
        self,
        name: str,
        kind: str,
        layout: str,
        group: Num,
        extents: dict[str, Num],
        dtype: str | None = None,
        is_persistent: bool = False,
    ) -> Heads:
        extents = {**extents, "N": self.heads * group}
        axes = layout.replace("T", "S")
        pitch = {axis: math.prod(extents[inner] for inner in axes[i + 1 :]) for i, axis in enumerate(axes)}
        elements = math.prod(extents.values())
        view = self.k.declare(name, kind, "GM", dtype or self.shape_class.dtype, elements, is_persistent=is_persistent)
        return Heads(view, extents["D"], pitch.get("B", 0), pitch["N"] * group, pitch["N"], pitch["S"])

    def _declare_mask(self, name: str, dtype: str) -> Heads:
        k = self.k
        batch, heads = k.size("mask_batch"), k.size("mask_heads")
        matrix = self.queries * self.key_room
        view = k.input(name, dtype, batch * heads * matrix).reinterpret("uint8")
        batch_pitch = where(batch > 1, heads * matrix, 0)
        head_pitch = where(heads > 1, matrix, 0)
        return Heads(view, self.key_room, batch_pitch, head_pitch * self.group, head_pitch, self.key_room)

    def sequence(self, number: Num) -> Sequence:
        shape_class = self.shape_class
        queries = Lengths(
            self.k,
            "query_lengths",
            self._indices.get("query_lengths"),
            shape_class.listed_queries,
            shape_class.packed,
            equal=self.queries,
            mean=self.queries,
            room=self.query_room,
        )
        keys = Lengths(
            self.k,
            "key_lengths",
            self._indices.get("key_lengths"),
            shape_class.listed_keys,
            shape_class.key_layout == PACKED,
            equal=self.keys,
            mean=self.mean_keys,
            room=self.key_room,
        )
        return Sequence(number, queries.of(number), keys.of(number))

    @contextlib.contextmanager
    def _cut(self, name: str, rows: Piece, length: Num, mean: Num) -> Iterator[tuple[Num, Piece]]:
        """The rows, cut at each multiple of `length` into `mean` pieces: the number of each stretch, and its piece."""
        k = self.k
        end = rows.start + rows.count
        first = k.let(f"first_{name}", rows.start // length)
        with k.loop("r", ceil_div(end, length) - first, mean) as index:
            number = first + index
            start = k.let(f"{name}_start", maximum(rows.start, number * length))
            count = minimum(end, (number + 1) * length) - start
            yield number, Piece(start, k.let(f"{name}_rows", count, rows.count / mean, minimum(rows.count, length)))

    @contextlib.contextmanager
    def runs(self, tensor: Heads, rows: Rows) -> Iterator[tuple[Strided, Num]]:
        """Each evenly spaced run among the rows, and how many of them come before it."""
        queries = rows.sequence.queries
        length = self.group if tensor.stacked else queries.count
        mean = maximum(rows.count / length, 1)
        with self._cut("run", Piece(rows.first, rows.count), length, mean) as (run, piece):
            within = Piece(queries.start + piece.start % length, piece.count)
            yield tensor.at(rows.sequence.number, rows.head, within, run), piece.start - rows.first

    @contextlib.contextmanager
    def key_runs(self, tensor: Heads, rows: Rows, keys: Piece, block_n: Num) -> Iterator[tuple[Strided, Num]]:
        """Likewise for some keys of the rows' sequence and head. Paged keys have a run in each page."""
        k, sequence = self.k, rows.sequence
        if "block_table" not in self._indices:
            yield tensor.at(sequence.number, rows.head, Piece(sequence.keys.start + keys.start, keys.count)), 0
            return
        size = k.size("page_size")
        aligned = eq(maximum(block_n, size) % minimum(block_n, size), 0)
        mean = where(aligned, maximum(keys.count / size, 1), keys.count / size + 1)
        with self._cut("page", keys, size, mean) as (number, piece):
            page = k.GetValue(self._indices["block_table"][sequence.number * self._table_width + number])
            yield tensor.at(page, rows.head, Piece(piece.start % size, piece.count)), piece.start - keys.start

    def as_stock(self) -> stock.Attention:
        """The problem as the vendor's tiling rules see it."""
        held_keys = l1_room.most_whole_keys(self.l1_elements, MAX_BLOCK_M, self.score_depth)
        return stock.Attention(
            one_query=self.shape_class.one_query,
            heads=self.batch * self.heads,
            rows=self.rows,
            queries=self.run_rows,
            keys=self.task_keys,
            depth=maximum(self.depth, self.value_depth),
            has_rope=self.shape_class.has("key_rope"),
            most_held_keys=held_keys if self.value is None else None,
        )
