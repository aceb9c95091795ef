"""Element types. A dtype is its canonical name, such as "float16"."""

import importlib
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np

from npuplan.errors import InputError, unknown
from npuplan.ir.expr import Num, ceil_div

Count = TypeVar("Count", bound=Num)

# name: (bits, the Ascend C type, other spellings)
_TABLE = {
    "bool": (8, "bool", "bool_"),
    "uint1": (1, "uint8_t", ""),
    "int4": (4, "int4b_t", ""),
    **{f"{sign}int{n}": (n, f"{sign}int{n}_t", f"{sign or 'i'}{n}") for sign in ("", "u") for n in (8, 16, 32, 64)},
    "float16": (16, "half", "fp16 f16"),
    "bfloat16": (16, "bfloat16_t", "bf16"),
    "float32": (32, "float", "fp32 f32"),
    "float64": (64, "double", "fp64 f64"),
    "complex32": (32, "complex32", ""),
    "complex64": (64, "complex64", ""),
    "hifloat8": (8, "hifloat8_t", ""),
    "float8_e5m2": (8, "fp8_e5m2_t", ""),
    "float8_e4m3fn": (8, "fp8_e4m3fn_t", ""),
    "float8_e8m0": (8, "fp8_e8m0_t", "float8_e8m0fnu"),
    "float4_e2m1": (4, "fp4x2_e2m1_t", "float4_e2m1fn"),
    "float4_e1m2": (4, "fp4x2_e1m2_t", ""),
}
_SPELLINGS = {word: name for name, (_, cpp, other) in _TABLE.items() for word in (name, cpp, *other.split())}
_NUMPY_NAMES = {"float8_e8m0": "float8_e8m0fnu", "float4_e2m1": "float4_e2m1fn"}
_VENDOR_FLOATS = ("hifloat8", "float4_e1m2")  # ml_dtypes lacks these
BITS = MappingProxyType({name: row[0] for name, row in _TABLE.items()})
CPP = MappingProxyType({name: row[1] for name, row in _TABLE.items()})


def canonical(spelling: object) -> str:
    """The dtype meant by a GE, msopgen, msprof, Ascend C, numpy or torch spelling or object."""
    word = str(getattr(spelling, "__name__", spelling)).strip().lower().replace("::", ".").rpartition(".")[2]
    name = _SPELLINGS.get(word.removeprefix("dt_").removeprefix("acl_"))
    if name is None:
        raise InputError(unknown("dtype", spelling, _TABLE))
    return name


def size(dtype: str) -> int:
    """Bytes of the least that can be addressed: one element, or for a packed type one byte. See `nbytes`."""
    return max(1, BITS[dtype] // 8)


def is_packed(dtype: str) -> bool:
    """Whether a byte holds several elements."""
    return BITS[dtype] < 8


def nbytes(dtype: str, elements: Count) -> Count:
    """Bytes that hold this many elements."""
    if is_packed(dtype):
        return cast(Count, ceil_div(elements, 8 // BITS[dtype]))
    return cast(Count, elements * size(dtype))


def pack(values: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any]:
    """The bytes of a packed type's elements, which numpy holds one in a byte. The first takes the lowest bits."""
    bits = np.unpackbits(np.ravel(values).view(np.uint8)[:, None], axis=1, count=BITS[dtype], bitorder="little")
    return np.packbits(bits, bitorder="little")


def unpack(raw: np.ndarray[Any, Any], dtype: str, elements: int) -> np.ndarray[Any, Any]:
    """The reverse of `pack`."""
    bits = np.unpackbits(raw, count=elements * BITS[dtype], bitorder="little").reshape(elements, BITS[dtype])
    return np.packbits(bits, axis=1, bitorder="little").reshape(elements).view(numpy_dtype(dtype))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def promote(a: str, b: str) -> str:
    """The type that arithmetic on `a` and `b` gives, by torch's rules."""
    if a == b or "bool" in (a, b):
        return b if a == "bool" else a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if min(BITS[a], BITS[b]) < 8 or "complex" in a + b or ("uint64" in (a, b) and a[0] != b[0]):
        raise InputError(f"{a} and {b} have no common type; cast one of them first")
    if is_float(a):
        return "float32" if BITS[a] == BITS[b] else max(a, b, key=BITS.__getitem__)
    return canonical(np.promote_types(a, b))


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (importing it teaches numpy the narrow floats)
    if dtype in _VENDOR_FLOATS:
        try:
            importlib.import_module("en_dtypes")  # it teaches numpy these too
        except ImportError:
            raise InputError(f"numpy has no {dtype}; to simulate it, install the package en-dtypes") from None
    try:
        return np.dtype(_NUMPY_NAMES.get(dtype, dtype))
    except TypeError:
        raise InputError(f"numpy has no {dtype}, so it can be planned but not simulated") from None
