"""The two products of a device's experts, under each quantisation."""

from collections.abc import Sequence

from npuplan import Tensor
from npuplan.planning import Operand
from npuplan_model.deployment import MXFP8, NO_QUANT, W8A8, W8A16
from npuplan_model.parts.linear import MX_SCALE_DTYPE, NZ, activation_dtype, mx_pairs, quantised, row_scales
from npuplan_model.parts.routing import Load
from npuplan_model.step import Step, ceil_div, view

_MAX_FUSED_COLUMNS = 10240  # of GroupedMatmulSwigluQuant's weight, from its page in hicann/ops-transformer


def expert_products(step: Step, x: Operand, local_experts: int, width: int, load: Load) -> Operand:
    """`x` is a buffer with room for the worst routing. Only its first `load.rows` rows hold tokens."""
    capacity = x.tensor.shape[0]
    products = _Products(step, local_experts, load)
    if activation_dtype(step) != step.dtype:
        gated = products.gated if 2 * width <= _MAX_FUSED_COLUMNS else products.gated_in_steps
        x = gated("experts_gate_up", x, width)
    else:
        x = products.plain("experts_gate_up", x, 2 * width)
        # SwiGlu does not know which rows hold tokens, so it takes them all.
        x = step.launch("experts_swiglu", "SwiGlu", [x], step.tensor(capacity, width))
    return products.plain("experts_down", x, step.hidden_size)


class _Products:
    def __init__(self, step: Step, local_experts: int, load: Load) -> None:
        self._step = step
        self._local_experts = local_experts
        self._load = load
        self._group_list = step.given(load.experts, dtype="int64")

    def plain(self, name: str, x: Operand, width: int) -> Operand:
        step = self._step
        result = step.tensor(x.tensor.shape[0], width)
        if step.deployment.quant == NO_QUANT:
            reads = [self._tokens(x), self._weight(x, width, step.dtype), self._group_list]
            return self._launch(name, "GroupedMatmul", reads, result)
        if step.deployment.quant == W8A16:
            return self._weight_only(name, x, result)
        return self._quantised(name, quantised(step, x), width, result)

    def gated(self, name: str, x: Operand, width: int) -> Operand:
        """The product, SwiGLU and the next quantisation, in one kernel."""
        result = Tensor(x.tensor.dtype, (x.tensor.shape[0], width))
        if self._step.deployment.quant == MXFP8:  # that kernel has no operator here, so the product alone is priced
            return self._quantised(name, x, 2 * width, result)
        tokens = self._tokens(x)
        weight = self._weight(x, 2 * width, "int8")
        reads = [tokens, weight, self._group_list, self._scales(2 * width, dtype="float32"), row_scales(tokens)]
        return self._launch(name, "GroupedMatmulSwigluQuant", reads, result, weight_format=NZ)

    def gated_in_steps(self, name: str, x: Operand, width: int) -> Operand:
        """The kernels after a quantised product are given the group list, so they skip the rows that hold no token."""
        step = self._step
        product = self._tokens(self.plain(name, x, 2 * width))
        gated = step.launch("experts_swiglu", "SwiGlu", [product], step.tensor(self._load.rows, width))
        return step.in_buffer(quantised(step, gated), x.tensor.shape[0])

    def _quantised(self, name: str, x: Operand, width: int, result: Tensor) -> Operand:
        is_int8 = self._step.deployment.quant == W8A8
        if is_int8:
            scales = self._scales(width, dtype="float32")
        else:
            scales = self._scales(mx_pairs(x.tensor.shape[1]), width, 2, dtype=MX_SCALE_DTYPE)
        tokens = self._tokens(x)
        reads = [tokens, self._weight(x, width, x.tensor.dtype), self._group_list, None, scales, row_scales(tokens)]
        attrs = {"dst_type": self._step.dtype, "weight_format": NZ if is_int8 else "ND"}
        return self._launch(name, "GroupedMatmul", reads, result, **attrs)

    def _weight_only(self, name: str, x: Operand, result: Tensor) -> Operand:
        """Priced as one product with the experts side by side, which has the same weights and operations."""
        depth, width = x.tensor.shape[1], result.shape[1]
        columns = self._load.experts * width
        rows = view(x, ceil_div(self._load.rows, self._load.experts), depth)
        weight = view(self._weight(x, width, "int8"), depth, columns)
        scale = view(self._scales(width, dtype=self._step.dtype), columns)
        offset = view(self._scales(width, dtype=self._step.dtype), columns)
        return self._launch(name, "WeightQuantBatchMatmul", [rows, weight, scale, offset], result, weight_format=NZ)

    def _launch(self, name: str, op: str, reads: Sequence[Operand | None], buffer: Tensor, **attrs: str) -> Operand:
        written = self._step.launch(name, op, reads, Tensor(buffer.dtype, (self._load.rows, buffer.shape[1])), **attrs)
        return self._step.in_buffer(written, buffer.shape[0])

    def _tokens(self, x: Operand) -> Operand:
        return view(x, self._load.rows, x.tensor.shape[1])

    def _weight(self, x: Operand, width: int, dtype: str) -> Operand:
        """The device holds all its experts, and reads those that tokens reach."""
        depth = x.tensor.shape[1]
        return view(self._step.weight(self._local_experts, depth, width, dtype=dtype), self._load.experts, depth, width)

    def _scales(self, *shape: int, dtype: str) -> Operand:
        return view(self._step.constant(self._local_experts, *shape, dtype=dtype), self._load.experts, *shape)
