"""The operator as the vendor's framework sees it: its type, tensors and attributes, under names that are safe."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuplan import UnsupportedError
from npuplan.expr import Expr, Num
from npuplan.formats import FRACTAL_NZ, ND
from npuplan.graph import Shape, format_of
from npuplan.planning import Job
from npuplan_codegen import vendor_names
from npuplan_codegen.names import pascal, snake
from npuplan_codegen.shapes import LEAD
from npuplan_codegen.text import prose

# The values of the vendor's enum ge::DataType.
_GE_NUMBERS = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 6,
    "uint16": 7,
    "uint32": 8,
    "int64": 9,
    "uint64": 10,
    "float64": 11,
    "bool": 12,
    "complex64": 16,
    "bfloat16": 27,
    "int4": 29,
    "uint1": 30,
    "complex32": 33,
    "hifloat8": 34,
    "float8_e5m2": 35,
    "float8_e4m3fn": 36,
    "float8_e8m0": 37,
    "float4_e2m1": 40,
    "float4_e1m2": 41,
}
_GE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "BF16"}  # where it is not the dtype's own
_CPP_TYPES = {
    "Int": "int64_t",
    "Float": "float",
    "Bool": "bool",
    "String": "std::string",
    "ListInt": "std::vector<int64_t>",
}
_MAX_INT_ATTRIBUTE = np.iinfo("int64").max
_MAX_FLOAT_ATTRIBUTE = np.finfo("float32").max.item()


@dataclass(frozen=True)
class TensorParameter:
    """An input or an output. `shape` is symbolic."""

    name: str
    index: int
    dtype: str
    shape: Shape
    updates: int | None = None  # of an output: the index of the input that it overwrites
    input_name: str = ""  # of that input
    format: str = ND

    @property
    def public_name(self) -> str:
        """Its name in the prototype. There, an output that has an input's name updates that input in place."""
        return self.input_name or self.name

    @property
    def ge(self) -> str:
        """Its dtype as a ge::DataType."""
        return f"DT_{_GE_NAMES.get(self.dtype, self.dtype.upper())}"

    @property
    def is_fractal(self) -> bool:
        """Whether it lies in FRACTAL_NZ. `shape` is then the logical one, which the vendor calls the origin shape."""
        return self.format == FRACTAL_NZ

    @property
    def any_rank(self) -> bool:
        return any(extent is LEAD for extent in self.shape)


@dataclass(frozen=True)
class Attribute:
    """The kernel is built for this one value, unless it takes the attribute at run time."""

    name: str
    index: int
    kind: str  # Int, Float, Bool, String or ListInt
    value: Any  # of the Python type that `kind` stands for
    shown: str  # the value, for a person to read
    given: str  # its name in the operator
    run_time: bool = False  # `value` is then the default

    @property
    def member(self) -> str:
        """Its name in the tiler's `Call`."""
        return self.name

    @property
    def has_default(self) -> bool:
        """The vendor's build pastes a default into Python and C with no escaping, so only plain text can be one."""
        return self.kind != "String" or re.fullmatch(r"[A-Za-z0-9_.,:+/-]*", self.value) is not None

    @property
    def cpp(self) -> str:
        if self.kind == "ListInt":
            return "{" + ", ".join(map(str, self.value)) + "}"
        if self.kind == "String":
            return string_literal(self.value)
        if self.kind == "Float":
            return f"{np.float32(self.value)!s}f"
        return json.dumps(self.value)

    @property
    def cpp_type(self) -> str:
        return _CPP_TYPES[self.kind]


def string_literal(text: str) -> str:
    """`text` in C++."""
    return '"' + "".join(map(_escaped, text.encode())) + '"'


def _escaped(byte: int) -> str:
    """One byte of a C++ string literal. A question mark could start a trigraph."""
    character = chr(byte)
    if character.isascii() and character.isprintable() and character not in '"\\?':
        return character
    return f"\\{byte:03o}"


@dataclass(frozen=True)
class Interface:
    name: str
    inputs: tuple[TensorParameter, ...]
    outputs: tuple[TensorParameter, ...]
    attributes: tuple[Attribute, ...]

    @property
    def snake(self) -> str:
        return snake(self.name)

    @property
    def fixed_attributes(self) -> tuple[Attribute, ...]:
        return tuple(each for each in self.attributes if not each.run_time)

    @property
    def run_time_attributes(self) -> tuple[Attribute, ...]:
        return tuple(each for each in self.attributes if each.run_time)

    @property
    def tensors(self) -> tuple[TensorParameter, ...]:
        return self.inputs + self.outputs

    @property
    def has_fractals(self) -> bool:
        return any(tensor.is_fractal for tensor in self.tensors)


def interface_of(job: Job, name: str | None) -> Interface:
    """`name` is the operator type to register; by default the operator's own."""
    graph = job.graph
    type_name = vendor_names.type_name(pascal(job.operator.name) if name is None else name)
    safe_name = vendor_names.Parameters(type_name, graph.output_names)

    inputs = []
    for index, step in enumerate(graph.inputs):
        given = graph.steps[step].attrs.name
        tensor = TensorParameter(safe_name("input", index, given), index, graph.steps[step].dtype, graph.shapes[step])
        inputs.append(replace(tensor, format=format_of(graph, step)))
    outputs = []
    updates = job.operator.updates(graph)
    for index, (given, step) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        updated = inputs[updates[index]] if index in updates else None
        own_name = safe_name("output", index, f"{updated.name}_ref" if updated else given)
        output = TensorParameter(own_name, index, graph.steps[step].dtype, graph.shapes[step])
        output = replace(output, format=format_of(graph, step))
        outputs.append(replace(output, updates=updated.index, input_name=updated.name) if updated else output)
    # An attribute that is None is left out of the definition, so it cannot be set.
    values = {given: value for given, value in job.attrs.items() if value is not None}
    attributes = []
    for index, (given, value) in enumerate(values.items()):
        spec_type = job.operator.spec["attrs"][given]["type"]
        if not _fits(spec_type, value):
            raise UnsupportedError(f"attribute {given} is too large for an operator's definition")
        attribute = _attribute(safe_name("attr", index, given), given, index, spec_type, value)
        attributes.append(replace(attribute, run_time=given in job.run_time.variables))
    return Interface(type_name, tuple(inputs), tuple(outputs), tuple(attributes))


def _fits(spec_type: str, value: Any) -> bool:
    """Whether the definition's C++ type holds the value."""
    if spec_type == "float":
        return math.isnan(value) or bool(abs(value) <= _MAX_FLOAT_ATTRIBUTE)
    if spec_type == "int":
        return bool(abs(value) <= _MAX_INT_ATTRIBUTE)
    if spec_type == "list_int":
        return all(_fits("int", number) for number in value)
    return True


def _attribute(name: str, given: str, index: int, spec_type: str, value: Any) -> Attribute:
    """`spec_type` is the attribute's type in op.json."""
    if spec_type == "dtype":
        number = _GE_NUMBERS[value]
        return Attribute(name, index, "Int", number, shown=f"{number} ({value})", given=given)
    text = value if spec_type == "string" else json.dumps(value)
    return Attribute(name, index, pascal(spec_type), value, shown=prose(text), given=given)


def shown(shape: Shape, print_extent: Callable[[Expr], str]) -> str:
    """A symbolic shape for a person to read."""

    def text_of(extent: Num) -> str:
        if extent is LEAD:
            return "..."
        return print_extent(extent) if isinstance(extent, Expr) else str(extent)

    return f"[{', '.join(map(text_of, shape))}]"
