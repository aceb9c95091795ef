"""Pointwise graph steps as vector calls: passes legalise dtypes, remove needless calls and find room for values.

This is the only pointwise lowering; prologues and epilogues use it too. Third parties' paradigms may import it.
It may import the core's public modules and `isa`, and not `tiles`.
"""

from collections.abc import Mapping, Sequence

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num
from npuplan.graph import Step, needed
from npuplan.primitives import COMPARISONS
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.lowering.legalise import POINTWISE, Legaliser
from npuplan_ascendc.lowering.peephole import shortened
from npuplan_ascendc.lowering.placement import Scratch, place
from npuplan_ascendc.lowering.tape import Operand, Temp

__all__ = ["POINTWISE", "Scratch", "compute", "granule", "needed"]


_COMPARE_GRANULE = 128  # elements: one 256-byte repeat of float16, the narrowest type that is compared


def _compares(step: Step) -> bool:
    return step.kind in COMPARISONS or step.kind == "where" or (step.kind == "cast" and step.dtype == "bool")


def granule(steps: Sequence[Step]) -> int:
    """The elements that a tile must be a multiple of: whole blocks of every dtype, whole repeats for a comparison."""
    if any(map(_compares, steps)):
        return _COMPARE_GRANULE
    return BLOCK_BYTES // min(dtypes.size(step.dtype) for step in steps)


def compute(
    k: Builder,
    scratch: Scratch,
    steps: Sequence[Step],
    sources: Mapping[int, View | Num],
    results: Mapping[int, View | str],
    count: Num,
) -> dict[int, View]:
    """Emit the steps that lead from `sources` to `results`, on `count` contiguous elements.

    A view may be wider than its step's dtype. A result given as a dtype is left in a scratch view, which the caller
    gives back. A result may share its view with a source only if the last call alone reads that source.
    """
    legaliser = Legaliser(k.target.arch, steps)
    operands: dict[int, Operand] = {}
    homes: dict[Temp, View] = {}
    for i, given in sources.items():
        if isinstance(given, View):
            temp = Temp(given.dtype)
            homes[temp] = given
            operands[i] = temp
        else:
            operands[i] = given
    result_dtypes = {i: want if isinstance(want, str) else want.dtype for i, want in results.items()}
    finals = legaliser.run(operands, result_dtypes)
    homes |= {finals[i].storage: want for i, want in results.items() if isinstance(want, View)}
    kept = {temp.storage for temp in finals.values()}
    ops = shortened(legaliser.tape.ops, kept, keep_rounding=legaliser.tape.exact_division)
    views = place(k, scratch, ops, homes, kept, count)
    return {i: views[temp.storage].reinterpret(temp.dtype) for i, temp in finals.items()}
