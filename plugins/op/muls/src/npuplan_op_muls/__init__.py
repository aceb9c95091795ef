import math
from typing import Any

from npuplan import InputError, Operator, dtypes
from npuplan.graph import Value, is_run_time
from npuplan.primitives import limits, rounded

_ROUNDING_ERROR = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24}  # relative, within the normal range


def build(x: Value, value: float) -> Value:
    if dtypes.is_float(x.dtype):
        if is_run_time(value):  # it may not fit x's dtype, so it stays in float32
            return x * value
        # Rounded to x's dtype, as in numpy. A factor that does not fit there, such as a loss scale, stays in float32.
        for dtype in (x.dtype, "float32"):
            nearest = rounded(value, dtype)
            if math.isclose(nearest, value, rel_tol=_ROUNDING_ERROR[dtype]):
                return x * nearest
        raise InputError(f"{value} does not fit float32; give a value from 1.2e-38 to 3.4e38 in size, or 0")
    low, high = limits(x.dtype)
    if not value.is_integer() or not low <= value <= high:
        raise InputError(f"{value} is not an {x.dtype}; give a whole value that is, or cast x to a float first")
    if abs(value) >= 2**53:
        raise InputError(f"value is a float, which is exact only below 2^53; multiply by {value:.0f} with Mul instead")
    return x * int(value)


def golden(x: Any, value: float) -> Any:
    return x * x.dtype.type(value)


npuplan_register_ops = Operator.hook(__file__, build, golden)
