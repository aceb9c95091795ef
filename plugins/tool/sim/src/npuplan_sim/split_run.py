"""Simulates a formula's kernels one after another. Each reads what the earlier ones really wrote."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from npuplan import InputError, Plan
from npuplan.instruction import Array
from npuplan.planning import SplitPlan
from npuplan.tensor import as_tensor, is_array
from npuplan_sim.inputs import as_array
from npuplan_sim.results import Finding, Result, counted


def launch_in_order(plan: SplitPlan, inputs: Any, launch: Callable[[Plan, Sequence[Array]], Result]) -> Result:
    """One result for all the kernels. A fault that stops one of them stops the rest."""
    sequence = plan.sequence
    arrays = _checked(plan, inputs)
    memory = {each.name: array for each, array in zip(sequence.inputs, arrays, strict=True)}
    results: list[Result] = []
    findings: list[Finding] = []
    for number, (call, kernel) in enumerate(zip(sequence.calls, plan.kernels, strict=True), 1):
        result = launch(kernel, [memory[each.name].reshape(each.tensor.shape) for each in call.reads])
        results.append(result)
        findings += [replace(each, message=f"in kernel {number}, {each.message}") for each in result.findings]
        if not result.completed:
            break
        memory.update(zip((each.name for each in call.writes), result.outputs, strict=True))
    last = results[-1]
    outputs = [memory[each.name].reshape(each.tensor.shape) for each in sequence.outputs] if last.completed else []
    return replace(
        last,
        kernel=f"{counted(len(results), 'kernel')} ({', '.join(each.kernel for each in results)})",
        block_dim=max(each.block_dim for each in results),
        calls=sum(each.calls for each in results),
        inputs=tuple(arrays),
        outputs=tuple(outputs),
        output_names=plan.job.graph.output_names[: len(outputs)],
        findings=tuple(findings),
        overflowed=any(each.overflowed for each in results),
        notes=tuple(dict.fromkeys(note for each in results for note in each.notes)),
        plan=plan,
    )


def _checked(plan: SplitPlan, inputs: Any) -> list[Array]:
    wanted = plan.sequence.inputs
    if isinstance(inputs, Mapping):
        inputs = [inputs.get(each.name) for each in wanted]
    arrays = [*map(as_array, [inputs] if is_array(inputs) else inputs)]
    if [*map(as_tensor, arrays)] != [each.tensor for each in wanted]:
        raise InputError(f"the plan takes arrays of {', '.join(f'{each.name}={each.tensor}' for each in wanted)}")
    return arrays
