"""The operator as PyTorch sees it: its namespace, its schema and the C++ function that fits the schema."""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass

from npuplan import InputError, UnsupportedError
from npuplan_codegen.design import Design
from npuplan_codegen.interface import Attribute, TensorParameter
from npuplan_codegen.names import RESERVED, Names, snake

DEFAULT_NAMESPACE = "npuplan_ops"
_NAMESPACE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_MAX_NAMESPACE_CHARACTERS = 64  # our own choice: it is part of file names
# Namespaces of PyTorch and torch_npu, and what `torch.ops` and a namespace of it have as attributes of their own.
_TAKEN_NAMESPACES = frozenset(
    ("aten", "prim", "prims", "c10d", "quantized", "torch", "npu", "higher_order", "load_library", "import_module")
)
_TAKEN_NAMES = frozenset(("name",))


@dataclass(frozen=True)
class Argument:
    """A tensor argument. `tensors` are the kernel's inputs that it holds: one, or any number for a list."""

    name: str
    tensors: tuple[TensorParameter, ...]
    optional: bool = False
    is_list: bool = False
    alias: str = ""  # the schema's name for its memory, if it is updated in place

    @property
    def variable(self) -> str:
        return f"{self.name}_arg"

    @property
    def schema(self) -> str:
        mutation = f"({self.alias}!)" if self.alias else ""
        if self.is_list:
            return f"Tensor{mutation}[] {self.name}"
        return f"Tensor{mutation}{'?' if self.optional else ''} {self.name}"

    @property
    def cpp_type(self) -> str:
        if self.is_list:
            return "at::TensorList"
        return "const c10::optional<at::Tensor>&" if self.optional else "const at::Tensor&"


@dataclass(frozen=True)
class Signature:
    namespace: str
    name: str
    arguments: tuple[Argument, ...]
    attributes: tuple[Attribute, ...]
    results: tuple[TensorParameter, ...]  # torch.compile wants a tensor that is updated in place not to be returned

    @property
    def module(self) -> str:
        """The Python package whose import registers the operator."""
        return f"{self.namespace}_{self.name}"

    @property
    def schema(self) -> str:
        parameters = [each.schema for each in self.arguments]
        # Optional tensors at the end may be left out of a call.
        for index in reversed(range(len(self.arguments))):
            if not self.arguments[index].optional:
                break
            parameters[index] += "=None"
        parameters += [f"{each.kind.lower()} {each.name}={each.value!r}" for each in self.attributes]
        results = ", ".join("Tensor" for _ in self.results)
        if len(self.results) != 1:
            results = f"({results})"
        return f"{self.name}({', '.join(parameters)}) -> {results}"

    @property
    def cpp_parameters(self) -> str:
        parameters = [f"{each.cpp_type} {each.variable}" for each in self.arguments]
        parameters += [f"{'double' if each.kind == 'Float' else 'int64_t'} {each.name}_arg" for each in self.attributes]
        return ", ".join(parameters)

    @property
    def cpp_result(self) -> str:
        if not self.results:
            return "void"
        if len(self.results) == 1:
            return "at::Tensor"
        return f"std::tuple<{', '.join('at::Tensor' for _ in self.results)}>"


def signature_of(design: Design, namespace: str) -> Signature:
    interface = design.interface
    _check_namespace(namespace)
    if interface.snake in _TAKEN_NAMES:
        raise InputError(f"torch.ops cannot hold an operator named {interface.snake}; give --name another")
    if not interface.inputs:
        raise UnsupportedError(
            f"{interface.name} has no input, and PyTorch picks the device by the inputs; use --form project"
        )
    results = tuple(tensor for tensor in interface.outputs if tensor.updates is None)
    return Signature(namespace, interface.snake, _arguments(design), interface.run_time_attributes, results)


def _check_namespace(namespace: str) -> None:
    is_identifier = _NAMESPACE.fullmatch(namespace) and len(namespace) <= _MAX_NAMESPACE_CHARACTERS
    if not is_identifier or keyword.iskeyword(namespace) or namespace in RESERVED | _TAKEN_NAMESPACES:
        raise InputError(
            f"{namespace!r:.80} cannot be a namespace of torch.ops; give --namespace an identifier in lower case "
            "that is no keyword and is not PyTorch's own, such as my_ops"
        )


def _arguments(design: Design) -> tuple[Argument, ...]:
    """One for each input of op.json, whether or not the kernel has it."""
    interface = design.interface
    operator = design.shapes.job.operator
    aliases = {each.updates: f"a{each.index}" for each in interface.outputs if each.updates is not None}
    names = Names([each.name for each in interface.inputs] + [each.name for each in interface.attributes])
    left = list(interface.inputs)
    arguments = []
    for place, spec in enumerate(operator.spec["inputs"]):
        if spec.get("variadic"):
            alias = next((aliases[each.index] for each in left if each.index in aliases), "")
            arguments.append(Argument(names(place, snake(spec["name"])), tuple(left), is_list=True, alias=alias))
            left = []
        elif not left or place in operator.absent:
            arguments.append(Argument(names(place, snake(spec["name"])), (), optional=True))
        else:
            tensor = left.pop(0)
            optional = spec.get("optional", False)
            arguments.append(Argument(tensor.name, (tensor,), optional, alias=aliases.get(tensor.index, "")))
    return tuple(arguments)
