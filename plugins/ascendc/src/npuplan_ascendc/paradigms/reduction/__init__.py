"""The Reduction paradigm: pointwise steps, broadcasts and reductions over one set of axes, in one kernel.

- From a graph to a shape class: `normalise`, with `indirect`, `axes` and `rewriter`, makes a `shape_class`.
- The schedules: `schedules` lists them, and `schedule_builder` declares their knobs.
- Their loops: `resident` and `streamed`, over the `windows` of a core. `queues` and `packing` move the tiles.
  `totals` reduces across them.
- On one `tile`: `values` orders the steps, which `spreading` and `folding` compute in UB, or `registers` fuses.

It may import the core's public modules, `isa`, `lowering`, `tiles` and `stock`, and no other paradigm.
"""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm

UNVERIFIED = (
    "every core of a launch is resident at once, so that SyncAll returns",
    "cores may store neighbouring results, less than a block apart, with DataCopyPad",
)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    # Imported here, since every plan loads this package for its instructions.
    from npuplan_ascendc.paradigms.reduction.normalise import normalise
    from npuplan_ascendc.paradigms.reduction.schedules import kernels

    return [Paradigm("Reduction", normalise, kernels, unverified=UNVERIFIED, takes_scalars=True)]
