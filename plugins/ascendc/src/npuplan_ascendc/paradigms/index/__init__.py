"""The IndexGather paradigm. Any axis is the middle one of y[outer, count, inner] = x[outer, indices[count], inner].

A negative index counts from the end of the axis.
It may import the core's public modules and the layers below the paradigms, but no other paradigm.
"""

from collections.abc import Iterator

from npuplan import Target, hookimpl
from npuplan.builder import Builder
from npuplan.paradigm import Paradigm
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.index import copies
from npuplan_ascendc.paradigms.index.shape_class import Gather, ShapeClass, normalise


def kernels(shape_class: ShapeClass, target: Target) -> Iterator[Kernel]:
    if shape_class.empty:
        k = Builder("empty", target)
        Gather.declare(k, shape_class)
        yield k.finish()
        return
    if not shape_class.single_elements:
        yield copies.rows(shape_class, target)
    if target.arch.facts.simt:
        from npuplan_ascendc.paradigms.index import threads  # other chips need not load the SIMT layer

        yield from threads.kernels(shape_class, target)
        return
    carrier = copies.table_dtype(shape_class, target.arch)
    if carrier is not None:
        yield copies.table(shape_class, target, carrier)
    yield copies.scalar(shape_class, target)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    unverified = (
        "SIMT is priced for random indices, each of which takes a line of its own",
        "the scalar unit's reads of GM are priced as cache hits, which flatters a large table",
    )
    return [Paradigm("IndexGather", normalise, kernels, unverified=unverified)]
