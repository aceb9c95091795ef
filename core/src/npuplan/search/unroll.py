"""Runs the loops and branches of a kernel program with its real values, to list the calls that each core issues."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.evaluate import compile_exprs
from npuplan.ir.expr import Expr, Num, substitute, var, variables
from npuplan.ir.issued import UNKNOWN_ADDRESS, CoreCalls, LaunchCalls, gm_operands
from npuplan.ir.kernel import Block, Buffer, Call, Kernel, Let, Loop, QueueOp, Section, Statement, View, When
from npuplan.search.pricing import STAND_IN, Pricing
from npuplan.target.resolve import Target

MAX_CALLS = 6_000_000  # our own limit, for a launch: some seconds of work. A loop's iteration counts as one too


class Loads(Protocol):
    """The scalars that a kernel loads."""

    def knows(self, call: Call) -> bool: ...

    def load(self, core: CoreCalls, call: Call, offsets: Sequence[int]) -> Any:
        """What `call` returns now on `core`. `offsets` are those of its `gm_operands`, in elements."""


class _TooLong(Exception):
    pass


class _State:
    """One core while its calls are listed."""

    def __init__(self, core: CoreCalls, room: int) -> None:
        self.core = core
        self.values: dict[str, Any] = {"block_idx": core.block, "sub_block_idx": core.sub_block}
        self.variables: dict[str, Any] = {}  # those of `Builder.variable`
        self.room = room  # for calls and iterations
        self.sums: dict[int, float] = {}

    def spread(self, statement: Statement, mean: float) -> int:
        """A whole number for each visit of a statement, such that they average `mean`."""
        before = self.sums.get(id(statement), 0)
        self.sums[id(statement)] = before + mean
        return math.ceil(before + mean) - math.ceil(before)


Action = Callable[[_State], None]


class _Slot(NamedTuple):
    """In a call's arguments: the place of a number that varies."""

    place: int


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """An argument, with `change` applied to each item if it is a tuple."""
    return tuple(_mapped(item, change) for item in value) if type(value) in (tuple, list) else change(value)


class Unroller:
    """Turns each statement into a function that lists its calls. `values` has the kernel's sizes and knobs.

    Where `loads` does not know a scalar, the means that the author states stand for it.
    """

    def __init__(self, kernel: Kernel, target: Target, values: Mapping[str, Any], loads: Loads | None = None) -> None:
        self.kernel = kernel
        self.target = target
        self.records = target.registry.instructions()
        self.loads = loads
        self.values = dict(values)
        self.block_dim = int(self.known(kernel.block_dim))
        self.values["block_dim"] = self.block_dim
        self.pricing = Pricing(replace(kernel, block_dim=self.block_dim), target, {})
        self.buffers = {each: self._sized(each) for each in kernel.buffers}
        self.unknown: set[str] = set()  # variables that only the data gives
        self.needs_data = False  # a trip count, a branch or a price depends on one of them
        self.done: dict[Expr, Num] = {}
        self._holding_data: set[Buffer] = set()  # those of `Builder.variable` that are ever set to an unknown value
        kinds = dict.fromkeys(core.kind for core in _block_cores(kernel, target, 0))
        while True:  # a loop reads such a buffer before the statement that shows it to be one
            found = len(self._holding_data)
            self.programs = {kind: self.block(kernel.body, kind) for kind in kinds}
            if len(self._holding_data) == found:
                break

    def launch(self, blocks: int | None = None, max_calls: int = MAX_CALLS) -> LaunchCalls:
        """The calls of the first `blocks` blocks (default: all). The block that passes `max_calls` is the last."""
        cores: list[CoreCalls] = []
        room = max_calls
        is_cut = False
        for block in range(min(blocks or self.block_dim, self.block_dim)):
            members = _block_cores(self.kernel, self.target, block)
            cores += members
            share = room // len(members)
            for core in members:
                state = _State(core, share)
                is_cut |= not self._run(state)
                room -= len(core.calls) + share - state.room
            if is_cut:
                break
        return LaunchCalls(self.kernel.name, self.block_dim, cores, is_cut=is_cut)

    def _run(self, state: _State) -> bool:
        """Whether the core's calls were listed to their end."""
        try:
            for action in self.programs[state.core.kind]:
                action(state)
        except _TooLong:
            return False
        except ZeroDivisionError:
            raise InputError(f"{self.kernel.name} divides by zero in block {state.core.block}") from None
        return True

    def known(self, value: Num) -> Any:
        return substitute(value, self.values)

    def folded(self, value: Num) -> Num:
        return substitute(value, self.values, self.done)

    def _sized(self, buffer: Buffer) -> Buffer:
        fields = ("elements", "copies", "address", "bypass")
        return replace(buffer, **{name: self.known(getattr(buffer, name)) for name in fields})

    def is_unknown(self, value: Num) -> bool:
        return bool(self.unknown) and not self.unknown.isdisjoint(variables(value))

    def block(self, block: Block, kind: str) -> list[Action]:
        return [action for statement in block for action in self.statement(statement, kind)]

    def statement(self, statement: Statement, kind: str) -> Iterator[Action]:
        if isinstance(statement, Let):
            yield from self.let(statement)
        elif isinstance(statement, Loop):
            yield self.loop(statement, kind)
        elif isinstance(statement, When):
            yield from self.when(statement, kind)
        elif isinstance(statement, Section):
            if statement.core == kind or not self.target.arch.facts.split_cores:
                yield from self.block(statement.body, kind)
        elif isinstance(statement, QueueOp):
            op = replace(statement, view=self.view(statement.view, offset=0))
            yield lambda state: state.core.calls.append(op)
        elif isinstance(statement, Call):
            yield from self.call(statement)

    def let(self, let: Let) -> Iterator[Action]:
        name = let.var.args[0]
        is_unknown = self.is_unknown(let.value)
        value = self.folded(let.mean if is_unknown else let.value)
        if is_unknown:
            self.unknown.add(name)
        elif not isinstance(value, Expr):
            self.values[name] = value
            return
        evaluate = compile_exprs([value])
        is_spread = is_unknown and not let.var.real

        def assign(state: _State) -> None:
            (result,) = evaluate(state.values)
            state.values[name] = state.spread(let, result) if is_spread else result

        yield assign

    def loop(self, loop: Loop, kind: str) -> Action:
        name = loop.var.args[0]
        is_unknown = self.is_unknown(loop.count)
        self.needs_data |= is_unknown
        counts = (loop.busiest, loop.mean) if is_unknown else (loop.count, loop.count)
        evaluate = compile_exprs([self.folded(each) for each in counts])
        body = self.block(loop.body, kind)

        def repeat(state: _State) -> None:
            values = state.values
            calls = state.core.calls
            of_first_block, of_others = evaluate(values)
            count = of_others if state.core.block else of_first_block
            for values[name] in range(state.spread(loop, count) if is_unknown else int(count)):
                state.room -= 1
                if len(calls) > state.room:
                    raise _TooLong
                for action in body:
                    action(state)

        return repeat

    def when(self, branch: When, kind: str) -> Iterator[Action]:
        is_unknown = self.is_unknown(branch.condition)
        self.needs_data |= is_unknown
        condition = self.folded(branch.share if is_unknown else branch.condition)
        if not isinstance(condition, Expr) and not condition:
            return
        evaluate = compile_exprs([condition])
        body = self.block(branch.body, kind)

        def choose(state: _State) -> None:
            (result,) = evaluate(state.values)
            times = state.spread(branch, result) if is_unknown else int(bool(result))
            for _ in range(times):
                for action in body:
                    action(state)

        yield choose

    def view(self, view: View, offset: Any) -> View:
        return View(self.buffers.get(view.buffer, view.buffer), view.name, view.dtype, offset)

    def call(self, call: Call) -> Iterator[Action]:
        """Calls that differ only in what neither their price nor their ordering reads are one object."""
        record = self.records[call.name]
        read = None if record.ordering else timed_arguments(call, self.pricing)
        varying: list[Num] = []

        def slotted(value: Any) -> Any:
            if isinstance(value, View):
                is_read = read is None and value.buffer.memory != "GM"
                return self.view(value, slotted(value.offset) if is_read else 0)
            if isinstance(value, Expr):
                value = self.folded(value)
            if not isinstance(value, Expr):
                return value
            self.needs_data |= self.is_unknown(value)
            varying.append(value)
            return _Slot(len(varying) - 1)

        def unread(value: Any) -> Any:
            return slotted(value) if isinstance(value, View) else value

        template = {
            name: _mapped(value, slotted if read is None or name in read else unread)
            for name, value in call.args.items()
        }
        body = tuple(self._in_body(each) for each in call.body)
        views = gm_operands(call)
        yield _issuer(replace(call, args=template, body=body), varying, [self.address(view) for view in views])
        if call.name == "SetValue" and call.args["dst"].buffer.kind == "variable":
            yield self.set_variable(call)
        elif call.name == "GetValue" and self._reads_known_variable(call):
            yield self.get_variable(call)
        elif call.result is not None:
            yield self.load(call, views)

    def _reads_known_variable(self, call: Call) -> bool:
        if self.loads and self.loads.knows(call):  # it gives its scalars in order, so none may be left out
            return False
        buffer = call.args["src"].buffer
        return buffer.kind == "variable" and buffer not in self._holding_data

    def set_variable(self, call: Call) -> Action:
        buffer = call.args["dst"].buffer
        if self.is_unknown(call.args["scalar"]):
            self._holding_data.add(buffer)
        evaluate = compile_exprs([self.folded(call.args["scalar"])])

        def assign(state: _State) -> None:
            (state.variables[buffer.name],) = evaluate(state.values)

        return assign

    def get_variable(self, call: Call) -> Action:
        assert call.result is not None
        name = call.result.args[0]
        source = call.args["src"].buffer.name

        def assign(state: _State) -> None:
            state.values[name] = state.variables[source]

        return assign

    def _in_body(self, statement: Statement) -> Statement:
        if not isinstance(statement, Call):
            return statement
        views = {name: self.view(arg, arg.offset) for name, arg in statement.args.items() if isinstance(arg, View)}
        return replace(statement, args={**statement.args, **views})

    def address(self, view: View) -> Num:
        if self.is_unknown(view.offset):
            return UNKNOWN_ADDRESS
        return self.folded(view.offset * dtypes.BITS[view.dtype] // 8)

    def load(self, call: Call, views: Sequence[View]) -> Action:
        assert call.result is not None
        name = call.result.args[0]
        loads = self.loads if self.loads and self.loads.knows(call) else None
        if loads is None:
            self.unknown.add(name)
        offsets = compile_exprs([self.folded(view.offset) for view in views])

        def assign(state: _State) -> None:
            state.values[name] = loads.load(state.core, call, offsets(state.values)) if loads else STAND_IN

        return assign


def timed_arguments(call: Call, pricing: Pricing) -> set[str]:
    """The names of the arguments that the call's price reads."""
    owners: dict[str, str] = {}

    def probe(name: str, value: Any) -> Any:
        if not isinstance(value, Expr):
            return value
        variable = f"argument {len(owners)}"
        owners[variable] = name
        return var(variable, value.real)

    args = {name: _mapped(value, partial(probe, name)) for name, value in call.args.items()}
    if not owners:
        return set()
    price = pricing.target.registry.instructions()[call.name].price(replace(call, args=args), pricing)
    moved = [size for each in price.transfers for size in (each.bytes, each.waste, each.rows)]
    return {owners[name] for name in variables(price.busy, price.latency, price.issue, *moved) if name in owners}


def _issuer(template: Call, varying: Sequence[Num], addresses: Sequence[Num]) -> Action:
    """The action that lists one call. `template` has a slot for each of `varying`."""
    if not varying and not addresses:
        return lambda state: state.core.calls.append(template)
    evaluate = compile_exprs([*varying, *addresses])
    count = len(varying)
    known: dict[tuple[Any, ...], Call] = {}

    def filled(numbers: tuple[Any, ...]) -> Call:
        def fill(value: Any) -> Any:
            if isinstance(value, View):
                return replace(value, offset=fill(value.offset))
            return numbers[value.place] if isinstance(value, _Slot) else value

        return replace(template, args={name: _mapped(value, fill) for name, value in template.args.items()})

    def issue(state: _State) -> None:
        results = evaluate(state.values)
        numbers = results[:count]
        if numbers not in known:
            known[numbers] = filled(numbers)
        state.core.calls.append(known[numbers])
        if addresses:
            state.core.addresses.extend(map(int, results[count:]))

    return issue


def _block_cores(kernel: Kernel, target: Target, block: int) -> list[CoreCalls]:
    cores = [CoreCalls("vector" if kernel.core == "vector" else "cube", block)]
    if kernel.core == "mix" and target.arch.facts.split_cores:
        count = max(target.soc.vector_cores // target.soc.cube_cores, 1)
        cores += [CoreCalls("vector", block, sub_block) for sub_block in range(count)]
    return cores


def unroll(
    kernel: Kernel, target: Target, values: Mapping[str, Any], blocks: int | None = None, max_calls: int = MAX_CALLS
) -> LaunchCalls:
    """The calls of a kernel, as `Unroller.launch` gives them."""
    return Unroller(kernel, target, values).launch(blocks, max_calls)
