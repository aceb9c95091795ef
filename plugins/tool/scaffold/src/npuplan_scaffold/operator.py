"""`npuplan new op`: an operator plugin with the right signature and a placeholder formula."""

import json
import keyword
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from npuplan import dtypes
from npuplan.configs import load_json
from npuplan.errors import InputError
from npuplan.files import PathLike
from npuplan.operator import Operator
from npuplan.registry import Registry, default_registry
from npuplan.tensor import ABSENT
from npuplan_scaffold.project import Project, assemble, checked, distribution_name, render
from npuplan_scaffold.prototype import IDENTIFIER, Attribute, Parameter, Prototype, read_prototype

_FLOATS = ("float16", "bfloat16", "float32")
_X1, _X2, _Y = (Parameter(name, "required", _FLOATS, ("ND",) * len(_FLOATS)) for name in ("x1", "x2", "y"))
_DEFAULT = Prototype((_X1, _X2), (_Y,))
_DENSE = frozenset({"ND", "NC", "NCL", "NCHW", "NHWC", "NCDHW", "NDHWC"})


class _AttributeType(NamedTuple):
    json_name: str  # in op.json
    annotation: str  # in Python
    example: object


# By msopgen's name for the type.
_ATTRIBUTES = {
    "int": _AttributeType("int", "int", 1),
    "float": _AttributeType("float", "float", 1.0),
    "bool": _AttributeType("bool", "bool", False),
    "string": _AttributeType("string", "str", ""),
    "type": _AttributeType("dtype", "str", "float32"),
    "list_int": _AttributeType("list_int", "tuple[int, ...]", [1]),
}
# What the generated functions use besides their parameters.
_RESERVED = frozenset({*keyword.kwlist, "attrs", "result", "output_dtypes"})


def new_op(name: str, *, prototype: PathLike | None = None, registry: Registry | None = None) -> Project:
    """A plugin for the operator `name`. A prototype gives its signature; no file says what it computes."""
    checked("an operator", name, IDENTIFIER, "use a letter followed by up to 63 letters, digits and _, such as MyGelu")
    signature = read_prototype(prototype, name) if prototype else _DEFAULT
    registry = registry or default_registry()
    distribution = distribution_name("op", _snake(name))
    if registry.has(f"op.{name}"):
        raise InputError(f"an operator named {name} is already installed; choose another name, such as {name}Custom")
    if any(plugin.distribution and plugin.distribution.name == distribution for plugin in registry.plugins):
        raise InputError(f"{distribution} is already installed, and this plugin would replace it; choose another name")
    if not (signature.inputs and signature.outputs):
        missing = "output_desc" if signature.inputs else "input_desc"
        raise InputError(f"{prototype}: {missing} is empty; a graph operator computes outputs from inputs")

    notes: list[str] = []
    columns = _columns(signature, notes)
    inputs = _inputs(signature.inputs, columns, notes)
    outputs = _outputs(signature, columns, notes)
    attrs = _attributes(signature.attributes, notes)
    required = [i for i, each in enumerate(inputs) if not each.get("optional")]
    example = next((column for dtype in _FLOATS for column in columns if column[0] == dtype), columns[0])
    needed = [each for each in signature.attributes if each.name in attrs and "default" not in attrs[each.name]]
    given = {each.name: _ATTRIBUTES[each.type].example for each in needed}
    example_inputs = [f"{example[i]}:37x1003" if i in required else ABSENT for i in range(required[-1] + 1)]
    spec = {
        "format_version": 1,
        "name": name,
        "summary": "a placeholder: the sum of its required inputs",
        "paradigms": ["Broadcast"],
        "inputs": inputs,
        "outputs": outputs,
        **({"attrs": attrs} if attrs else {}),
        "examples": [{"inputs": example_inputs, **({"attrs": given} if given else {})}],
    }
    try:
        Operator(load_json(spec, "op"), print, print).attributes(given)
    except InputError as error:
        raise InputError(f"{prototype}: a default_value is wrong: {error}") from None
    package = distribution.replace("-", "_")
    todo = "write build and golden in" if prototype else "declare yours in op.json, and write build and golden in"
    notes.insert(0, f"It adds up its {len(inputs)} inputs for now: {todo} src/{package}/__init__.py.")
    table = {tuple(column[i] for i in required): column[len(inputs) :] for column in reversed(columns)}
    return assemble(
        distribution,
        f"op.{name}",
        f"the operator {name}",
        source=_source(name, inputs, signature.attributes, attrs, dict(reversed(table.items()))),
        data={"op.json": spec},
        tests=render("test_op", name=name, outputs=json.dumps(example[len(inputs) :])),
        notes=notes,
    )


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _unique(name: str, taken: Collection[str], suffix: str) -> str:
    return _unique(name + suffix, taken, suffix) if name in taken else name


def _columns(signature: Prototype, notes: list[str]) -> list[tuple[str, ...]]:
    """The supported combinations, each the dtypes of the inputs and then of the outputs."""
    tensors = (*signature.inputs, *signature.outputs)
    columns = list(dict.fromkeys(zip(*(tensor.dtypes for tensor in tensors), strict=True)))
    foreign = sorted({dtype for column in columns for dtype in column} - dtypes.BITS.keys())
    kept = [column for column in columns if set(column).isdisjoint(foreign)]
    if not kept:
        raise InputError(f"every combination of types has one that npuplan lacks: {', '.join(foreign)}")
    if foreign:
        notes.append(f"Combinations with {', '.join(foreign)} are left out: npuplan has no such dtype.")
    if blocked := sorted({each for tensor in tensors for each in tensor.formats} - _DENSE):
        notes.append(f"npuplan plans dense tensors: give those in {', '.join(blocked)} by their stored shapes.")
    return kept


def _inputs(given: Sequence[Parameter], columns: list[tuple[str, ...]], notes: list[str]) -> list[dict[str, Any]]:
    """Inputs are passed by position, so only the last one can be dynamic. The placeholder needs the first."""
    inputs = []
    for i, tensor in enumerate(given):
        entry: dict[str, Any] = {"name": tensor.name, "dtypes": list(dict.fromkeys(column[i] for column in columns))}
        if tensor.kind == "optional" and i:
            entry["optional"] = True
        elif tensor.kind == "dynamic" and i == len(given) - 1:
            entry["variadic"] = True
        elif tensor.kind != "required":
            notes.append(f"The {tensor.kind} input {tensor.name} is one required tensor here: inputs go by position.")
        inputs.append(entry)
    return inputs


def _outputs(signature: Prototype, columns: list[tuple[str, ...]], notes: list[str]) -> list[dict[str, Any]]:
    """In a prototype, an output with the name of an input is that input, updated in place."""
    input_places = {tensor.name: place for place, tensor in enumerate(signature.inputs)}
    taken = {*input_places, *(each.name for each in signature.outputs)}
    outputs = []
    for place, tensor in enumerate(signature.outputs, len(signature.inputs)):
        entry = {"name": tensor.name}
        twin = input_places.get(tensor.name)
        if twin is not None:
            same_dtype = all(column[twin] == column[place] for column in columns)
            if same_dtype and signature.inputs[twin].kind == "required":
                entry["updates"] = tensor.name
            else:
                entry["name"] = _unique(tensor.name[:56], taken, "_out")
                taken.add(entry["name"])
                notes.append(f"The output {tensor.name} is a tensor of its own here, named {entry['name']}.")
        if tensor.kind != "required":
            notes.append(f"The {tensor.kind} output {tensor.name} is one required tensor here.")
        outputs.append(entry)
    return outputs


def _attributes(given: Sequence[Attribute], notes: list[str]) -> dict[str, dict[str, Any]]:
    attrs: dict[str, dict[str, Any]] = {}
    for each in given:
        if each.type not in _ATTRIBUTES:
            notes.append(f"The attribute {each.name} is left out: op.json has no type {each.type}.")
        else:
            attrs[each.name] = {"type": _ATTRIBUTES[each.type].json_name}
            if not each.required or each.default is not None:
                attrs[each.name]["default"] = each.default
    return attrs


def _source(
    name: str,
    inputs: list[dict[str, Any]],
    attributes: Sequence[Attribute],
    attrs: dict[str, dict[str, Any]],
    table: dict[tuple[str, ...], tuple[str, ...]],
) -> str:
    """The plugin's module. `table` maps the required inputs' dtypes to the outputs'."""
    taken = {*_RESERVED, *attrs}
    parameters = []  # {0} stands for the type of a tensor, which differs between build and golden
    operands = []
    for place, entry in enumerate(inputs):
        variable = _unique(entry["name"], taken, "_")
        taken.add(variable)
        if entry.get("optional"):
            may_be_left_out = all(later.get("optional") for later in inputs[place:])
            parameters.append(f"{variable}: {{0}} | None" + (" = None" if may_be_left_out else ""))
        elif entry.get("variadic"):
            parameters.append(f"*{variable}: {{0}}")
            operands.append(f"{variable}[0]")
        else:
            parameters.append(f"{variable}: {{0}}")
            operands.append(variable)
    named = [each for each in attributes if each.name in attrs and each.name not in _RESERVED]
    if named and not inputs[-1].get("variadic"):
        parameters.append("*")
    for each in named:
        annotation = _ATTRIBUTES[each.type].annotation
        if None in attrs[each.name].values():
            annotation += " | None"
        parameters.append(f"{each.name}: {annotation}")
    if len(named) < len(attrs):
        parameters.append("**attrs: Any")

    count = len(next(iter(table.values())))
    values = {
        "name": name,
        "build_parameters": ", ".join(parameters).format("Value"),
        "golden_parameters": ", ".join(parameters).format("Any"),
        "total": " + ".join(operands),
    }
    if count == 1 and all(len({*given, *result}) == 1 for given, result in table.items()):
        return render("op", **values)
    return render(
        "op_columns",
        **values,
        table="\n".join(f"    {given!r}: {result!r},".replace("'", '"') for given, result in table.items()),
        operands=", ".join(operands),
        results=", ".join(["result"] * count),
    )
