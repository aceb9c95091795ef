"""Several operators as one kernel, for a tool that advises fusing them."""

from npuplan.formula.composition import as_formula, equal_calls, spelled_operator

__all__ = ["as_formula", "equal_calls", "spelled_operator"]
