"""The price of the vector calls that the vendor's kernel makes and ours does not. Our own calls' tables give it."""

from __future__ import annotations

from npuplan import Target
from npuplan.calls import Node, node_cost
from npuplan.expr import Num, ceil_div, total
from npuplan.pricing import Price, Pricing
from npuplan.program import StockCall
from npuplan_ascendc.cost.register_vector import FLOAT_LANES, Issue, issue


def vector_cycles(pricing: Pricing) -> Num:
    """Of all the kernel's `stock_calls`, on the busiest core."""
    target = pricing.target
    calls = pricing.kernel.stock_calls
    if target.arch.facts.register_vector:  # they are instructions in the loops that our kernel has too
        issues = [Issue(call.api, "float32", call.times * ceil_div(call.elements, FLOAT_LANES)) for call in calls]
        cycles = issue(target, issues, target.params.chip["fused_issue_rate"])
    else:
        between_calls = target.params.chip["vector_call_cycles"] + pricing.overheads.get("vector_call_cycles", 0)
        cycles = total(call.times * (_call_cycles(target, call) + between_calls) for call in calls)
    return pricing.busy(Price(cycles), "V")


def _call_cycles(target: Target, call: StockCall) -> Num:
    source = "float16" if call.api == "Cast" else "float32"
    return total(node_cost(target, Node(call.api, source, (call.elements,), "float32"), "ascir_function").values())
