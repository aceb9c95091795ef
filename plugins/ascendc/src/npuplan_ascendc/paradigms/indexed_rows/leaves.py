"""Finds the tensors behind the steps of a graph."""

from collections.abc import Sequence

from npuplan.graph import Step, before_reshapes


def input_behind(steps: Sequence[Step], index: int) -> int | None:
    """The input that a step is, perhaps under another shape."""
    origin = before_reshapes(steps, index)
    return origin if steps[origin].kind == "input" else None
