"""What `fit` gives back for a Triton kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from npuplan_triton.request import MEMORIES

Constants = Mapping[str, Any]
_LARGEST_SHOWN = 3  # our own choice, to keep the verdict short; the JSON has them all


@dataclass(frozen=True)
class Use:
    """Bytes of one memory of a core."""

    used: int
    capacity: int


@dataclass(frozen=True)
class ConfigFit:
    """The compiler's answer for one configuration. With an `error` there is no answer, and `fits` is None."""

    constants: Constants = field(default_factory=dict)
    options: Constants = field(default_factory=dict)
    fits: bool | None = None
    memories: Mapping[str, Use] = field(default_factory=dict)
    double_buffered: bool = False  # it fits, and a buffer of the plan has several copies
    double_buffering_dropped: bool = False  # it fits because the compiler turned double buffering off
    reason: str | None = None  # why it does not fit
    error: str | None = None
    single_buffered: ConfigFit | None = None  # the answer with multibuffer=False, if that was compiled too

    def __bool__(self) -> bool:
        return bool(self.fits)

    @property
    def ub_bytes(self) -> int | None:
        """None if the compiler stopped before it planned UB."""
        if "UB" in self.memories:
            return self.memories["UB"].used
        return 0 if self.fits else None

    def to_json(self) -> dict[str, Any]:
        single_buffered = None if self.single_buffered is None else self.single_buffered.to_json()
        return {**asdict(self), "ub_bytes": self.ub_bytes, "single_buffered": single_buffered}

    def verdict(self) -> str:
        if self.error:
            return "error"
        if self.double_buffered:
            return "fits, double-buffered"
        if self.double_buffering_dropped:
            return "fits, but the compiler dropped double buffering"
        if self.fits:
            return "fits, single-buffered"
        overflowing = " and ".join(name for name, use in self.memories.items() if use.used > use.capacity)
        if self.single_buffered:
            return f"{overflowing} overflow; fits with multibuffer=False"
        return f"{overflowing} overflow"


def constants_text(constants: Constants) -> str:
    return " ".join(f"{name}={value}" for name, value in constants.items())


def with_notes(text: str, notes: Iterable[str]) -> str:
    return "\n".join([text, *(f"Note: {note}." for note in notes)])


@dataclass(frozen=True)
class KernelFit:
    """True if a configuration fits. `sizes` names the kernel's constants whose whole-number values differ."""

    kernel: str
    soc: str
    compiler: str
    configs: tuple[ConfigFit, ...]
    sizes: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return any(self.configs)

    def __bool__(self) -> bool:
        return self.fits

    @property
    def exit_status(self) -> int:
        if any(config.error for config in self.configs):
            return 2
        return 0 if self.fits else 1

    @property
    def largest_with_double_buffering(self) -> list[Constants]:
        return self._largest(config for config in self.configs if config.double_buffered)

    @property
    def largest_without_double_buffering(self) -> list[Constants]:
        """Among those that were compiled without it."""
        retried = [config.single_buffered for config in self.configs if config.single_buffered]
        return self._largest(config for config in (*self.configs, *retried) if config and not config.double_buffered)

    def _is_smaller(self, first: Constants, second: Constants) -> bool:
        """Whether no size of the first is larger, and one is smaller."""
        differing = [name for name in self.sizes if first[name] != second[name]]
        return bool(differing) and all(first[name] < second[name] for name in differing)

    def _largest(self, configs: Iterable[ConfigFit]) -> list[Constants]:
        """The constants that no others exceed in every size, with the largest product first."""
        candidates = [config.constants for config in configs]
        largest: list[Constants] = []
        for constants in sorted(candidates, key=lambda each: -math.prod(each[name] for name in self.sizes)):
            if constants not in largest and not any(self._is_smaller(constants, other) for other in largest):
                largest.append(constants)
        return largest

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `fit --json` prints it."""
        return {
            "format_version": 1,
            "kernel": self.kernel,
            "soc": self.soc,
            "compiler": self.compiler,
            "fits": self.fits,
            "configs": [config.to_json() for config in self.configs],
            "largest_with_double_buffering": self.largest_with_double_buffering,
            "largest_without_double_buffering": self.largest_without_double_buffering,
            "notes": list(self.notes),
        }

    def _shown_names(self) -> list[str]:
        """The constants and options that tell the configurations apart, or the constants of the only one."""
        settings = [{**config.constants, **config.options} for config in self.configs]
        names = dict.fromkeys(name for each in settings for name in each)
        differing = [name for name in names if any(each.get(name) != settings[0].get(name) for each in settings)]
        return differing or list(self.configs[0].constants)

    def _table(self, names: Sequence[str]) -> str:
        from npuplan.cli.options import table_text  # here, since it imports click

        memories = [memory for memory in MEMORIES if any(memory in config.memories for config in self.configs)]
        rows = []
        for config in self.configs:
            settings = {**config.constants, **config.options}
            uses = [config.memories.get(memory) for memory in memories]
            used = [use and f"{use.used:,} ({use.used / use.capacity:.0%})" for use in uses]
            rows.append([*map(settings.get, names), *used, config.verdict()])
        return table_text([*names, *(f"{memory} bytes" for memory in memories), "verdict"], rows)

    def _largest_lines(self, names: Sequence[str]) -> list[str]:
        found = {"with": self.largest_with_double_buffering, "without": self.largest_without_double_buffering}
        lines = []
        # What fits with double buffering is not compiled again without it.
        nothing = "none beyond those" if found["with"] else "none was found"
        for word, largest in found.items():
            texts = [constants_text({name: each[name] for name in names if name in each}) for each in largest]
            if len(texts) > _LARGEST_SHOWN:
                texts[_LARGEST_SHOWN:] = [f"and {len(texts) - _LARGEST_SHOWN} more"]
            lines.append(f"Largest that fits {word} double buffering: {'; '.join(texts) or nothing}")
        return lines

    def _smaller_overflow(self) -> ConfigFit | None:
        """One that overflows although a larger one fits."""
        fitting = self._largest(filter(None, self.configs))
        for config in self.configs:
            if config.fits is False and any(self._is_smaller(config.constants, other) for other in fitting):
                return config
        return None

    def __str__(self) -> str:
        names = self._shown_names()
        lines = [self._table(names), ""]
        lines += [f"error: {error}" for error in dict.fromkeys(config.error for config in self.configs) if error]
        fitting = sum(1 for config in self.configs if config)
        unanswered = sum(1 for config in self.configs if config.error)
        if len(self.configs) > 1:
            errors = f"; {unanswered} could not be checked" if unanswered else ""
            lines.append(f"{self.kernel} fits {self.soc} in {fitting} of {len(self.configs)} configurations{errors}.")
        elif fitting:
            lines.append(f"{self.kernel} fits {self.soc}.")
        else:
            lines.append(f"{self.kernel} does not fit {self.soc}: {self.configs[0].reason}.")
        if self.sizes and (fitting or self.largest_without_double_buffering):
            lines += self._largest_lines(names)
        notes = list(self.notes)
        smaller = self._smaller_overflow()
        if smaller is not None:
            sizes = constants_text({name: smaller.constants[name] for name in self.sizes})
            notes.append(f"{sizes} overflows although larger values fit, so check each value that you use")
        return with_notes("\n".join(lines), notes)
