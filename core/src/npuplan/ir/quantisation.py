"""Quantisation as graph steps, for the operators that end in it."""

from npuplan.ir.graph import Value, absolute, maximum, reduce, rint
from npuplan.ir.layout import reshape

INT8_MAX = 127  # what a row's peak becomes
# The peak taken for a row of zeros, so that it quantises to zeros. Our own choice: 127 over it still fits float32.
_LEAST_PEAK = 1e-36


def dynamic_quant(x: Value) -> tuple[Value, Value]:
    """Each row of x as int8, and its float32 scale, which is the row's largest magnitude over 127."""
    wide = x.astype("float32")
    peak = reduce("max", absolute(wide))
    y = rint(wide * (INT8_MAX / maximum(peak, _LEAST_PEAK))).astype("int8")
    return y, reshape(peak * (1 / INT8_MAX), peak.shape[:-1])
