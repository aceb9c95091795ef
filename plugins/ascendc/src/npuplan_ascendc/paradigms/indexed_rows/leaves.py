"""Finds the tensors behind the steps of a graph."""

from collections.abc import Sequence

from npuplan.graph import Step


def unshaped(steps: Sequence[Step], index: int) -> int:
    """The step that holds the same elements in the same order, before any reshape."""
    while steps[index].kind == "reshape":
        (index,) = steps[index].inputs
    return index


def input_behind(steps: Sequence[Step], index: int) -> int | None:
    """The input that a step is, perhaps under another shape."""
    origin = unshaped(steps, index)
    return origin if steps[origin].kind == "input" else None
