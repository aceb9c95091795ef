"""What the child process sends: None once Triton is imported, then these, or else an `npuplan.Error`."""

from dataclasses import dataclass

from npuplan_triton.report import ConfigFit


@dataclass(frozen=True)
class Loaded:
    """The child's message that it has the kernel. A `Done` follows for each configuration."""

    kernel: str
    soc: str
    count: int
    sizes: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Done:
    index: int
    answer: ConfigFit
