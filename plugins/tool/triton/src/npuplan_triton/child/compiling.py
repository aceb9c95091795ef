"""Compiles one configuration, in a process of its own."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import triton
from triton.compiler.errors import MLIRCompilationError
from triton.runtime.jit import create_function_from_signature

from npuplan import InputError
from npuplan_triton import output
from npuplan_triton.child.diagnostics import back_end_error, definition_line, ending, front_end_error, summary
from npuplan_triton.child.kernels import Kernel
from npuplan_triton.child.values import AnyValue
from npuplan_triton.report import ConfigFit
from npuplan_triton.request import Chip

_STDERR = 2


@dataclass(frozen=True)
class Compiler:
    kernel: Kernel
    chip: Chip

    @property
    def _backend(self) -> Any:
        return triton.compiler.make_backend(triton.runtime.driver.active.get_current_target())

    def option_names(self) -> list[str]:
        return list(vars(self._backend.parse_options({})))

    def _source_and_options(self, keywords: Mapping[str, Any]) -> tuple[Any, Any]:
        """As a launch binds them, so that a scalar is specialised on its value exactly where Triton does that."""
        function = self.kernel.function
        backend = self._backend
        launch = {name: 0 if isinstance(value, AnyValue) else value for name, value in keywords.items()}
        launch.setdefault("debug", bool(function.debug or triton.knobs.runtime.debug))
        # What the backend would otherwise ask the device: the chip, its cores, no limit on them, and no SIMT stack.
        core_limit = (False, self.chip.cube_cores, self.chip.vector_cores)
        launch["block_compile_context"] = (self.chip.name, self.chip.cube_cores, core_limit, None)
        if launch.get("compile_mode") == "simt_only" or launch.get("force_simt_only"):
            raise InputError("the compiler makes no memory plan for compile_mode=simt_only; choose another mode")
        # "auto" falls back on the plain kernel, so that decides whether it fits.
        if launch.pop("block_batching_factor", 1) not in (1, "auto"):
            raise InputError("block batching depends on the launch's grid; leave out block_batching_factor")
        binder = create_function_from_signature(function.signature, function.params, backend)
        bound, specialization, extra = binder(**launch)
        for index, parameter in enumerate(function.params):
            value = keywords.get(parameter.name)
            if isinstance(value, AnyValue):
                specialization[index] = (parameter.annotation_type or value.type_code, None)
        options, signature, constants, attributes = function._pack_args(backend, launch, bound, specialization, extra)
        return triton.compiler.ASTSource(function, signature, constants, attributes), options

    def _run(self, keywords: Mapping[str, Any]) -> output.Run:
        """The backend chooses the flags and runs the compiler. With no binary it raises, and so hands over the run."""
        folder = Path(tempfile.mkdtemp())
        os.chdir(folder)  # the compiler writes its plans to the working folder
        log = folder / "stderr.txt"  # where the passes inside this process report
        with log.open("w") as file:
            os.dup2(file.fileno(), _STDERR)
        source, options = self._source_and_options(keywords)
        try:
            triton.compile(source, options=vars(options))
        except MLIRCompilationError as error:
            failed = error.__cause__
            if not isinstance(failed, subprocess.CalledProcessError):
                return output.Run(exit_status=1, printed=log.read_text(errors="replace") + str(failed), plans=())
            printed = b"\n".join([failed.stderr, failed.stdout]).decode(errors="replace")
            plans = [plan.read_text(errors="replace") for plan in sorted(folder.glob("memory_info*.json"))]
            return output.Run(failed.returncode, printed, plans)
        raise output.UnreadableOutput("it made a binary without the last step")

    def _read(self, keywords: Mapping[str, Any]) -> output.Reading:
        run = self._run(keywords)
        try:
            reading = output.read(run, self.chip.capacities)
        except output.UnreadableOutput as error:
            raise output.UnreadableOutput(f"{error}. It ends: {ending(run.printed)}") from None
        if reading is not None:
            return reading
        # Line numbers change the compiler's flags, so they are asked for only after a failure.
        os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
        located = self._run(keywords)
        printed = located.printed if located.exit_status else run.printed
        raise InputError(back_end_error(printed, self.kernel.function))

    def _read_or_explain(self, keywords: Mapping[str, Any]) -> output.Reading:
        function = self.kernel.function
        try:
            return self._read(self.kernel.with_heuristics(keywords))
        except InputError as error:
            message = str(error)
        except output.UnreadableOutput as error:
            message = f"the compiler's output cannot be read: {error}"
        except triton.CompilationError as error:
            message = front_end_error(error, function)
        except Exception as error:
            message = definition_line(function).says(summary(error))
        return output.Reading(ConfigFit(error=message), could_fit_single_buffered=False)

    def check(self, keywords: Mapping[str, Any]) -> ConfigFit:
        """The answer, which holds the error if there is one."""
        return self._read_or_explain(keywords).answer

    def check_both_ways(self, keywords: Mapping[str, Any]) -> ConfigFit:
        """On some chips the compiler never drops double buffering itself, so an overflow is tried without it."""
        reading = self._read_or_explain(keywords)
        if not reading.could_fit_single_buffered:
            return reading.answer
        single = {**keywords, "multibuffer": False, "multibuffer_mode": None}
        return replace(reading.answer, single_buffered=self.check(single))
