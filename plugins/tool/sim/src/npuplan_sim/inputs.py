"""Arrays for a run: the caller's, random ones, and .npy files."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npuplan import InputError, Tensor, dtypes, files
from npuplan.instruction import Array
from npuplan.program import Kernel
from npuplan.tensor import as_tensor, is_array
from npuplan_sim.storage import BITS_PER_BYTE, numpy_dtype

FLOAT_RANGE = (-5, 5)  # the precision standard's
# Larger tensors repeat this many random values. It is prime, so no stride or tile lines up with the repeats.
PERIOD = 1_048_573
BYTE_VALUES = 256
SMALL_INTEGER_SHARE = 0.25  # of wide integers fit a byte, so that a narrowing cast does not saturate them all
# The sizes of wide values. exp overflows float16 past 11.1 and float32 past 88.7, and a square overflows float16
# past 256. A golden can still compute exp(2 * x) in float64 up to 354.
NARROWEST, WIDEST = 8.0, 350.0
LEADING_WIDE_VALUES = (WIDEST, -WIDEST, 100.0, 12.0)  # so that a tensor of a few elements has the telling ones
WIDE_STRIDE = 8  # one element in this many is wide


def auto_sync_on(given: Any) -> bool:
    """The `auto_sync` argument as a boolean. The word "off" is a true value to Python, so it needs reading."""
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, str) and given.lower() in ("on", "off"):
        return given.lower() == "on"
    raise InputError(f'auto_sync must be True, False, "on" or "off", not {given!r:.80}')


def as_array(given: Any) -> Array:
    if not is_array(given):
        raise InputError(f"{given!r:.80} is no array")
    array = np.asarray(given)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def listed(given: Any, kernel: Kernel) -> list[Any]:
    """A kernel's inputs in order, from a list, a mapping by name, or a lone one."""
    if isinstance(given, Mapping):
        names = [each.name for each in kernel.buffers if each.kind == "input"]
        if given.keys() != set(names):
            raise InputError(f"{kernel.name} takes the inputs {', '.join(names)}, not {', '.join(map(str, given)):.80}")
        return [given[name] for name in names]
    is_lone = isinstance(given, str) or is_array(given) or not isinstance(given, Iterable)
    return [given] if is_lone else list(given)


def random(rng: np.random.Generator, tensor: Tensor, bounds: Sequence[float] | None = None) -> Array:
    """Uniform values, within `bounds` if there are any."""
    dtype = numpy_dtype(tensor.dtype)
    count = min(tensor.elements, PERIOD)
    if dtype.kind in "iub":
        values = _random_integers(rng, dtype, count, bounds)
    else:
        low, high = bounds or FLOAT_RANGE
        values = rng.uniform(low, high, count)
    return np.resize(values.astype(dtype), tensor.shape)


def _random_integers(
    rng: np.random.Generator, dtype: np.dtype[Any], count: int, bounds: Sequence[float] | None
) -> Array:
    """With no `bounds` they take half of their type's bits, so that products do not wrap; bytes take all."""
    bits = max(dtype.itemsize * BITS_PER_BYTE // 2, BITS_PER_BYTE)
    span = 2**bits
    by_kind = {"i": (-span // 2, span // 2 - 1), "u": (0, span - 1), "b": (0, 1)}
    low, high = bounds or by_kind[dtype.kind]
    if dtype.kind != "i":
        low = max(low, 0)
    values = rng.integers(math.ceil(low), int(high), count, endpoint=True)
    if not bounds and span > BYTE_VALUES:
        small = rng.random(count) < SMALL_INTEGER_SHARE
        values[small] //= span // BYTE_VALUES
    return values


def with_wide_values(
    arrays: Sequence[Array], candidates: Sequence[int], rng: np.random.Generator
) -> list[Array] | None:
    """The inputs with large values in the biggest floating ones among `candidates`; None if there is no such input.

    Each has them at other places, and weights have none, since a product of two would overflow in a right kernel too.
    """
    floats = [i for i in candidates if arrays[i].dtype.name in ("float16", "bfloat16", "float32") and arrays[i].size]
    if not floats:
        return None
    size = max(arrays[i].size for i in floats)
    chosen = [i for i in floats if arrays[i].size == size]
    stride = max(len(chosen), min(WIDE_STRIDE, size // len(LEADING_WIDE_VALUES)))
    wide = list(arrays)
    for offset, i in enumerate(chosen):
        wide[i] = arrays[i].copy()
        places = wide[i].reshape(-1)[offset::stride]
        count = min(places.size, PERIOD)
        sizes = np.exp(rng.uniform(np.log(NARROWEST), np.log(WIDEST), count))
        values = np.concatenate([LEADING_WIDE_VALUES, sizes * rng.choice([-1, 1], count)])
        places[:] = np.resize(values[:count].astype(places.dtype), places.size)
    return wide


def load_raw(path: Path, tensor: Tensor) -> Array:
    """A file of bare elements, as `ndarray.tofile` and the vendor's samples write."""
    dtype = numpy_dtype(tensor.dtype)
    try:
        size = path.stat().st_size
        if tensor.dynamic or size != tensor.elements * dtype.itemsize:
            raise InputError(f"{path} has {size:,} bytes, which is not {tensor}; check the dtype and the shape")
        if not size:  # an empty file cannot be mapped
            return np.empty(tensor.shape, dtype)
        return np.memmap(path, dtype, "r", shape=tensor.elements).reshape(tensor.shape)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def load(path: Path, dtype: str | None = None) -> Array:
    """A .npy file, mapped rather than read. The format cannot name bfloat16 or the 8-bit floats, so `dtype` does."""
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # numpy's header parser raises whatever it meets
        raise InputError(
            f"{path} is not a whole .npy file of numbers ({str(error)[:80]}); save it with numpy.save"
        ) from None
    array = as_array(array)
    if dtype is None:
        if array.dtype.kind == "V":
            raise InputError(f"{path} does not say its dtype; put that first, as in bfloat16:{path}")
        return array
    wanted = numpy_dtype(dtypes.canonical(dtype))
    if array.dtype != wanted and (array.dtype.kind not in "Vu" or array.itemsize != wanted.itemsize):
        raise InputError(f"{path} holds {array.dtype}, not {dtype}; convert it, or leave the dtype out")
    return array.view(wanted)


def from_argument(argument: str) -> Any:
    """A spec as it is, or the array in `FILE.npy`, `DTYPE:FILE.npy` or `DTYPE:SHAPE:FILE.bin`."""
    raw = argument.lower().endswith(".bin")
    if not raw and not argument.lower().endswith((".npy", ".npz")):
        return argument
    *spec, name = [argument] if Path(argument).exists() else argument.split(":", 1 + raw)
    path = Path(name)
    files.note_inputs(path)
    if not raw:
        return load(path, *spec)
    if len(spec) != 2:
        raise InputError(f"{path} does not say its dtype and shape; put them first, as in float16:8x2048:{path}")
    return load_raw(path, as_tensor(":".join(spec)))
