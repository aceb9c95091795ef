"""The tensors of the backward pass in GM."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from npuplan.attention import PACKED
from npuplan.attention_grad import STATISTIC_COPIES
from npuplan.builder import Builder
from npuplan.expr import Num
from npuplan_ascendc.paradigms.attention.backward.shape_class import GradShapeClass
from npuplan_ascendc.paradigms.attention.shape_class import Input
from npuplan_ascendc.paradigms.attention.tensors import Heads, Tensors
from npuplan_ascendc.tiles import Piece, Strided


class QueryHead(NamedTuple):
    batch: Num
    key_head: Num
    member: Num  # of the group that shares the key head

    def of_queries(self, tensor: Heads, tokens: Piece) -> Strided:
        return tensor.at(self.batch, self.key_head, tokens, self.member)

    def of_keys(self, tensor: Heads, tokens: Piece) -> Strided:
        return tensor.at(self.batch, self.key_head, tokens)


class GradTensors(Tensors):
    def __init__(self, k: Builder, shape_class: GradShapeClass) -> None:
        self._query_name, key_name, value_name = shape_class.output_names
        super().__init__(k, shape_class.forward)
        self.dy, self.attention_out = self._heads["dy"], self._heads["attention_out"]
        self.maxima, self.sums = self._heads["softmax_max"], self._heads["softmax_sum"]
        self.values = self._heads["value"]
        self.query_heads = self.heads * self.group
        key_gradient = self._like_keys_out(key_name, self.depth)
        value_gradient = self._like_keys_out(value_name, self.value_depth)
        self.gradients = (self.output, key_gradient, value_gradient)

    @property
    def outer_batch(self) -> Num:
        """The extent of the axis B, which packed sequences lack."""
        return 1 if self.shape_class.packed else self.batch

    def _declare_input(self, given: Input) -> None:
        name, role, dtype = given
        if role in ("dy", "attention_out"):
            self._heads[role] = self._like_queries(name, "input", self.value_depth)
        elif role in ("softmax_max", "softmax_sum"):
            layout = PACKED if self.shape_class.packed else "BNSD"
            extents = {"B": self.outer_batch, "S": self.query_room, "D": STATISTIC_COPIES}
            self._heads[role] = self._declare(name, "input", layout, self.group, extents, dtype)
        else:
            super()._declare_input(given)

    def _declare_output(self) -> Heads:
        return self._like_queries(self._query_name, "output", self.depth)

    def _like_keys_out(self, name: str, depth: Num) -> Heads:
        extents = {**self._key_extents, "D": depth}
        return self._declare(name, "output", self.shape_class.key_layout, 1, extents)


class Workspaces:
    """The float32 totals of each gradient, in its own layout, and two terms for each query."""

    def __init__(self, tensors: GradTensors) -> None:
        self._tensors = tensors
        self.totals = [self._totals_of(gradient) for gradient in tensors.gradients]
        rows = tensors.outer_batch * tensors.query_heads * tensors.query_room
        self._row_terms = tensors.k.workspace("row_terms", "float32", 2 * rows)

    def _totals_of(self, gradient: Heads) -> Heads:
        output = gradient.view.buffer
        view = self._tensors.k.workspace(f"{output.name}_totals", "float32", output.elements)
        return replace(gradient, view=view)

    def row_terms(self, head: QueryHead, tokens: Piece) -> Strided:
        """Two runs: the logarithm of each query's softmax denominator, and dy . attention_out."""
        tensors = self._tensors
        batch = 0 if tensors.shape_class.packed else head.batch
        number = (batch * tensors.heads + head.key_head) * tensors.group + head.member
        start = self._row_terms[2 * number * tensors.query_room + tokens.start]
        return Strided(start, tokens.count, 2, tensors.query_room)
