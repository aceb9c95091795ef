"""Output shapes as C++ over c10::SymInt, so that torch.compile keeps a size symbolic instead of fixing it."""

from __future__ import annotations

from npuplan import UnsupportedError
from npuplan.expr import Expr, Num, terms_of
from npuplan_codegen.cpp_printer import variable_name
from npuplan_codegen.interface import Interface, TensorParameter
from npuplan_codegen.shapes import LEAD, Shapes

# SymInt's `/` rounds down.
_OPERATIONS = {
    "mul": "({0} * {1})",
    "floordiv": "({0} / {1})",
    "ceildiv": "(({0} + {1} - 1) / {1})",
    "mod": "({0} % {1})",
    "min": "{0}.min({1})",
    "max": "{0}.max({1})",
}


class MetaShapes:
    """The code reads `inputs`, a vector of tensors."""

    def __init__(self, shapes: Shapes, interface: Interface) -> None:
        self._places = shapes.unknowns
        self._inputs = interface.inputs

    def sizes(self, tensor: TensorParameter) -> str:
        """An output's sizes, as a `SymSizes`."""
        if not tensor.any_rank:
            return self._listed(tensor.shape)
        axis = next(axis for axis, extent in enumerate(tensor.shape) if extent is LEAD)
        before = self._listed(tensor.shape[:axis])
        after = self._listed(tensor.shape[axis + 1 :])
        return f"Joined({before}, {self._leading()}, {after})"

    def _leading(self) -> str:
        source = next(each for each in self._inputs if each.any_rank)
        return f"LeadingSizes(inputs[{source.index}], {len(source.shape) - 1})"

    def _listed(self, extents: tuple[Num, ...]) -> str:
        return "SymSizes{" + ", ".join(map(self._extent, extents)) + "}"

    def _extent(self, extent: Num) -> str:
        if not isinstance(extent, Expr):
            return f"c10::SymInt({int(extent)})"
        if extent is LEAD:
            return f"c10::multiply_integers({self._leading()})"
        if extent.op == "var":
            place = self._places[variable_name(extent)]
            rank = len(self._inputs[place.input_index].shape)
            # Counted from the end, since the rank may be open.
            return f"inputs[{place.input_index}].sym_size({place.axis - rank})"
        if extent.op == "sum" and not extent.real:
            return self._sum(extent)
        if extent.op in _OPERATIONS and not extent.real:
            return _OPERATIONS[extent.op].format(*map(self._extent, extent.args))
        raise UnsupportedError(f"PyTorch cannot trace the output extent {extent}; fix the extents that it depends on")

    def _sum(self, extent: Expr) -> str:
        parts = []
        for weight, term in terms_of(extent):
            code = self._extent(term)
            parts.append(code if weight == 1 else f"{code} * {self._extent(weight)}")
        constant = extent.args[0]
        if constant != 0:
            parts.append(self._extent(constant))
        return f"({' + '.join(parts)})"
