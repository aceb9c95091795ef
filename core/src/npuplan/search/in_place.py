"""A paradigm's kernels, for an operator whose outputs update its inputs.

A paradigm writes each output as a tensor of its own. Here the calls that write it are pointed at the input instead.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from npuplan.errors import InputError, UnsupportedError
from npuplan.ir.kernel import Block, Buffer, Call, Kernel, Loop, Section, Statement, Update, View, When
from npuplan.search.paradigm import Paradigm

if TYPE_CHECKING:
    from npuplan.target.resolve import Target

_CACHED_PARADIGMS = 256  # our choice: more than there are in-place operators


@functools.lru_cache(maxsize=_CACHED_PARADIGMS)
def in_place(paradigm: Paradigm, updates: tuple[Update, ...], is_own: bool) -> Paradigm:
    """`paradigm`, with the schedules that stay right in place. An operator's own kernels are taken to be."""

    def kernels(shape_class: Hashable, target: Target) -> Iterator[Kernel]:
        verdicts = []  # whether each schedule is safe
        for kernel in paradigm.kernels(shape_class, target):
            is_safe = is_own or _may_overwrite(kernel, updates)
            verdicts.append(is_safe)
            if is_safe:
                yield _merged(kernel if is_own else _guarded(kernel, updates), updates)
        if verdicts and not any(verdicts):
            raise UnsupportedError(
                f"no schedule of {paradigm.name} can compute this in place, as each may read what it has overwritten; "
                'remove "updates" from the outputs, or give the operator its own kernel'
            )

    return replace(paradigm, kernels=kernels)


def _may_overwrite(kernel: Kernel, updates: tuple[Update, ...]) -> bool:
    conditions = dict(kernel.overwritable)
    return all(kernel.inputs[update.input] in conditions for update in updates)


def _guarded(kernel: Kernel, updates: tuple[Update, ...]) -> Kernel:
    """The kernel, legal only for the sizes at which it may overwrite the updated inputs."""
    conditions = dict(kernel.overwritable)
    tensors = [kernel.inputs[update.input] for update in updates]
    guards = [(conditions[each], f"tiles that do not overlap, as {each.name} is updated in place") for each in tensors]
    return replace(kernel, requires=(*kernel.requires, *guards))


def _merged(kernel: Kernel, updates: tuple[Update, ...]) -> Kernel:
    declared = {update.output for update in updates}
    for place, output in enumerate(kernel.outputs):
        if output.updates and place not in declared:
            raise InputError(f'{output.source}: {output.name} is inout; give that output "updates" in op.json')
    homes: dict[Buffer, Buffer] = {}  # by an output or its input: the tensor that calls name instead
    for update in updates:
        output = kernel.outputs[update.output]
        given = kernel.inputs[update.input]
        if output.updates is None:
            homes[output] = homes[given] = replace(given, is_updated=True)
        elif output.updates is not given:
            raise InputError(f"{output.source}: {output.name} must update {given.name}, as the operator's spec says")
    if not homes:
        return kernel
    return replace(
        kernel,
        buffers=tuple(_declared(each, homes) for each in kernel.buffers),
        body=_moved_block(kernel.body, homes),
        overwritable=(),
        sweeps=tuple((homes.get(tensor, tensor), times, distance) for tensor, times, distance in kernel.sweeps),
    )


def _declared(buffer: Buffer, homes: Mapping[Buffer, Buffer]) -> Buffer:
    """An updating output stays declared, since the vendor's entry has a parameter for it. It takes its input's name."""
    if buffer in homes and buffer.kind == "output":
        return replace(buffer, name=homes[buffer].name, updates=homes[buffer])
    return homes.get(buffer, buffer)


def _moved_block(block: Block, homes: Mapping[Buffer, Buffer]) -> Block:
    return tuple(_moved_statement(statement, homes) for statement in block)


def _moved_statement(statement: Statement, homes: Mapping[Buffer, Buffer]) -> Statement:
    if isinstance(statement, Call):
        args = {name: _moved_argument(argument, homes) for name, argument in statement.args.items()}
        return replace(statement, args=args, body=_moved_block(statement.body, homes))
    if isinstance(statement, Loop | When | Section):
        return replace(statement, body=_moved_block(statement.body, homes))
    return statement


def _moved_argument(argument: Any, homes: Mapping[Buffer, Buffer]) -> Any:
    if not isinstance(argument, View) or argument.buffer not in homes:
        return argument
    home = homes[argument.buffer]
    return replace(argument, buffer=home, name=home.name)
