"""`npuplan.Builder`: the core's builder with every argument checked, for kernels that people write by hand.

Paradigms use `npuplan.builder.Builder` itself, and pay nothing for these checks.
The other public names are for a plugin that checks hand-written code in the same way.
The package may import `target` and the layers below it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from npuplan.authoring.arguments import checked
from npuplan.authoring.handles import QUEUE_CALLS, handle, number, plain
from npuplan.authoring.mistakes import Block, Blocks, dtype_of, refuse
from npuplan.authoring.packed import BYTE, as_bytes, in_bytes
from npuplan.errors import unknown
from npuplan.ir import builder, dtypes
from npuplan.ir.expr import Expr, Num, variables
from npuplan.ir.kernel import BLOCK_IDX, SUB_BLOCK_IDX, Buffer, Call, Kernel, ScalarParameter, View
from npuplan.target.resolve import Target, resolve_target

__all__ = ["Block", "Blocks", "Builder", "dtype_of", "plain", "refuse"]
PIN_TO_CALLER = True
Extents = Num | tuple[Num, ...]  # a count of elements, or a shape
_LEAST = {"buffers": 1, "size": 1, "multiple": 1, "elements": 0}  # the smallest value of each of these parameters


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, taking and giving handles."""
    signature = inspect.signature(method)
    name = method.__name__

    @functools.wraps(method)
    def checking(k: Builder, /, *args: Any, **keywords: Any) -> Any:
        try:
            given = signature.bind(k, *args, **keywords).arguments
        except TypeError:
            refuse(f"{name} takes ({', '.join(list(signature.parameters)[1:])})")
        given |= given.pop("more", {})
        del given["self"]
        # A default of None may be given again; a method's own calls to the others are checked here too.
        optional = {
            key for key, each in signature.parameters.items() if each.default is None and given.get(key) is None
        }
        result = method(k, **{key: k._argument(name, key, each) for key, each in given.items() if key not in optional})
        return k._block_of(result) if isinstance(result, contextlib.AbstractContextManager) else handle(result)

    return checking


class Builder(builder.Builder):
    """Records a kernel. An instruction is a method of its Ascend C name: `k.Add(z, x, y, count)`."""

    block_idx = handle(BLOCK_IDX)
    sub_block_idx = handle(SUB_BLOCK_IDX)
    _guards_worst_case = False  # a hand-written kernel is never refused for a value that it may not reach

    def __init__(self, name: str, target: Target | str | None = None, core: str = "vector") -> None:
        if not isinstance(target, Target | str | None):
            refuse(f"the target is a SoC's name or what npuplan.resolve_target gives, not {target!r:.40}")
        self._blocks = Blocks()
        self._depth = 0  # of the `with` blocks that are open
        self._sizes: set[str] = set()
        self._scalars: list[ScalarParameter] = []
        self._packed: dict[Buffer, str] = {}  # buffers of bytes, and the dtype that the author gave each
        self._ended: set[str] = set()  # scalars and tensors of loops and branches that are over
        target = target if isinstance(target, Target) else resolve_target(target)
        super().__init__(checked("Builder", "name", name), target, checked("Builder", "core", core))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "block_dim":
            value = number(name, value, whole=True)
            if isinstance(value, int) and value < 1:
                refuse(f"block_dim is {value}, and must be at least 1")
            value = handle(value)
        elif name not in ("name", "target", "core") and not name.startswith("_"):
            refuse(unknown("setting", name, ["block_dim"]))
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in QUEUE_CALLS:
            refuse(f"{name} is written k.{QUEUE_CALLS[name]}")
        if not name.startswith("_"):
            records = self.target.registry.instructions()
            if name not in records:
                methods = [each for each in dir(self) if not each.startswith("_")]
                refuse(unknown("instruction", name, [*records, *methods]))
        return super().__getattr__(name)

    def _argument(self, call: str, name: str, given: Any, vector: bool = False) -> Any:
        value = checked(call, name, given, vector)
        buffer = value.buffer if isinstance(value, View) else value
        if isinstance(buffer, Buffer) and buffer not in self._buffers:
            refuse(f"{buffer.name} belongs to another builder; declare it in this one")
        used = [value.name, *variables(value.offset)] if isinstance(value, View) else variables(value)
        if not self._ended.isdisjoint(used):
            refuse(f"{call}'s {name} was made in a loop or branch that has ended; use it only inside that block")
        if (call, name) == ("when", "condition") and isinstance(value, bool):
            refuse(f"Python has already made this condition {value}; compare with npuplan.expr.eq, or use a plain `if`")
        if isinstance(value, int) and value < _LEAST.get(name, value):
            refuse(f"{call}'s {name} is {value}, and must be at least {_LEAST[name]}")
        if name == "candidates" and callable(value[-1]):
            return value[0], lambda step: plain(value[1](handle(step)))
        return value

    def _block_of(self, inner: contextlib.AbstractContextManager[Any]) -> Block[Any]:
        @contextlib.contextmanager
        def scope() -> Iterator[Any]:
            before = set(self._names)
            self._depth += 1
            with inner as index:
                yield handle(index)
            self._depth -= 1
            lasting = {*self._sizes, *(each.name for each in self._buffers), *(each.name for each in self._knobs)}
            self._ended |= self._names - before - lasting

        return Block(self._blocks, scope())

    @_checking
    def size(self, name: str, real: bool = False) -> Expr:
        if any(scalar.name == name for scalar in self._scalars):
            refuse(f"{name} is a scalar of this kernel; give the size another name")
        self._sizes.add(name)
        return super().size(name, real)

    @_checking
    def scalar(self, name: str, default: float | None = None) -> Expr:
        """A float that is given when the kernel is called. It is an attribute of the kernel's operator."""
        if not name.isidentifier() or name in self._names:
            refuse(f"a scalar needs an identifier that this kernel does not use yet, not {name!r:.40}")
        if default is not None and not (isinstance(default, int | float) and abs(default) <= sys.float_info.max):
            refuse(f"the default of {name} is a finite number, not {default!r:.40}")
        self._scalars.append(ScalarParameter(name, None if default is None else float(default)))
        self._sizes.add(name)
        return super().size(name, real=True)

    @_checking
    def declare(self, name: str, kind: str, place: str, dtype: str, elements: Num, **more: Num) -> View:
        if not dtypes.is_packed(dtype) or kind in ("input", "output"):
            return super().declare(name, kind, place, dtype, elements, **more)
        view = super().declare(name, kind, place, BYTE, dtypes.nbytes(dtype, elements), **more)
        self._packed[view.buffer] = dtype
        return view.reinterpret(dtype)

    def _parameter(
        self, name: str, kind: str, dtype: str, elements: Extents, bypass: Num, is_updated: bool = False
    ) -> View:
        shape = elements if isinstance(elements, tuple) else None
        count = math.prod(elements) if isinstance(elements, tuple) else elements
        declared: View = self.declare(name, kind, "GM", dtype, count, bypass=bypass)
        self._buffers[-1] = replace(declared.buffer, shape=shape, is_updated=is_updated)
        return replace(declared, buffer=self._buffers[-1])

    @_checking
    def input(self, name: str, dtype: str, elements: Extents, bypass: Num = 0) -> View:
        """`elements` is a count or a shape, as for `output` and `inout`."""
        return self._parameter(name, "input", dtype, elements, bypass)

    @_checking
    def output(self, name: str, dtype: str, elements: Extents, bypass: Num = 0) -> View:
        return self._parameter(name, "output", dtype, elements, bypass)

    @_checking
    def inout(self, name: str, dtype: str, elements: Extents, bypass: Num = 0) -> View:
        """A tensor that is updated in place: an input, and an output of the same name and memory."""
        view = self._parameter(name, "input", dtype, elements, bypass, is_updated=True)
        self._buffers.append(replace(view.buffer, kind="output", is_updated=False, updates=view.buffer))
        return view

    def _handle(self, queue: Buffer, suffix: str) -> View:
        return super()._handle(queue, suffix).reinterpret(self._packed.get(queue, queue.dtype))

    def _queue_op(self, action: str, view: View) -> View:
        super()._queue_op(action, as_bytes(view))
        return view

    def _bind(self, name: str, args: Sequence[Any], keywords: dict[str, Any]) -> Call:
        call = super()._bind(name, plain(tuple(args)), keywords)
        defaults = self.target.registry.instructions()[name].defaults
        vector = "set_mask" in call.args
        count_is_mask = call.args.get("repeats") is not None
        given = {key: each for key, each in call.args.items() if key not in defaults or each is not defaults[key]}
        arguments = {
            key: self._argument(name, key, each, count_is_mask if key == "count" else vector)
            for key, each in given.items()
        }
        return in_bytes(replace(call, args={**call.args, **arguments}))

    def call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        return handle(super().call(name, *args, **keywords))

    def region(self, name: str, /, *args: Any, **keywords: Any) -> Block[None]:
        return self._block_of(super().region(name, *args, **keywords))

    def finish(self, applies: Num = 1, stock: Num = 1) -> Kernel:
        self._blocks.check()
        if self._depth:
            refuse("finish is inside a `with` block; move it out, to the kernel's end")
        kernel = super().finish(plain(applies), plain(stock))
        return replace(kernel, block_dim=plain(self.block_dim), scalars=tuple(self._scalars))


for _name in (
    "knob",
    "prefer",
    "require",
    "sweeps",
    "workspace",
    "queue",
    "buf",
    "static",
    "alloc",
    "enque",
    "deque",
    "free",
    "let",
    "loop",
    "spread",
    "chunk",
    "when",
    "section",
):
    setattr(Builder, _name, _checking(getattr(builder.Builder, _name)))
