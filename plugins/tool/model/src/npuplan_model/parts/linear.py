"""Linear layers under each quantisation, and the norms before them."""

from npuplan import Tensor
from npuplan.planning import Operand
from npuplan_model.deployment import MX_DTYPE, MXFP8, NO_QUANT, W8A8, W8A16
from npuplan_model.step import Step, ceil_div

NZ = "FRACTAL_NZ"  # of int8 weights; vLLM-Ascend leaves the others in ND
MX_SCALE_DTYPE = "float8_e8m0"
_MX_PAIR_ELEMENTS = 64  # scales come in pairs, each for 32 elements
_ACTIVATION_DTYPES = {W8A8: "int8", MXFP8: MX_DTYPE}


def activation_dtype(step: Step) -> str:
    """What a quantised product takes its input in."""
    return _ACTIVATION_DTYPES.get(step.deployment.quant, step.dtype)


def mx_pairs(depth: int) -> int:
    return ceil_div(depth, _MX_PAIR_ELEMENTS)


def row_scales(x: Operand) -> Operand:
    """The scales of the quantised rows `x`. They are written and read with it, so L2 takes the two as one."""
    rows, depth = x.tensor.shape
    if x.tensor.dtype == MX_DTYPE:
        return Operand(x.name, Tensor(MX_SCALE_DTYPE, (rows, mx_pairs(depth), 2)), x.bytes)
    return Operand(x.name, Tensor("float32", (rows,)), x.bytes)


def quantised(step: Step, x: Operand) -> Operand:
    """`x` as a quantised product takes it. The scales are found for each token at run time."""
    dtype = activation_dtype(step)
    if x.tensor.dtype == dtype:
        return x
    result = Tensor(dtype, x.tensor.shape)
    if dtype == MX_DTYPE:
        return step.launch("quantise", "DynamicMxQuant", [x], result, dst_type=dtype)
    return step.launch("quantise", "DynamicQuant", [x], result)


def norm(step: Step, name: str, x: Operand) -> Operand:
    """An RMS norm over the last axis."""
    return step.launch(name, "RmsNorm", [x, step.weight(x.tensor.shape[-1])], x.tensor)


def add_norm(step: Step, x: Operand, *, only_for_linear: bool = False) -> Operand:
    """Add `x` to the residual, and norm the sum. If only `linear` reads it, the same kernel quantises it."""
    dtype = activation_dtype(step) if only_for_linear else step.dtype
    # The fused MX kernel has no operator here. That for int8 moves the same bytes.
    op = "AddRmsNorm" if dtype == step.dtype else "AddRmsNormDynamicQuant"
    reads = [x, step.residual, step.weight(step.hidden_size)]
    normed, step.residual = step.launch_many("add_norm", op, reads, [Tensor(dtype, x.tensor.shape), x.tensor])
    return normed


def float_product(step: Step, name: str, x: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
    """`x` times an unquantised weight, which is stored outputs by inputs."""
    result = Tensor(x.tensor.dtype, (x.tensor.shape[0], weight.tensor.shape[0]))
    return step.launch(name, "MatMul", [x, weight, bias], result, transpose_b=True)


def linear(step: Step, name: str, x: Operand, width: int, *, bias: bool = False) -> Operand:
    """A linear layer with `width` outputs on this device."""
    rows, depth = x.tensor.shape
    quant = step.deployment.quant
    if quant == NO_QUANT:
        return float_product(step, name, x, step.weight(width, depth), step.weight(width) if bias else None)
    result = step.tensor(rows, width)
    added = step.weight(width, dtype="float32") if bias else None
    if quant == W8A16:
        weight = step.weight(depth, width, dtype="int8")
        reads = [x, weight, step.constant(width), step.constant(width), added]
        return step.launch(name, "WeightQuantBatchMatmul", reads, result, weight_format=NZ)
    x = quantised(step, x)
    weight = step.weight(depth, width, dtype=x.tensor.dtype)
    if quant == MXFP8:
        scale = step.constant(mx_pairs(depth), width, 2, dtype=MX_SCALE_DTYPE)
    else:
        scale = step.constant(width, dtype="float32")
    reads = [x, weight, scale, row_scales(x), added]
    weight_format = NZ if quant == W8A8 else "ND"
    return step.launch(name, "QuantBatchMatmul", reads, result, dst_type=step.dtype, weight_format=weight_format)
