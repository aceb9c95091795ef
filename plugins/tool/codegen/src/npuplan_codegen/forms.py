"""The forms of a package. Each arranges the same kernels and tiler for one way to build and call them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType

from npuplan_codegen import ops_nn
from npuplan_codegen.design import Design

Form = Callable[[Design], dict[str, str]]  # gives the text of every file, by its path in the package

DEFAULT_FORM = "ops-nn"
FORMS: Mapping[str, Form] = MappingProxyType(
    {
        DEFAULT_FORM: ops_nn.files,
    }
)
