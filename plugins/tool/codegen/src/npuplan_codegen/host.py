"""The parts of the host files that are printed from shapes: inference, checks and the choice of a schedule."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npuplan.expr import Expr, Num, eq, substitute, variables
from npuplan.formats import nz_shape
from npuplan.graph import Shape
from npuplan_codegen import run_time
from npuplan_codegen.cpp_printer import ATOM, HostPrinter, variable_name
from npuplan_codegen.interface import Interface, TensorParameter, shown
from npuplan_codegen.names import Names, camel
from npuplan_codegen.schedules import Solution
from npuplan_codegen.shapes import LEAD, Place, Shapes, at
from npuplan_codegen.statements import Statements

_TEMPLATE_LOCALS = ("context", "extents", "sizes", "best", "tiling", "call", "refusal", "variant")


class Guards(NamedTuple):
    """A schedule's conditions in C++; "" where one never holds, and "true" where it always does."""

    applies: str
    stock: str


class Choice(NamedTuple):
    """The code that decides which schedules to search."""

    declarations: list[str]
    guards: dict[int, Guards]  # by tiling key


class Circumstance(NamedTuple):
    """A member of `Extents` that is no extent."""

    member: str
    code: str  # that reads it in the tiler
    default: float


class InferenceRead(NamedTuple):
    """An input's extent that shape inference reads."""

    name: str
    input_index: int
    axis: int  # negative: counted from the end, since the rank may be unknown


class Host:
    """The templates call these methods. A printed expression names an extent as a local, or as `extents.<name>`."""

    def __init__(self, shapes: Shapes, interface: Interface, solution: Solution) -> None:
        self._shapes = shapes
        self._interface = interface
        self._solution = solution
        self._names = Names(_TEMPLATE_LOCALS)
        # The C++ name of each extent that is read at run time.
        self.unknowns = {name: self._extent_name(name, place) for name, place in shapes.unknowns.items()}
        variable_of = shapes.job.run_time.variables
        self._attributes = {variable_of[each.given]: each for each in interface.run_time_attributes}
        # The members of `Extents`, which is all that the search is given.
        self._members = self.unknowns | {
            name: self._names(name) for name in (*run_time.CHIP_MEMBERS, *self._attributes)
        }
        self._on_locals = HostPrinter(self._shown_name)
        self._on_members = HostPrinter(lambda name: f"extents.{self._members[name]}")
        self._on_call = HostPrinter(self._read_in_tiler)
        self.any_rank_input = next((tensor for tensor in interface.inputs if tensor.any_rank), None)

    def _extent_name(self, name: str, place: Place) -> str:
        if name == variable_name(LEAD):
            return self._names(name)
        tensor = self._interface.inputs[place.input_index]
        axis = f"last{len(tensor.shape) - place.axis}" if tensor.any_rank else f"dim{place.axis}"
        return self._names(name, camel(f"{tensor.name}_{axis}"))

    def _shown_name(self, name: str) -> str:
        return self._attributes[name].name if name in self._attributes else self.unknowns[name]

    def _read_in_tiler(self, name: str) -> str:
        if name not in self._attributes:
            return f"extents.{self._members[name]}"
        attribute = self._attributes[name]
        member = f"call.{attribute.member}"
        return member if attribute.kind == "Float" else f"static_cast<double>({member})"

    def circumstances(self) -> list[Circumstance]:
        """What the search is given beside the extents."""
        planned = run_time.planned_cores(self._shapes.job.target)
        cores = [
            Circumstance(self._members[name], f"chip.{member}", planned[name])
            for name, member in run_time.CHIP_MEMBERS.items()
        ]
        attributes = [
            Circumstance(self._members[name], self._read_in_tiler(name), attribute.value)
            for name, attribute in self._attributes.items()
        ]
        return cores + attributes

    def attribute_conditions(self) -> dict[str, str]:
        """What the run-time attributes must meet, each with how a message shows it."""
        return {
            self._on_call.test(condition).within(ATOM): self._on_locals.test(condition).code
            for condition in self._shapes.job.run_time.conditions
        }

    def static_fields(self) -> dict[str, str]:
        """The tiling data of static shapes, by member. It holds only what is worked out from attributes."""
        if self.unknowns:
            return {}
        (schedule,) = self._solution.schedules
        sizes = self._shapes.job.problem.sizes
        return {field.name: self._on_call.operand(sizes[name]).code for name, field in schedule.fields.items()}

    def shown(self, tensor: TensorParameter) -> str:
        return shown(tensor.shape, lambda extent: self._on_locals.operand(extent).code)

    def dims(self, tensor: TensorParameter) -> str:
        """The local that holds an input's extents."""
        return self._names(("dims", tensor.index), camel(f"{tensor.name}_dims"))

    def attribute(self, name: str) -> str:
        """The local that points to an attribute's value."""
        return self._names(("attribute", name), camel(f"{name}_attr"))

    def expected(self, tensor: TensorParameter) -> str:
        """The extents that an input must have, with ANY where one is first read."""
        return _braced(
            self._expected_extent(Place(tensor.index, axis), extent) for axis, extent in enumerate(tensor.shape)
        )

    def _expected_extent(self, place: Place, extent: Num) -> str:
        if not isinstance(extent, Expr):
            return str(extent)
        first_place = self._shapes.unknowns[variable_name(extent)]
        return "ANY" if place == first_place else self._extent_at(first_place)

    def _extent_at(self, place: Place) -> str:
        return f"{self.dims(self._interface.inputs[place.input_index])}[{place.axis}]"

    def repeats(self, tensor: TensorParameter) -> bool:
        """Whether an extent that is first read from this input appears in it again."""
        return f"{self.dims(tensor)}[" in self.expected(tensor)

    def reads(self) -> dict[str, str]:
        """The members of `Extents`, with the code that reads each."""
        return {self.unknowns[name]: self._extent_at(place) for name, place in self._shapes.unknowns.items()}

    def assumptions(self) -> dict[str, str]:
        """Conditions that tie extents together, each with how a message shows it."""
        conditions = [eq(left, right) for left, right in self._shapes.job.graph.equal]
        return {
            self._on_members.test(condition).within(ATOM): self._on_locals.test(condition).code
            for condition in conditions
            if condition != 1
        }

    def elements(self, tensor: TensorParameter) -> str:
        return self._on_members.operand(math.prod(tensor.shape)).code

    def output_dims(self, tensor: TensorParameter) -> str:
        """An output's shape, for the tiler. One of any rank has the inputs' leading extents in it."""
        if not tensor.any_rank:
            return _braced(map(self._whole, tensor.shape))
        axis = _lead_axis(tensor.shape)
        before = _braced(map(self._whole, tensor.shape[:axis]))
        after = _braced(map(self._whole, tensor.shape[axis + 1 :]))
        return f"Joined({before}, leadingDims, {after})"

    def _whole(self, extent: Num) -> str:
        if not isinstance(extent, Expr):
            return str(extent)
        return f"static_cast<int64_t>({self._on_members.operand(extent).code})"

    def tiler_code(self) -> str:
        """The expressions that the tiler has, for finding the helpers that they call."""
        conditions = [*self.assumptions(), self.too_large(), *self.attribute_conditions()]
        values = [*map(self.output_dims, self._interface.outputs), *self.static_fields().values()]
        return " ".join(conditions + values)

    def too_large(self) -> str:
        """The condition that a tensor has too many elements. An empty axis counts as 1, so every extent is limited."""
        counts = [math.prod(extent for extent in tensor.shape if extent != 0) for tensor in self._interface.tensors]
        codes = dict.fromkeys(self._on_members.operand(count).code for count in counts if isinstance(count, Expr))
        return " || ".join(f"{code} > MAX_ELEMENTS" for code in codes)

    def sizes(self, code: str) -> dict[str, str]:
        """The members of `Sizes` that `code` or a schedule's search reads, with their values."""
        searches = [schedule.search.body for schedule in self._solution.schedules if schedule.search]
        read = set(re.findall(r"\bsizes\.(\w+)", " ".join([code, *searches])))
        members = self._solution.members
        return {
            members[name]: self._on_members.operand(size).code
            for name, size in self._shapes.job.problem.sizes.items()
            if members[name] in read
        }

    def choice(self) -> Choice:
        sizes = self._shapes.job.problem.sizes
        fixed = {name: size for name, size in sizes.items() if not isinstance(size, Expr)}
        statements = Statements()
        conditions = {}
        for schedule in self._solution.schedules:
            applies = substitute(schedule.kernel.applies, fixed)
            stock = substitute(schedule.kernel.stock, fixed)
            always_applies = not isinstance(applies, Expr) and applies != 0
            if always_applies:  # it is searched anyway
                stock = 0
            statements.titles.setdefault(applies, camel(f"{schedule.name}_applies"))
            statements.titles.setdefault(stock, camel(f"{schedule.name}_is_stock"))
            conditions[schedule.key] = (applies, stock)
        statements.share((condition, 0) for pair in conditions.values() for condition in pair)

        def code_of(condition: Num) -> str:
            return "" if condition == 0 else statements.test(condition).code

        guards = {key: Guards(code_of(applies), code_of(stock)) for key, (applies, stock) in conditions.items()}
        return Choice([*statements.given(self._solution.members), *statements.lines[0]], guards)

    def inference_reads(self) -> Iterator[InferenceRead]:
        """The extents that outputs depend on."""
        needed = variables(*(extent for tensor in self._interface.outputs for extent in tensor.shape))
        for name, place in self._shapes.unknowns.items():
            if name in needed and name != variable_name(LEAD):
                rank = len(self._interface.inputs[place.input_index].shape)
                yield InferenceRead(self.unknowns[name], place.input_index, place.axis - rank)

    def before_lead(self, shape: Shape) -> str:
        """An output's extents before its leading axes; all of them if it has none."""
        return _braced(map(self._inferred, shape[: _lead_axis(shape)]))

    def after_lead(self, shape: Shape) -> str:
        return _braced(map(self._inferred, shape[_lead_axis(shape) + 1 :]))

    def _inferred(self, extent: Num) -> str:
        """An output's extent, which is unknown while any that it depends on is."""
        code = self._on_locals.operand(extent).code
        if not isinstance(extent, Expr) or extent.op == "var":
            return code
        operands = _braced(self.unknowns[name] for name in variables(extent))
        return f"Derived({operands}, {code})"

    def sample(self, tensor: TensorParameter) -> str:
        """The shape that the package's own tests use."""
        return _braced(map(str, at(tensor.shape, self._solution.sample)))

    def stored_sample(self, tensor: TensorParameter) -> str:
        """The storage shape of that."""
        shape = at(tensor.shape, self._solution.sample)
        return _braced(map(str, nz_shape(shape, tensor.dtype) if tensor.is_fractal else shape))


def _lead_axis(shape: Shape) -> int:
    return next((axis for axis, extent in enumerate(shape) if extent is LEAD), len(shape))


def _braced(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"
