"""Losses as graph steps."""

from __future__ import annotations

from npuplan.errors import InputError
from npuplan.ir.graph import Value, exp, log, reduce, where
from npuplan.ir.layout import reshape
from npuplan.op_library.picking import pick

_CLASS_AXIS = 1  # as in PyTorch


def cross_entropy(
    x: Value, target: Value, weight: Value | None, reduction: str, ignore_index: int
) -> tuple[Value, Value]:
    """As PyTorch's, with classes as targets: the loss and the log-softmax of x, both as float32."""
    if len(x.shape) <= _CLASS_AXIS:
        raise InputError("the scores must be batch x classes, with any further axes; give one sample as 1 x classes")
    classes = x.shape[_CLASS_AXIS]
    if weight is not None and not weight.has_shape((classes,)):
        raise InputError(f"weight's shape {weight.shape} must be ({classes},): one value for each class")
    score = pick(x, target, _CLASS_AXIS)
    wide = x.astype("float32")
    peak = reduce("max", wide, _CLASS_AXIS)
    shifted = wide - peak
    log_sum = log(reduce("sum", exp(shifted), _CLASS_AXIS))

    samples = (*x.shape[:_CLASS_AXIS], *x.shape[_CLASS_AXIS + 1 :])
    losses = reshape(peak, samples) - score + reshape(log_sum, samples)
    counts = target != ignore_index
    loss = where(counts, losses if weight is None else losses * pick(weight, target), 0.0)
    if reduction != "none":
        loss = reduce("sum", loss, range(len(samples)), keepdims=False)
    if reduction == "mean":
        weights = counts.astype("float32") if weight is None else where(counts, pick(weight, target), 0.0)
        loss = loss / reduce("sum", weights, range(len(samples)), keepdims=False)
    return loss, shifted - log_sum
