"""The plans behind advice, the commands that repeat them, and the limits of a saving."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import npuplan
from npuplan import Plan, Target
from npuplan.configs import pairs_text
from npuplan.errors import UnsupportedError
from npuplan.tensor import tensor_text
from npuplan_profile.pricing.limits import memory_us, streaming_us
from npuplan_profile.pricing.runs import Run


def time_us(plan: Plan) -> float:
    return plan.time_us or 0


def error_ratio(plan: Plan) -> float:
    """The slow end of the prediction's 80% band, over the prediction."""
    if not (plan.band_us and plan.time_us):
        raise UnsupportedError("a prediction with no known error cannot show a saving")
    return plan.band_us[1] / plan.time_us


@dataclass(frozen=True)
class Pricer:
    """Every plan that advice quotes starts from a cold L2 at the listed clock, as `npuplan plan` does."""

    target: Target
    options: tuple[str, ...]  # that name `target` on a command line
    observed_clock_mhz: float | None

    def plan(self, run: Run, changed_attrs: Mapping[str, Any], stock: bool) -> Plan:
        return npuplan.plan(run.op, run.inputs, attrs={**run.attrs, **changed_attrs}, stock=stock, target=self.target)

    def settled_us(self, plan: Plan) -> float:
        """A plan's time in a model, where the output that it leaves in L2 has to reach the memory too."""
        read_bytes = min(plan.traffic["read"], sum(each.nbytes for each in plan.inputs if each))
        written_bytes = sum(each.nbytes for each in plan.outputs)
        soc = self.target.soc
        settled_us = max(time_us(plan), memory_us(read_bytes + written_bytes, soc))
        if read_bytes + written_bytes > soc.memories.get("L2", 0):
            return max(settled_us, streaming_us(plan, read_bytes, written_bytes))
        return settled_us

    def least_us(self, plan: Plan) -> float:
        """The least time to promise for a plan. It allows for a chip that ran below its listed clock."""
        slowdown = (self.target.soc.clock_mhz or 0) / self.observed_clock_mhz if self.observed_clock_mhz else 1
        return max(self.settled_us(plan), time_us(plan) * slowdown)

    def saving_us(self, measured_us: float, before_us: float, after: Plan) -> float:
        """For one call: the least of the predicted saving, that share of the measurement, and the gap to `after`."""
        predicted_us = before_us - self.settled_us(after)
        if predicted_us <= 0:
            return 0.0
        return max(0.0, min(predicted_us, measured_us * predicted_us / before_us, measured_us - self.least_us(after)))

    def formula_command(self, expr: str, inputs: Sequence[str]) -> str:
        return shlex.join(["npuplan", "plan", "--expr", expr, *inputs, *self.options])

    def stock_command(self, plan: Plan) -> str:
        defaults = self.target.registry.operator(plan.op).spec.get("attrs", {})
        words = ["npuplan", "plan", plan.op, *map(tensor_text, plan.inputs)]
        for name, value in plan.attrs.items():
            if value != defaults[name].get("default"):
                words += ["--attr", pairs_text({name: value})]
        return shlex.join([*words, "--stock", *self.options])
