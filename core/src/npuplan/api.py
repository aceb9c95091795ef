"""`npuplan.plan` and `npuplan.top`: from what a caller gives to a job, and its plans."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npuplan.errors import CostError, InputError, UnsupportedError
from npuplan.ir.kernel import Kernel
from npuplan.ir.tensor import Tensor
from npuplan.search.l2 import Carried
from npuplan.search.operator import Operator
from npuplan.search.planner import Job
from npuplan.search.result import Plan
from npuplan.target.resolve import Target, resolve_target

_Search = Callable[..., list[Plan]]  # with the arguments of `Job.plans`, by name


def find_operator(op: Any, inputs: Any, target: Target, expr: str | None = None) -> tuple[Operator, list[Tensor]]:
    """The operator and tensors meant. `op` is a name, an `Operator`, a function over tensors or a kernel.

    Absent inputs are not among the tensors; the operator knows their places.
    """
    if isinstance(inputs, str) or hasattr(inputs, "dtype"):
        inputs = [inputs]
    if (op is None) == (expr is None):
        raise InputError("give either an operator or an expression")
    if isinstance(op, str | Operator):
        operator = target.registry.operator(op) if isinstance(op, str) else op
        if isinstance(inputs, Mapping):
            raise InputError(f"give {operator.name}'s inputs as a list, in order; only an expression's have names")
    else:
        from npuplan import formula  # on first use, to keep start-up short

        operator, inputs = formula.operator(expr if op is None else op, inputs)
    return operator.called_with(inputs)


def _plans(
    operator: Operator,
    tensors: Sequence[Tensor],
    attrs: Mapping[str, Any],
    target: Target,
    choose: Callable[[_Search], list[Plan]],
    is_pinned: bool,
) -> list[Plan]:
    """Of one kernel or, if a formula needs them, of several. `choose` may search the one trace many times."""
    try:
        job = Job.of(operator, tensors, attrs, target)
        if is_pinned and operator.spec.get("fused"):
            job.plans({})  # whether it is one kernel must not depend on the pins
        return choose(job.plans)
    except UnsupportedError:
        if not operator.spec.get("fused"):
            raise
    from npuplan.formula.splitting import split  # on first use, to keep start-up short
    from npuplan.search.split_plan import split_plans

    graph = operator.graph(tensors, {})
    return choose(functools.partial(split_plans, operator, graph, split(graph, target), target))


def _scheduled(plans: list[Plan], inputs: Any) -> list[Plan]:
    """A hand-written kernel's plans, timed call by call, the fastest first."""
    from npuplan.search.scheduled import with_scheduled_time  # on first use, to keep start-up short

    listed = [inputs] if isinstance(inputs, str) or hasattr(inputs, "dtype") else list(inputs)
    timed = [with_scheduled_time(each, listed) for each in plans]
    return sorted(timed, key=lambda each: math.inf if each.why_untimed else each.cycles)


def top(
    op: Any = None,
    inputs: Any = (),
    count: int = 5,
    *,
    expr: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    tiling: Mapping[str, Any] | None = None,
    cache: str | Carried = "cold",
    stock: bool = False,
    target: Target | None = None,
    needs_time: bool = True,
    **where: Any,
) -> list[Plan]:
    """Up to `count` distinct good plans, the best first. `where` names the target, as for `resolve_target`.

    If `tiling` has lists, there is one plan for each legal combination, and `Plan.candidates` ranks them all.
    A kernel that has no time is refused, unless `needs_time` is false: it may load values that were not given.
    """
    extra = [name for name, value in where.items() if value is not None]
    if target and extra:
        raise InputError(f"{extra[0]} is not an option beside target=; give it to resolve_target instead")
    target = target or resolve_target(**where)
    operator, tensors = find_operator(op, inputs, target, expr)
    for tensor in tensors:
        if tensor.dynamic:
            raise InputError(
                f"{tensor} has an unknown extent, and a plan needs sizes; give the extents that it runs with"
            )
    if count < 1:
        raise InputError(f"the number of plans must be at least 1, not {count}")

    def choose(search: _Search) -> list[Plan]:
        def best(pins: Mapping[str, Any], wanted: int) -> list[Plan]:
            found = search(tiling=pins, cache=cache, stock=stock, count=wanted)
            return _scheduled(found, inputs) if isinstance(op, Kernel) else found

        if not tiling:
            return best({}, count)
        from npuplan.search.candidates import ranked  # on first use, to keep start-up short

        return ranked(best, tiling, count)

    plans = _plans(operator, tensors, attrs or {}, target, choose, is_pinned=bool(tiling))
    for each in plans:
        if needs_time and each.why_untimed:
            raise CostError(each.why_untimed)
    return plans


def plan(
    op: Any = None, inputs: Any = (), soc: str | int | None = None, arch: str | int | None = None, **options: Any
) -> Plan:
    """The best tiling of `op` on `inputs`, and its predicted time. The options are those of `top`."""
    return top(op, inputs, 1, soc=soc, arch=arch, **options)[0]
