"""Plans, refusals and routes in words."""

from npuplan_ascendc.explain.plan import explain_bound, plan_text
from npuplan_ascendc.explain.refusal import refusal
from npuplan_ascendc.explain.route import describe

__all__ = ["describe", "explain_bound", "plan_text", "refusal"]
