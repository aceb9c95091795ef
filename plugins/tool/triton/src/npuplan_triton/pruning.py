"""An autotuner's `early_config_prune`."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuplan import InputError, TilingError
from npuplan_triton.report import ConfigFit, constants_text
from npuplan_triton.request import (
    DEFAULT_TIMEOUT_S,
    Chip,
    Config,
    Request,
    check_size,
    checked_jobs,
    checked_timeout,
    chips_of,
)
from npuplan_triton.session import compile_all

_LOG = logging.getLogger("npuplan.triton")
_LAUNCH_KEYWORDS = ("grid", "warmup")  # an autotuner passes these on, but they are not the kernel's
_REASONS_SHOWN = 5  # our own choice, to keep an error short


@dataclass(frozen=True)
class Dropped:
    config: Any  # the `triton.Config`
    reason: str


def _calling_autotuner() -> Any:
    """Triton does not pass the kernel to `early_config_prune`, and a decorator's arguments cannot name it yet."""
    frame = inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "prune_configs" else None
        if hasattr(caller, "fn"):
            return caller
        frame = frame.f_back
    raise InputError("no autotuner is calling this pruner, so it cannot find the kernel; give it kernel=")


@dataclass(eq=False)
class Pruner:
    """Made by `pruner`. `dropped` holds what its last call dropped."""

    chips: Sequence[Chip]
    kernel: Any
    needs_double_buffering: bool
    jobs: int
    timeout_s: float
    dropped: list[Dropped] = field(default_factory=list)

    def _reason_to_drop(self, answer: ConfigFit) -> str | None:
        if self.needs_double_buffering and answer.double_buffering_dropped:
            return "it fits only because the compiler drops double buffering"
        return answer.reason

    def __call__(self, configs: Sequence[Any], named_args: Mapping[str, Any] | None, /, **kwargs: Any) -> list[Any]:
        self.dropped = []
        if not configs:
            return []
        check_size(len(configs))
        keywords = {name: value for name, value in kwargs.items() if name not in _LAUNCH_KEYWORDS}
        arguments = {**(named_args or {}), **keywords}
        kernel = _calling_autotuner() if self.kernel is None else self.kernel
        request = Request(kernel, self.chips, arguments, self.jobs, self.timeout_s, configs=[*map(Config.of, configs)])
        result = compile_all(request, progress=None)
        kept = []
        for config, answer in zip(configs, result.configs, strict=True):
            label = constants_text(config.kwargs)
            reason = self._reason_to_drop(answer)
            if reason:
                self.dropped.append(Dropped(config, reason))
                _LOG.info("%s: dropped %s: %s", result.kernel, label, reason)
                continue
            if answer.error:
                _LOG.warning("%s: kept %s unchecked: %s", result.kernel, label, answer.error)
            kept.append(config)
        if not kept:
            shown = [f"\n  {constants_text(each.config.kwargs)}: {each.reason}" for each in self.dropped]
            raise TilingError(
                f"all {len(configs)} configurations of {result.kernel} were dropped for {result.soc}; "
                f"add a smaller one:{''.join(shown[:_REASONS_SHOWN])}"
            )
        return kept


def pruner(
    soc: str | int | None = None,
    arch: str | int | None = None,
    *,
    kernel: Any = None,
    needs_double_buffering: bool = False,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    **where: Any,
) -> Pruner:
    """A function for `prune_configs_by={"early_config_prune": ...}` that drops the configurations that overflow.

    With `needs_double_buffering` it also drops those that fit only because the compiler turns that off. It keeps a
    configuration that it cannot check, with a warning. `kernel` is needed only where no autotuner calls it.
    """
    chips = chips_of(soc, arch, **where)
    return Pruner(chips, kernel, needs_double_buffering, checked_jobs(jobs), checked_timeout(timeout))
