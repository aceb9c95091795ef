"""A launch's arguments: the sizes and knobs, and the tensors in GM."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Target, Tensor, TilingError, dtypes, formats
from npuplan.expr import Expr, Num, align_up, substitute, variables
from npuplan.instruction import Array
from npuplan.program import BLOCK_BYTES, Buffer, Call, Kernel, View, walk
from npuplan_sim import limits
from npuplan_sim.global_memory import GlobalStore
from npuplan_sim.storage import GARBAGE, Ref, numpy_dtype

GM_ALIGNMENT = 512  # bytes, of the addresses that aclrtMalloc gives

Evaluator = Callable[[Num], int]


def evaluator(kernel: Kernel, values: Mapping[str, float]) -> Evaluator:
    def number(value: Num) -> int:
        known = substitute(value, values)
        if isinstance(known, Expr):
            raise InputError(f"{kernel.name} needs a value for {', '.join(variables(known))}; give it in `values`")
        return int(known)

    return number


def checked_values(kernel: Kernel, given: Mapping[str, object] | None) -> dict[str, float]:
    """A caller's sizes, scalars and knobs, as plain numbers and within the knobs' ranges."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`values` is a dict from the names of sizes and knobs to numbers, not {given!r:.40}")
    values = {name: _plain_number(name, value) for name, value in (given or {}).items()}
    for scalar in kernel.scalars:
        value = values.get(scalar.name, scalar.default)
        if value is None:
            raise InputError(f"{kernel.name} needs a value for {scalar.name}; give it in `values`")
        values[scalar.name] = float(value)
    number = evaluator(kernel, values)
    for knob in kernel.knobs:
        if knob.name not in values:
            continue
        value = values[knob.name]
        low = number(knob.low)
        high = number(knob.high)
        if not low <= value <= high or value % knob.multiple:
            multiple = f" and a multiple of {knob.multiple}" if knob.multiple > 1 else ""
            raise TilingError(f"{knob.name}={value} is not legal; it must be from {low} to {high}{multiple}")
    return values


def _plain_number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number, not {value!r:.40}")
    real = float(value)
    return int(real) if real.is_integer() else real


def laid_out(buffer: Buffer, array: Array) -> Array:
    """An array of the logical shape, as it lies in GM."""
    stored: Array = array if buffer.format == formats.ND else formats.to_nz(array, buffer.dtype)
    return stored


def logical(buffer: Buffer, stored: Array, tensor: Tensor) -> Array:
    """The inverse of `laid_out`, from an array of any shape."""
    stored = stored.view(numpy_dtype(tensor.dtype))
    if buffer.format == formats.ND:
        return stored.reshape(tensor.shape)
    storage_shape: Any = formats.nz_shape(tensor.shape, tensor.dtype)
    array: Array = formats.from_nz(stored.reshape(storage_shape), tensor.shape)
    return array


def calls_of(kernel: Kernel) -> Iterator[Call]:
    return (statement for statement in walk(kernel.body) if isinstance(statement, Call))


def _written_buffers(kernel: Kernel, target: Target) -> set[Buffer]:
    """The buffers that some call may change. Their reads must be remembered from the start, to find races."""
    records = target.registry.instructions()
    return {
        argument.buffer
        for call in calls_of(kernel)
        for param, argument in call.args.items()
        if isinstance(argument, View) and records[call.name].may_write(param)
    }


class GlobalTensors:
    """A kernel's inputs, outputs and workspaces, one after another in GM."""

    def __init__(self, kernel: Kernel, target: Target, inputs: Sequence[Array], number: Evaluator) -> None:
        declared = [buffer for buffer in kernel.buffers if buffer.memory == "GM"]
        arrays = _inputs_by_buffer(kernel.name, declared, inputs)
        self.elements = {buffer: max(number(buffer.elements), 0) for buffer in declared}
        new_buffers = [buffer for buffer in declared if buffer not in arrays]
        limits.require(sum(limits.tensor_bytes(buffer.dtype, self.elements[buffer]) for buffer in new_buffers))

        self.kernel = kernel
        # An updated input is copied even if no call writes it, so that the output is never the caller's own array.
        written = _written_buffers(kernel, target) | {buffer for buffer in declared if buffer.is_updated}
        self.stores: dict[Buffer, GlobalStore] = {}
        self.refs: dict[Buffer, Ref] = {}
        address = 0
        for buffer in declared:
            if buffer.updates:
                continue
            size = dtypes.nbytes(buffer.dtype, self.elements[buffer])
            if target.arch.facts.copy_pad:
                writable = readable = size
            else:
                # Only whole blocks move here, which aclrtMalloc allows for: it rounds up to a block and adds another.
                writable = align_up(size, BLOCK_BYTES)
                readable = writable + BLOCK_BYTES
            if buffer in arrays:
                _check_shape(buffer, arrays[buffer], number)
                data = _input_bytes(buffer, arrays[buffer], self.elements[buffer])
                if readable > size:
                    data = np.pad(data, (0, readable - size), constant_values=GARBAGE)
            else:
                data = np.zeros(readable, np.uint8)
            store = GlobalStore(buffer, data, size, address)
            if buffer in arrays and buffer in written:
                store.track()
            self.stores[buffer] = store
            self.refs[buffer] = Ref.whole(buffer, store, writable)
            address += align_up(writable, GM_ALIGNMENT)

    def arrays(self, kind: str) -> tuple[Array, ...]:
        """The flat contents of each "input", or of each "output"."""
        return tuple(self._array(buffer.updates or buffer) for buffer in self.kernel.buffers if buffer.kind == kind)

    def _array(self, buffer: Buffer) -> Array:
        store = self.stores[buffer]
        raw = store.data[: store.size]
        if dtypes.is_packed(buffer.dtype):
            return dtypes.unpack(raw, buffer.dtype, self.elements[buffer])
        return raw.view(numpy_dtype(buffer.dtype))


def _inputs_by_buffer(kernel_name: str, declared: Sequence[Buffer], inputs: Sequence[Array]) -> dict[Buffer, Array]:
    wanted = [buffer for buffer in declared if buffer.kind == "input"]
    if len(inputs) != len(wanted):
        names = ", ".join(buffer.name for buffer in wanted)
        raise InputError(f"{kernel_name} takes {len(wanted)} inputs ({names}), not {len(inputs)}")
    return dict(zip(wanted, inputs, strict=True))


def _check_shape(buffer: Buffer, array: Array, number: Evaluator) -> None:
    if buffer.shape is None:
        return
    shape = tuple(map(number, buffer.shape))
    if array.shape != shape:
        raise InputError(f"{buffer.name} takes the shape {shape}, not {array.shape}")


def _input_bytes(buffer: Buffer, array: Array, elements: int) -> Array:
    size = elements * dtypes.size(buffer.dtype)  # numpy gives each element of a packed type a byte
    # A kernel that only moves data may declare any integer type of the same size.
    dtype_fits = "int" in buffer.dtype or array.dtype == numpy_dtype(buffer.dtype)
    if array.nbytes != size or not dtype_fits:
        wanted = f"{elements} elements of {buffer.dtype}"
        raise InputError(f"{buffer.name} takes {wanted}, not {array.size} of {array.dtype}")
    if dtypes.is_packed(buffer.dtype):
        return dtypes.pack(array, buffer.dtype)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
