"""The SoC MCXXXX: its hardware figures, and the binding that every SoC of NpuArch 5102 needs."""

from pathlib import Path

from npuplan.hardware import Soc, load_socs
from npuplan.hookspecs import hookimpl


@hookimpl
def npuplan_register_platforms() -> list[Soc]:
    return load_socs(Path(__file__).with_name("socs.json"))


@hookimpl
def npuplan_register_soc_perf_configs() -> list[Path]:
    return [Path(__file__).with_name("perf.json")]
