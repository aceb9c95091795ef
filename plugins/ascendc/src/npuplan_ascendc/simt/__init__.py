"""SIMT vector functions: `from npuplan import simt`.

    threads, values, functions   trace a Python function into a `program`
    launching, records           put its launch in a kernel, as one instruction
    price, execute, cpp, fields  that instruction's time, meaning, C++ and ranges
    advice                       the best thread count

This package may import `cost`, `isa`, `lowering` and `tiles`. Many plans load `records`, so the rest loads on use.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npuplan_ascendc.simt.advice import Advice, recommend
    from npuplan_ascendc.simt.functions import Callee, Function, callee, function
    from npuplan_ascendc.simt.launching import Scalar, launch, local_memory
    from npuplan_ascendc.simt.threads import Threads
    from npuplan_ascendc.simt.values import Pointer, Value, Variable

__all__ = [
    "Advice",
    "Callee",
    "Function",
    "Pointer",
    "Scalar",
    "Threads",
    "Value",
    "Variable",
    "callee",
    "function",
    "launch",
    "local_memory",
    "recommend",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from npuplan_ascendc.simt import advice, functions, launching, threads, values

    modules = (values, threads, functions, launching, advice)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
