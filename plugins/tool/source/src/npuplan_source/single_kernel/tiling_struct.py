"""Which struct a kernel reads through a plain GM pointer, and which tiling keys it has.

The patterns are what the macros of include/npuplan/tiling.h expand to.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from npuplan import InputError
from npuplan_source.single_kernel.outline import IDENTIFIER, Kernel, Outline

REGISTERED = "npuplan_registered_tiling"
_READ = re.compile(r"::npuplan::TilingAt<(?P<type>[^;()]+)>\((?P<address>[^;]*?)\)")
_REGISTRATION = re.compile(rf"using {REGISTERED} = ([^;]+);")
_KEY_TEST = re.compile(r"== \(((?:[^()]|\([^()]*\))*)\) \+ npuplan_key_mark")
_TASK_TYPE = re.compile(r'::npuplan::TaskTypeOfKey\(([^,]+), "(\w+)"\)')
_ELSE = re.compile(r"\}\s*else\b")
_INTEGER = re.compile(r"\(?\s*(0[xX][0-9a-fA-F]+|[1-9][0-9]*|0)[uUlL]*\s*\)?")


@dataclass(frozen=True)
class TilingPointer:
    """A parameter of the type GM_ADDR, and the struct that it points to."""

    parameter: str
    struct: str


def literal_value(text: str) -> int | None:
    literal = _INTEGER.fullmatch(text.strip())
    return int(literal[1], 0) if literal else None


def _key_value(text: str, outline: Outline) -> int | None:
    constant = IDENTIFIER.fullmatch(text) and re.search(rf"\b{text}\s*=([^;,}}=]+)", outline.code)
    return literal_value(constant[1] if constant else text)


def only_key(kernel: Kernel, outline: Outline) -> int | None:
    """The key to use when none is given; None if the kernel tests none."""
    tests = list(dict.fromkeys(_KEY_TEST.findall(kernel.body) or _KEY_TEST.findall(outline.code)))
    if not tests:
        return None
    keys = [_key_value(each.strip(), outline) for each in tests]
    if len(keys) == 1 and keys[0] is not None:
        return keys[0]
    listed = ", ".join(text if key is None else str(key) for text, key in zip(tests, keys, strict=True))
    raise InputError(f"{kernel.name} tests its tiling key; choose one with --tiling-key: {listed:.400}")


def task_type(kernel: Kernel, outline: Outline, key: int | None) -> str | None:
    """What KERNEL_TASK_TYPE gives for this key."""
    for text, name in _TASK_TYPE.findall(kernel.body):
        if key is not None and _key_value(text.strip(), outline) == key:
            return str(name)
    return None


def registered_struct(kernel: Kernel, outline: Outline) -> str | None:
    registration = _REGISTRATION.search(kernel.body) or _REGISTRATION.search(outline.code)
    return registration[1] if registration else None


def lacks_registration(kernel: Kernel, outline: Outline) -> bool:
    """Whether some GET_TILING_DATA may not see the kernel's REGISTER_TILING_DEFAULT."""
    reads = f"::npuplan::TilingAt<{REGISTERED}>"
    in_view = kernel.body.count(reads) if _REGISTRATION.search(kernel.body) else 0
    return outline.code.count(reads) > in_view


def _code_of_key(kernel: Kernel, outline: Outline, key: int | None) -> str:
    """The kernel's body from its test of this key to the next test or `else`."""
    pieces = _KEY_TEST.split(kernel.body)
    for test, code in zip(pieces[1::2], pieces[2::2], strict=True):
        branch = _ELSE.split(code)[0]
        if _key_value(test.strip(), outline) == key and _READ.search(branch):
            return branch
    return ""


def _parameter(kernel: Kernel) -> str | None:
    names = kernel.parameter_names
    for read in _READ.finditer(kernel.body):
        for word in IDENTIFIER.findall(read["address"]):
            if word in names:
                return str(word)
    pointers = [name for name, declared in zip(names, kernel.parameters, strict=True) if "*" in declared]
    return next((name for name in reversed(pointers) if "tiling" in name.lower()), None)


def _cast_types(kernel: Kernel, parameter: str) -> list[str]:
    return re.findall(rf"[(<]\s*(?:const\s+)?([\w:]+)\s*(?:const\s*)?\*\s*[)>]\s*\(?\s*{parameter}\b", kernel.body)


def _spelt(type_text: str, kernel: Kernel, outline: Outline) -> str:
    if type_text.strip() == REGISTERED:
        type_text = registered_struct(kernel, outline) or REGISTERED
    type_text = IDENTIFIER.sub(lambda word: kernel.template_arguments.get(word[0], word[0]), type_text)
    return outline.qualified(type_text)


def find(
    kernel: Kernel, outline: Outline, key: int | None, fields: Collection[str], named: str | None
) -> TilingPointer | None:
    """`fields` are the names that --tiling sets, and `named` is the struct that the user chose."""
    parameter = _parameter(kernel)
    if parameter is None or outline.member_names(kernel.parameters[kernel.parameter_names.index(parameter)]):
        return None  # if there is a struct, the parameter's own type names it
    if named:
        if not outline.member_names(named):
            raise InputError(f"the source defines no struct {named:.80}; check --tiling-struct")
        return TilingPointer(parameter, outline.qualified(named))

    # The surest evidence comes first.
    evidence = [
        [read["type"] for read in _READ.finditer(_code_of_key(kernel, outline, key))],
        [read["type"] for read in _READ.finditer(kernel.body)],
        _cast_types(kernel, parameter),
        [read["type"] for read in _READ.finditer(outline.code)],
        [each.qualified_name for each in outline.structs if "tiling" in each.name.lower()],
        [each.qualified_name for each in outline.structs if fields and outline.member_names(each.name) >= {*fields}],
    ]
    for types in evidence:
        spelt = dict.fromkeys(_spelt(each, kernel, outline) for each in types)
        structs = [each for each in spelt if outline.member_names(each)]
        fitting = [each for each in structs if outline.member_names(each) >= {*fields}] or structs
        if len(fitting) == 1:
            return TilingPointer(parameter, fitting[0])
        if fitting:
            listed = ", ".join(each.removeprefix("::") for each in fitting)
            raise InputError(f"{parameter} may point to any of {listed:.400}; name one with --tiling-struct")
    # A kernel whose sizes are all constants still reads a struct, which has no fields.
    read_types = {_spelt(read["type"], kernel, outline) for read in _READ.finditer(kernel.body)}
    if len(read_types) == 1 and read_types <= {each.qualified_name for each in outline.structs}:
        return TilingPointer(parameter, read_types.pop())
    return None
