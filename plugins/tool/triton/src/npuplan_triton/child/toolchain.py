"""Makes Triton-Ascend compile as far as its memory plan, with no NPU and no CANN."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import triton
from triton.backends.ascend import utils as ascend_utils
from triton.backends.compiler import GPUTarget

from npuplan import TargetError
from npuplan_triton.child.environment import PROGRAMS
from npuplan_triton.output import LAST_STEP_REACHED
from npuplan_triton.request import Chip

ASSUMED_CANN = "9.0.0"  # where there is no CANN; from 9.2.0 on the backend passes other flags
_TARGET_CHOICE = re.compile(r"^\s+=(Ascend\S+)", re.MULTILINE)  # in the compiler's --help
# CANN's programs that turn the planned kernel into a binary. Without them the compiler fails after its plan, and on
# some chips it then tries again with other options, and so overwrites the plan.
_LAST_STEPS = ("bisheng", "ld.lld")


class Device:
    """Stands in for Triton's driver and its `utils`, which files and decorators ask about the chip."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.utils = self

    def get_current_target(self) -> Any:
        return GPUTarget("npu", self.chip.name, 0)

    def get_current_device(self) -> int:
        return 0

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {"num_aicore": self.chip.cube_cores, "num_vectorcore": self.chip.vector_cores}


def _write_last_steps(scratch: Path) -> None:
    programs = scratch / PROGRAMS
    programs.mkdir()
    for name in _LAST_STEPS:
        (programs / name).write_text(f"#!/bin/sh\necho '{LAST_STEP_REACHED}' >&2\n")
        (programs / name).chmod(0o700)


def _set_knobs() -> None:
    """A knob outranks its variable: the caller may have set one, and the user's file may yet set a variable."""
    knobs = triton.knobs
    knobs.cache.dir = os.environ["TRITON_CACHE_DIR"]
    knobs.cache.dump_dir = os.environ["TRITON_DUMP_DIR"]
    knobs.cache.manager_class = None
    knobs.compilation.always_compile = True
    knobs.compilation.dump_ir = False
    knobs.compilation.override = False
    knobs.runtime.interpret = False
    knobs.ascend.print_ub_bits = True


def _provide_cann_version(scratch: Path) -> None:
    """The backend chooses its flags by the version of CANN. A real one is left in place."""
    if os.environ.get("ASCEND_HOME_PATH") and ascend_utils.get_cann_version():
        return
    folder = scratch / "cann" / f"{platform.machine()}-linux"
    folder.mkdir(parents=True)
    (folder / "ascend_toolkit_install.info").write_text(f"version={ASSUMED_CANN}\n")
    os.environ["ASCEND_HOME_PATH"] = str(folder.parent)


def _known_chip(chips: Sequence[Chip]) -> Chip:
    targets = set(_TARGET_CHOICE.findall(ascend_utils._probe_bishengir_compile_help()))
    if not targets:
        raise TargetError("Triton-Ascend's bishengir-compile lists no chips; check that it runs here, with --help")
    for chip in chips:
        if chip.name in targets:
            return chip
    raise TargetError(
        f"Triton-Ascend does not compile for {chips[0].name}; name an Atlas A2, A3 or A5 chip, such as Ascend910B3, "
        "or list the kernel's tiles"
    )


def prepare(chips: Sequence[Chip], scratch: Path) -> Chip:
    """Set this process up for the first of the chips that the compiler knows."""
    _write_last_steps(scratch)
    _set_knobs()
    _provide_cann_version(scratch)
    chip = _known_chip(chips)
    device = Device(chip)
    triton.runtime.driver.set_active(device)
    # This key hashes 200 MB of the compiler, for a cache that is thrown away.
    triton.runtime.cache.triton_key = lambda: triton.__version__
    # These import the rest of the front end now, and not again for each configuration.
    backend = triton.compiler.make_backend(device.get_current_target())
    backend.parse_options({})
    backend.get_module_map()
    return chip
