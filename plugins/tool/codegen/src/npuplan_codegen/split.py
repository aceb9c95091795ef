"""A formula of several kernels: a package for each, and a Python function that launches them in order."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from typing import NamedTuple

import jinja2

from npuplan import InputError, UnsupportedError
from npuplan.planning import Operand, OperatorCall, SplitPlan
from npuplan_codegen.names import Names, snake


class Part(NamedTuple):
    """One kernel, as the launcher sees it."""

    module: str
    op: str  # also the name of its folder
    expr: str
    arguments: list[str]
    results: list[str]


def part_name(name: str, number: int) -> str:
    return f"{name}Part{number}"


def inputs_of(call: OperatorCall) -> dict[str, str]:
    return {parameter: str(each.tensor) for parameter, each in zip(call.parameters, call.reads, strict=True)}


def refusal(plan: SplitPlan, cause: str) -> UnsupportedError:
    """It has the arguments that emit each kernel by itself."""
    calls = plan.sequence.calls
    lines = [f"this formula needs a launcher for its kernels, and {cause}, or emit each kernel by itself:"]
    return UnsupportedError("\n".join([*lines, *(f"  {call.formula_text}" for call in calls)]))


def launcher(plan: SplitPlan, name: str, namespace: str) -> Mapping[str, str]:
    """The launcher's text, by its path."""
    if keyword.iskeyword(snake(name)) or snake(name) == "torch":
        raise InputError(f"a Python module cannot be named {snake(name)}; give --name another")
    sequence = plan.sequence
    ops = [snake(part_name(name, number)) for number in range(1, len(sequence.calls) + 1)]
    variables = Names(["torch", *(f"{namespace}_{op}" for op in ops)])
    written = (each for call in sequence.calls for each in call.writes)
    shapes = {each.name: each.tensor.shape for each in (*sequence.inputs, *written)}

    def variable(operand: Operand) -> str:
        own = variables(operand.name, operand.name)
        shape = operand.tensor.shape
        return own if shape == shapes[operand.name] else f"{own}.reshape({shape})"

    parameters = [*map(variable, sequence.inputs)]
    parts = [
        Part(
            f"{namespace}_{op}",
            op,
            call.planned_operator.summary,
            [*map(variable, call.reads)],
            [*map(variable, call.writes)],
        )
        for op, call in zip(ops, sequence.calls, strict=True)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True
    )
    text = environment.get_template("torch/in_order.py.jinja").render(
        function=snake(name),
        namespace=namespace,
        parameters=parameters,
        inputs=[f"{parameter}: {each.tensor}" for parameter, each in zip(parameters, sequence.inputs, strict=True)],
        parts=parts,
        results=[*map(variable, sequence.outputs)],
    )
    return {f"{snake(name)}.py": text}
