"""NpuArch 3003: Kirin X90."""

from pathlib import Path

from npuplan.hardware import Arch, Soc, load_platforms
from npuplan.hookspecs import hookimpl


@hookimpl
def npuplan_register_platforms() -> list[Arch | Soc]:
    return load_platforms(Path(__file__).parent)


@hookimpl
def npuplan_register_soc_perf_configs() -> list[Path]:
    return [Path(__file__).with_name("bindings.json")]
