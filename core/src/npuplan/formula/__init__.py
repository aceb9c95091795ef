"""Operators made on the spot: from a formula, a Python function over tensors, or a hand-written kernel.

`parser` reads a formula's text. `splitting` makes several kernels of one that needs them: `dataflow` prepares its
steps, `partition` groups them, and `printer` writes each group as a formula.
`composition` goes the other way, from several operators to one formula.
This package may import `ir` and `search`.
"""

import dataclasses
from typing import Any

from npuplan.errors import InputError
from npuplan.formula.baseline import saving
from npuplan.formula.fused import formula_operator
from npuplan.formula.hand_written import kernel_operator
from npuplan.ir.builder import Builder
from npuplan.ir.kernel import Kernel
from npuplan.ir.tensor import Tensor
from npuplan.search.operator import Operator

__all__ = ["operator"]


def operator(what: Any, inputs: Any) -> tuple[Operator, list[Tensor]]:
    """The operator that computes `what`, and its inputs in order. `inputs` is a list, or a mapping by name."""
    if isinstance(what, Kernel):
        return kernel_operator(what, inputs)
    if isinstance(what, Builder):
        raise InputError(f"{what.name} is still a builder; give the kernel that its finish() returns")
    fused, tensors = formula_operator(what, inputs)
    return dataclasses.replace(fused, fusion_saving=saving), tensors
