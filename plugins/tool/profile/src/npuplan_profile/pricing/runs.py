"""Calls that can be planned, with their measured times: from a profile's kernels, or from a table of runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

import npuplan
from npuplan import Operator, Plan, Target
from npuplan.attention import Attention
from npuplan.configs import pairs_text
from npuplan.errors import Error, InputError, UnsupportedError, unknown
from npuplan.formats import FRACTAL_NZ
from npuplan.operator import Reading
from npuplan.planning import Carried
from npuplan.registry import Registry, default_registry
from npuplan.tensor import Tensor, as_optional_tensor, as_tensor
from npuplan_profile.files.reader import Kernel, find_files, read_profile
from npuplan_profile.files.sheet import is_blank
from npuplan_profile.files.table import Entry, is_table, read_table

MAX_RUNS = 100_000
MAX_LENGTHS = 100_000  # sequences or groups of one call, each of which has a length; our own limit
UNRECORDED = "is not recorded"  # marks an entry of `Run.assumed` that the time depends on
_DENSE = frozenset({"", "ND", "NC", "NCL", "NLC", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DEFAULT"})
# MindSpore's dtypes and formats, which msprof prints with a final _ (its ge_enum_constant.py), where they are not ours.
_MINDSPORE_NAMES = {"INT": "INT32", "UINT": "UINT32", "FRAC_NZ": "FRACTAL_NZ"}


@dataclass(frozen=True)
class Formula:
    expr: str
    names: tuple[str, ...]  # of the inputs


@dataclass(frozen=True)
class Run:
    """The arguments of `npuplan.plan`, and the time of the stock kernel, or of the emitted one if there is `tiling`."""

    op: str
    inputs: tuple[Tensor | None, ...]
    attrs: Mapping[str, Any] = field(hash=False)
    duration_us: float  # of a profile's calls, the median
    cache: str | Carried = "warm"
    soc: str | None = None
    clock_mhz: float | None = None
    calls: int = 1
    source: str = ""
    assumed: tuple[str, ...] = ()
    tiling: Mapping[str, int | str] | None = field(default=None, hash=False)
    formula: Formula | None = None  # what was emitted, in place of the operator `op`
    unknown: tuple[str, ...] = ()  # attributes that the time depends on, and that the profile does not record
    outputs: tuple[Tensor, ...] = ()  # of a profile's kernel

    def plan(self, target: Target, stock: bool = True) -> Plan:
        return npuplan.plan(self.op, self.inputs, attrs=self.attrs, cache=self.cache, stock=stock, target=target)


def slots(shapes: str, dtypes: str, formats: str, assumed: list[str]) -> list[Tensor | None]:
    """The tensors in a profile's three cells; None for an absent one. What had to be assumed joins `assumed`."""
    tensors: list[Tensor | None] = []
    if dtypes and shapes.count(";") != dtypes.count(";"):
        raise InputError(f"its shapes ({shapes[:60]}) and dtypes ({dtypes[:60]}) differ in number")
    cells = (text.split(";") for text in (shapes, dtypes, formats.upper()))
    for shape, dtype, layout in zip_longest(*cells, fillvalue="") if dtypes else ():
        if is_blank(dtype) or "UNDEFINED" in dtype.upper():
            tensors.append(None)
            continue
        tensor = as_tensor(f"{_usual_name(dtype)}:{shape}")
        layout = _usual_name(layout).removeprefix("FORMAT_")
        if tensor.dynamic:
            raise InputError(f"the profile leaves an extent of {tensor} unknown")
        if layout.startswith("FRACTAL_NZ") and len(tensor.shape) >= 4:
            *batch, n1, m1, m0, n0 = tensor.shape
            stored = tensor
            tensor = Tensor(stored.dtype, (*batch, m1 * m0, n1 * n0), FRACTAL_NZ)
            assumed.append(f"FRACTAL_NZ {stored} read as {tensor}")
        elif layout not in _DENSE:
            assumed.append(f"{layout} {tensor} read as dense")
            tensor = Tensor(tensor.dtype, tensor.shape, layout)
        tensors.append(tensor)
    return tensors


def _usual_name(spelling: str) -> str:
    name = spelling.strip().upper().removesuffix("_")
    return _MINDSPORE_NAMES.get(name, name)


def _recorded_inputs(operator: Operator, recorded: list[Tensor | None]) -> list[Tensor | None]:
    """A row's tensors. An empty slot stays only where an optional input is absent and a later one is present."""
    optional = {place for place, spec in enumerate(operator.spec["inputs"]) if spec.get("optional")}
    inputs = [tensor for place, tensor in enumerate(recorded) if tensor or place in optional]
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def interpret(kernel: Kernel, registry: Registry, clock_mhz: float | None = None) -> Run:
    """The call that a kernel's operator reads in its row. Raises `Error`, with the reason, if there is none."""
    if not registry.has(f"op.{kernel.type}"):
        raise UnsupportedError("no plugin; its strides are not recorded" if kernel.copies_view else "no plugin")
    operator = registry.operator(kernel.type)
    assumed: list[str] = []
    ins = slots(kernel.input_shapes, kernel.input_dtypes, kernel.input_formats, assumed)
    outs = slots(kernel.output_shapes, kernel.output_dtypes, kernel.output_formats, [])
    try:
        row = (
            Reading(*operator.read_row(ins, outs))
            if operator.read_row
            else Reading(_recorded_inputs(operator, ins), {})
        )
        inputs, given = row.inputs, row.attrs
        if row.op:
            operator = registry.operator(row.op)
        if kernel.hf32 and "enable_hf32" in operator.spec.get("attrs", {}):
            given = {**given, "enable_hf32": True}
        attrs = operator.attributes(given)
        called, present = operator.called_with(inputs)
        graph = called.graph(present, attrs)
        made = [Tensor(graph.steps[i].dtype, graph.shapes[i]) for i in graph.outputs]
    except Error:
        raise
    except Exception as error:  # a reader is written for the rows that its operator really has
        raise InputError(f"{operator.name} cannot read this row ({type(error).__name__}: {error})") from error
    if made and any(outs) and not any(t and (t.dtype, t.elements) == (made[0].dtype, made[0].elements) for t in outs):
        raise InputError(f"as read, it would give {made[0]}, which is not among the profile's outputs")
    if any(isinstance(step.attrs, Attention) and cast(int, step.attrs.batch) > MAX_LENGTHS for step in graph.steps):
        raise UnsupportedError(f"it has over {MAX_LENGTHS:,} sequences")
    for name, value in attrs.items():
        pair = pairs_text({name: value})
        if name in row.unknown:
            assumed.append(unrecorded_text(name))
        else:
            assumed.append(pair if name in given else f"{pair} (default)")
    return Run(
        operator.name,
        tuple(inputs),
        attrs,
        kernel.median_us,
        clock_mhz=clock_mhz,
        calls=kernel.calls,
        assumed=tuple(assumed),
        unknown=row.unknown,
        outputs=tuple(made),
    )


def unrecorded_text(attribute: str) -> str:
    """The entry of `Run.assumed` for an attribute in `Run.unknown`."""
    return f"{attribute} {UNRECORDED} (default)"


def read_runs(path: str | os.PathLike[str], registry: Registry | None = None) -> list[Run]:
    """The rows of a table with the columns op, inputs and duration_us; or a profile's kernels that a plugin reads."""
    registry = registry or default_registry()
    if is_table(Path(path)):
        return [_run(entry, count) for count, entry in enumerate(read_table(find_files(Path(path))[0]), 1)]
    profile = read_profile(path)
    runs = []
    for kernel in profile.kernels:
        if kernel.kind == "compute" and kernel.median_us:
            try:
                runs.append(interpret(kernel, registry, profile.clock_mhz))
            except (InputError, UnsupportedError):
                continue
    return [run for run in runs if not run.unknown]  # the time of a call that is partly a guess says nothing of a chip


def _run(entry: Entry, count: int) -> Run:
    try:
        if not (entry.op and entry.duration_us):
            raise InputError("give an operator, and a duration_us above zero")
        if count > MAX_RUNS:
            raise InputError(f"more than {MAX_RUNS:,} runs; give a sample of them")
        if entry.cache not in (None, "cold", "warm"):
            raise InputError(unknown("cache state", entry.cache, ("cold", "warm")))
        if isinstance(entry.attrs, str):
            raise InputError(f'attrs must be a JSON object, such as {{"axis": 1}}, not {entry.attrs!r:.60}')
        if isinstance(entry.tiling, str):
            raise InputError(
                f"emitted_tiling must be a JSON object of the schedule and knobs, not {entry.tiling!r:.60}"
            )
        formula = _formula(entry)
        tensors = [each.partition("=")[2] for each in entry.inputs] if formula else entry.inputs
        inputs = tuple(map(as_optional_tensor, tensors))
    except Error as error:
        raise InputError(f"{entry.place}: {error}") from None
    return Run(
        entry.op,
        inputs,
        entry.attrs,
        entry.duration_us,
        entry.cache or "cold",
        entry.soc,
        source=entry.source,
        tiling=entry.tiling,
        formula=formula,
    )


def _formula(entry: Entry) -> Formula | None:
    """Only an emitted kernel can be a formula's: the vendor has no stock kernel for one."""
    if not entry.expr or entry.tiling is None:
        return None
    names = tuple(each.partition("=")[0] for each in entry.inputs if "=" in each)
    if len(set(names)) < len(entry.inputs):
        raise InputError("with expr, give each input once as NAME=TENSOR, such as x=float16:128x256")
    return Formula(entry.expr, names)
