"""`sweep`: pairing each case with each chip, and having the pairs planned."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import npuplan
from npuplan.configs import read_json, thaw
from npuplan.hardware import Soc
from npuplan.target import find_arch, same_chip
from npuplan.tensor import as_optional_tensor, tensor_text
from npuplan_sweep.cases import Case, check_size, read_cases
from npuplan_sweep.results import Sweep
from npuplan_sweep.workers import Progress, Settings, plan_cases

if TYPE_CHECKING:
    from concurrent.futures import Executor

CaseLike = Case | Mapping[str, Any] | Sequence[Any]  # the fields of a `Case`, by name or in order


class _Chip(NamedTuple):
    soc: str | None
    arch: str | None


def sweep(
    cases: Iterable[CaseLike] | str | os.PathLike[str],
    socs: str | Sequence[str] = (),
    *,
    executor: Executor | None = None,
    cache: str = "cold",
    stock: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Sweep:
    """Plan each case on each of `socs` ("all" for every one), or else on the SoC that the case names.

    A case is `(op, inputs[, attrs])` or a mapping, which has `expr` in place of `op` for a formula. `cases` may be
    the path of a table. The work runs here, or on `executor`.
    `options` are `plan`'s: `tiling`, `arch`, `cores`, `ub_size` and `config`.
    """
    tiling = options.pop("tiling", None)
    target_options = {name: value for name, value in options.items() if value is not None}
    if "config" in target_options:  # a worker may be on another machine, without the file
        config = target_options["config"]
        target_options["config"] = thaw(config if isinstance(config, Mapping) else read_json(config))

    chips = _chips(socs, target_options)
    given = read_cases(Path(cases)) if isinstance(cases, str | os.PathLike) else cases
    paired = list(_on_each_chip(given, chips, cache))
    if paired and all(case.soc is None for case in paired) and "arch" not in target_options:
        # Workers do not share this process's default target, so it is read once, here.
        soc = npuplan.resolve_target().soc
        defaults = {"arch": soc.npu_arch, "cores": soc.vector_cores, "ub_size": soc.memories["UB"]}
        target_options = defaults | target_options
        paired = [replace(case, soc=soc.label) for case in paired]
    rows = plan_cases(paired, Settings(stock, tiling, target_options), executor, progress)
    return Sweep(rows, stock)


def _chips(socs: str | Sequence[str], target_options: Mapping[str, Any]) -> list[_Chip]:
    """Full names and architectures. A misspelt name would fail every case, so it is refused first."""
    registry = npuplan.default_registry()
    names = [socs] if isinstance(socs, str | int) else socs
    found: list[Soc] = []
    for name in names:
        if str(name).lower() == "all":
            # Architecture by architecture, so that a broken plugin is an error and not some rows fewer.
            archs = [target_options["arch"]] if "arch" in target_options else registry.names("arch")
            for arch in archs:
                found += registry.socs(find_arch(arch, registry).npu_arch)
        else:
            found.append(npuplan.resolve_target(name, **target_options).soc)
    return list(dict.fromkeys(_Chip(soc.label, soc.npu_arch) for soc in found))


def _on_each_chip(given: Iterable[CaseLike], chips: Sequence[_Chip], cache: str) -> Iterator[Case]:
    """Each case on each of `chips` or, if there are none, on the chip that it names."""
    for number, written in enumerate(given, 1):
        check_size(number * max(len(chips), 1))
        case = _as_case(written, number)
        tensors = [case.inputs] if isinstance(case.inputs, str) else case.inputs
        inputs = [_tensor_text(tensor) for tensor in tensors]
        for chip in chips or [_Chip(case.soc, case.arch)]:
            measured_us = case.measured_us if _was_measured_on(case, chip, len(chips)) else None
            yield Case(
                case.op, inputs, case.attrs, chip.soc, case.cache or cache, measured_us, chip.arch, case.is_formula
            )


def _as_case(written: CaseLike, number: int) -> Case:
    if isinstance(written, Case):
        return written
    try:
        if isinstance(written, Mapping) and "expr" in written:
            return _formula_case(**written)
        return Case(**written) if isinstance(written, Mapping) else Case(*written)
    except TypeError:
        raise npuplan.InputError(f"case {number} must be (op, inputs[, attrs]) or a mapping of those") from None


def _formula_case(expr: str, inputs: Any, **more: Any) -> Case:
    if not isinstance(expr, str) or not isinstance(inputs, Mapping):
        raise npuplan.InputError('give a formula as {"expr": "x * y", "inputs": {"x": "float16:8x64", ...}}')
    return Case(expr, [f"{name}={_tensor_text(tensor)}" for name, tensor in inputs.items()], is_formula=True, **more)


def _was_measured_on(case: Case, chip: _Chip, chip_count: int) -> bool:
    """A timing says nothing about another chip. One that names no chip counts only in a sweep of a single chip."""
    if case.soc == chip.soc:
        return True
    if not case.soc:
        return chip_count == 1
    return bool(chip.soc and same_chip(case.soc, chip.soc))


def _tensor_text(tensor: object) -> str:
    """Arrays are not sent to workers, only their dtypes and shapes."""
    if isinstance(tensor, str):
        return tensor
    try:
        return tensor_text(as_optional_tensor(tensor))
    except npuplan.Error:
        return f"{tensor!r:.80}"  # planning refuses this, and the row says why
