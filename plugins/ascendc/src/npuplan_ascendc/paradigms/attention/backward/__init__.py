"""FAGrad, the backward pass of flash attention: five products on the cube core, and softmax's gradient between them.

It is a part of the attention family, and uses that family's tensors and masks.
"""

from __future__ import annotations

from typing import Any

from npuplan import Target, hookimpl
from npuplan.graph import Graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.attention import LABELS
from npuplan_ascendc.paradigms.attention.shape_class import scale_conditions

ASSUMED = ("an atomic add by Fixpipe takes as long as a plain store",)


def _normalise(graph: Graph) -> Problem | None:
    if len(graph.outputs) != 3:
        return None
    from npuplan_ascendc.paradigms.attention.backward import shape_class  # on first use, to keep start-up short

    return shape_class.normalise(graph)


def _kernels(shape_class: Any, target: Target) -> list[Kernel]:
    from npuplan_ascendc.paradigms.attention.backward import schedules  # likewise

    return schedules.kernels(shape_class, target)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [
        Paradigm(
            "FAGrad",
            _normalise,
            _kernels,
            combines=LABELS,
            unverified=ASSUMED,
            takes_scalars=True,
            stock_like="FA",
            conditions=scale_conditions,
        )
    ]
