"""A simulated chip, whose core state and overflow flag last from kernel to kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from npuplan import InputError, Plan, Target, TargetError, UnsupportedError, resolve_target
from npuplan.instruction import Array
from npuplan.planning import SplitPlan
from npuplan.program import Kernel
from npuplan_sim.arguments import checked_values, evaluator, laid_out, logical
from npuplan_sim.inputs import as_array, auto_sync_on, listed
from npuplan_sim.launch import Launch
from npuplan_sim.results import Result
from npuplan_sim.split_run import launch_in_order
from npuplan_sim.state import Registers, power_on
from npuplan_sim.storage import numpy_dtype


class Device:
    """`overflow_mode` is "inf_nan" or "saturation"; the default is the architecture's. `where` is as for `plan`."""

    def __init__(
        self,
        soc: str | Target | None = None,
        *,
        target: Target | None = None,
        overflow_mode: str | None = None,
        **where: Any,
    ) -> None:
        if isinstance(soc, Target):
            self.target = soc
        else:
            self.target = target or resolve_target(soc, **where)
        self.target.require_hardware()
        modes = self.target.arch.facts.overflow.modes
        self.overflow_mode: str = overflow_mode or modes[0]
        if self.overflow_mode not in modes:
            chip = self.target.soc.name or self.target.arch.npu_arch
            raise UnsupportedError(f"{chip} has no overflow mode {overflow_mode!r}; choose from: {', '.join(modes)}")
        self.overflowed = False  # the sticky flag: set by any core, until a kernel clears it
        self._states: dict[tuple[str, int], Registers] = {}  # by kind of core and number

    def state(self, kind: str = "vector", index: int = 0) -> Registers:
        """One core's registers, by the names of InitSocState's items."""
        if (kind, index) not in self._states:
            self._states[kind, index] = power_on(self.target.arch, self.overflow_mode)
        return self._states[kind, index]

    def launch(
        self,
        kernel: Kernel | Plan,
        inputs: Sequence[Any] = (),
        values: Mapping[str, Any] | None = None,
        *,
        auto_sync: bool | str = True,
    ) -> Result:
        """Check one kernel, with no golden. A `Kernel` takes sizes and knobs in `values`.

        `auto_sync` says whether the kernel is built with the compiler's `--cce-auto-sync` on.
        """
        auto_sync = auto_sync_on(auto_sync)
        if not isinstance(kernel, Kernel | Plan):
            raise InputError(f"launch takes a Plan, or the Kernel that a builder's finish() gives, not {kernel!r:.40}")
        if isinstance(kernel, SplitPlan):
            return launch_in_order(kernel, inputs, lambda plan, reads: self._launch_plan(plan, reads, auto_sync))
        if isinstance(kernel, Plan):
            arrays = [as_array(each) for each in listed(inputs, kernel.kernel) if each is not None]
            return self._launch_plan(kernel, arrays, auto_sync)
        arrays = [as_array(each) for each in listed(inputs, kernel)]
        return self._launch_kernel(kernel, arrays, checked_values(kernel, values), auto_sync)

    def _launch_kernel(
        self, kernel: Kernel, arrays: Sequence[Array], values: Mapping[str, float], auto_sync: bool
    ) -> Result:
        result = self._launch(kernel, arrays, values, auto_sync)
        shapes = kernel.output_shapes([array.shape for array in arrays], values)
        number = evaluator(kernel, values)
        pairs = zip(result.outputs, shapes, strict=True)
        return replace(result, outputs=tuple(flat.reshape([*map(number, shape)]) for flat, shape in pairs))

    def _launch(self, kernel: Kernel, arrays: Sequence[Array], values: Mapping[str, float], auto_sync: bool) -> Result:
        if kernel.npu_arch != self.target.arch.npu_arch:
            here = self.target.arch.npu_arch
            raise TargetError(f"{kernel.name} was built for NpuArch {kernel.npu_arch}, and this device is {here}")
        result = Launch(kernel, self, arrays, values, auto_sync).run()
        inputs_after = tuple(
            flat.view(given.dtype).reshape(given.shape) for flat, given in zip(result.inputs, arrays, strict=True)
        )
        return replace(result, inputs=inputs_after)

    def _launch_plan(self, plan: Plan, arrays: Sequence[Array], auto_sync: bool) -> Result:
        for tensor, array in zip(plan.job.inputs, arrays, strict=False):
            if (array.dtype, array.shape) != (numpy_dtype(tensor.dtype), tensor.shape):
                raise InputError(f"the plan is for {tensor}, not for an array of {array.dtype} and shape {array.shape}")
        kernel = plan.kernel
        stored = [*map(laid_out, kernel.inputs, arrays), *arrays[len(kernel.inputs) :]]
        result = self._launch(kernel, stored, plan.values, auto_sync)
        inputs = tuple(map(logical, kernel.inputs, result.inputs, plan.job.inputs))
        outputs = tuple(map(logical, kernel.outputs, result.outputs, plan.outputs))
        return replace(result, inputs=inputs, outputs=outputs, plan=plan)
