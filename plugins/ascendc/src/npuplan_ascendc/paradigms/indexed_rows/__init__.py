"""The IndexedRows paradigm: a computation on rows that are read, or written, at places that a tensor gives.

A graph either sums the rows that it picks for each token (`RowSum`), or writes each token's rows (`RowWrites`).
It may import the core's public modules and the layers below the paradigms, but no other paradigm.
"""

from npuplan import Target, UnsupportedError, hookimpl
from npuplan.graph import Graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.indexed_rows import sum_class, summing, write_class, writing
from npuplan_ascendc.paradigms.indexed_rows.sum_class import RowSum
from npuplan_ascendc.paradigms.indexed_rows.write_class import RowWrites


def normalise(graph: Graph) -> Problem | None:
    return sum_class.normalise(graph) or write_class.normalise(graph)


def kernels(shape_class: RowSum | RowWrites, target: Target) -> list[Kernel]:
    if not target.arch.facts.copy_pad:
        raise UnsupportedError(f"rows by index need DataCopyPad, which architecture {target.arch.npu_arch} lacks")
    if isinstance(shape_class, RowSum):
        return [summing.kernel(shape_class, target)]
    return [writing.kernel(shape_class, target)]


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    unverified = (
        "the scalar unit's reads of indices in GM are priced as cache hits",
        "no token is priced as padding, and no term as dropped",
    )
    return [Paradigm("IndexedRows", normalise, kernels, unverified=unverified, takes_scalars=True)]
