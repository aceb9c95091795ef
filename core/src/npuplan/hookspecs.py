"""The hooks that plugins implement.

A plugin is a module named by entry points of the group `npuplan`. It is imported when one of them is first needed, and
all its hooks run then, once. Each returns or yields its records; if any fails, the plugin registers nothing.
"""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import click

    from npuplan.hardware.chips import Arch, Soc
    from npuplan.ir.instruction import Instruction
    from npuplan.plugins.model_family import ModelFamily
    from npuplan.search.chip_model import ChipModel
    from npuplan.search.operator import Operator
    from npuplan.search.paradigm import Paradigm
    from npuplan.target.calls import CostModel

hookimpl = pluggy.HookimplMarker("npuplan")
hookspec = pluggy.HookspecMarker("npuplan")


@hookspec
def npuplan_register_platforms() -> Iterable[Arch | Soc]:
    """Architectures and their SoCs (entry point `arch.<NpuArch>`), or further SoCs (`soc.<NpuArch>.<label>`)."""


@hookspec
def npuplan_register_soc_perf_configs() -> Iterable[PathLike[str] | Mapping[str, Any]]:
    """Perf configs, as JSON files or mappings. Those of a `soc.*` plugin lie over those of the `arch.*` plugin."""


@hookspec
def npuplan_register_ops() -> Iterable[Operator]:
    """Operators, with an entry point `op.<name>` for each name and alias."""


@hookspec
def npuplan_register_cost_models() -> Iterable[CostModel]:
    """Cost functions that nodes and perf configs name (`model.<label>`), pooled with every other plugin's."""


@hookspec
def npuplan_register_chip_models() -> Iterable[ChipModel]:
    """Chip models, with an entry point `chip.<name>` for each. A perf config chooses one by its name."""


@hookspec
def npuplan_register_instructions() -> Iterable[Instruction]:
    """Instruction records (`instructions.<label>`), pooled with every other plugin's."""


@hookspec
def npuplan_register_paradigms() -> Iterable[Paradigm]:
    """Paradigms, with an entry point `paradigm.<name>` for each."""


@hookspec
def npuplan_register_model_families() -> Iterable[ModelFamily[Any, Any]]:
    """Families of language models, with an entry point `family.<architecture>` for each."""


@hookspec
def npuplan_register_commands() -> Iterable[click.Command]:
    """Subcommands of `npuplan`, with an entry point `cmd.<name>` for each."""
