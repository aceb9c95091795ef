"""Identifiers in generated code. Whatever a user called a thing, it gets a name that is valid and unique."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping

# C++'s keywords, then the types, macros and built-ins of the vendor's compiler and of the C library.
RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq half half2 complex32 complex64 dim3 blockDim blockIdx gridDim threadIdx warpSize block_idx block_num
    errno linux unix i386 stdin stdout stderr main std ge gert op ops
    optiling AscendC OpDef TensorType NULL EOF NAN""".split()  # noqa: SIM905
)
# Comments and strings are matched too, so that nothing inside them is taken for a name.
_UNQUALIFIED_NAME = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"|(?<![\w.])(?<!::)(?P<name>[A-Za-z_]\w*)')
_WORD_BOUNDARY = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def _words(name: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", name))


def pascal(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in _words(name))


def camel(name: str) -> str:
    joined = pascal(name)
    return joined[0].lower() + joined[1:] if joined[:1].isalpha() else f"value{joined}"


def snake(name: str) -> str:
    """NPUGetFloatStatusV2 is npu_get_float_status_v2, by the vendor's rule."""
    return "_".join(_words(_WORD_BOUNDARY.sub("_", name))).lower()


class Names:
    """Identifiers of one scope. The same key always gets the same one, and no two keys share one."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*RESERVED, *taken}
        self._given: dict[Hashable, str] = {}

    def __call__(self, key: Hashable, wanted: str = "") -> str:
        """The identifier of `key`. A new one is `wanted`, or the key in camel case, with a number if that is taken."""
        if key not in self._given:
            name = self._unused(wanted or camel(str(key)))
            self._taken.add(name)
            self._given[key] = name
        return self._given[key]

    def _unused(self, base: str) -> str:
        separator = "_" if base[-1].isdigit() else ""
        name = base
        number = 1
        while name in self._taken:
            number += 1
            name = f"{base}{separator}{number}"
        return name


def identifiers(code: str) -> list[str]:
    """The unqualified names that C++ code mentions outside its comments and strings."""
    return [name for name in _UNQUALIFIED_NAME.findall(code) if name]


def renamed(code: str, names: Mapping[str, str]) -> str:
    """`code`, with each of those identifiers replaced if `names` has it."""
    return _UNQUALIFIED_NAME.sub(lambda match: names.get(match["name"], match[0]), code)
