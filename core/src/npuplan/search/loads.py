"""The scalars that a hand-written kernel loads, from the arrays that its caller gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir.issued import CoreCalls
from npuplan.ir.kernel import Buffer, Call, Kernel, View, walk
from npuplan.ir.tensor import is_array
from npuplan.target.resolve import Target


def _written(kernel: Kernel, target: Target) -> set[Buffer]:
    records = target.registry.instructions()
    return {
        arg.buffer
        for call in walk(kernel.body)
        if isinstance(call, Call)
        for name, arg in call.args.items()
        if isinstance(arg, View) and records[call.name].may_write(name)
    }


class InputLoads:
    """Elements of the inputs that are given as arrays, and that the kernel never writes."""

    def __init__(self, kernel: Kernel, target: Target, inputs: Sequence[Any]) -> None:
        declared = [each for each in kernel.buffers if each.kind == "input"]
        written = _written(kernel, target)
        pairs = zip(declared, inputs, strict=False)
        self.arrays = {buffer: given for buffer, given in pairs if is_array(given) and buffer not in written}

    def knows(self, call: Call) -> bool:
        src = call.args.get("src")
        if call.name != "GetValue" or not isinstance(src, View):
            return False
        return src.buffer in self.arrays and src.dtype == src.buffer.dtype

    def load(self, core: CoreCalls, call: Call, offsets: Sequence[int]) -> Any:
        tensor = call.args["src"].buffer
        array = np.asarray(self.arrays[tensor])
        (offset,) = offsets
        if not 0 <= offset < array.size:
            raise InputError(
                f"{call.source}: {call.name} reads element {offset} of {tensor.name}, which has {array.size}"
            )
        return array.item(int(offset))


class SimulatedLoads:
    """What each call returned when the simulator ran the kernel."""

    def __init__(self, returned: Mapping[tuple[str, int, int], Sequence[Any]]) -> None:
        """`returned` is by kind of core, block and sub-block."""
        self.returned: dict[object, Iterator[Any]] = {core: iter(values) for core, values in returned.items()}

    def knows(self, call: Call) -> bool:
        return True

    def load(self, core: CoreCalls, call: Call, offsets: Sequence[int]) -> Any:
        return next(self.returned[core.kind, core.block, core.sub_block])
