"""The forms of a package. Each arranges the same kernels and tiler for one way to build and call them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType

from npuplan_codegen import ops_nn
from npuplan_codegen.design import Design
from npuplan_codegen.torch_form.files import files as torch_files

Form = Callable[[Design], dict[str, str]]  # gives the text of every file, by its path in the package

DEFAULT_FORM = "project"
TORCH_FORM = "torch"
FORMS: Mapping[str, Form] = MappingProxyType(
    {
        DEFAULT_FORM: ops_nn.files,
        TORCH_FORM: torch_files,
    }
)
