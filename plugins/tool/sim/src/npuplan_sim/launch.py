"""One launch of a kernel program, from the checks made before it starts to its result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from npuplan import InputError, TilingError
from npuplan.instruction import Array
from npuplan.program import Buffer, Call, Kernel, View
from npuplan_sim import buffers, final_checks
from npuplan_sim.arguments import GlobalTensors, calls_of, evaluator
from npuplan_sim.blocks import MAX_BLOCKS, Blocks, BlockShape, CoreProgram
from npuplan_sim.compiler import compile_kernel
from npuplan_sim.core import Core
from npuplan_sim.log import KernelStopped, Log
from npuplan_sim.results import Result

if TYPE_CHECKING:
    from npuplan_sim.device import Device

STATE_NOT_SET = "with no TPipe, this runs in the state that the last kernel left; call InitSocState first"


def _buffers_of(call: Call) -> list[Buffer]:
    return [argument.buffer for argument in call.args.values() if isinstance(argument, View)]


class Launch:
    def __init__(
        self,
        kernel: Kernel,
        device: Device,
        inputs: Sequence[Array],
        values: Mapping[str, float],
        auto_sync: bool,
        keeps_scalars: bool = False,
    ) -> None:
        """With `keeps_scalars`, each core lists what its calls return, in `Core.returned`."""
        self.keeps_scalars = keeps_scalars
        self.kernel = kernel
        self.device = device
        self.target = device.target
        self.auto_sync = auto_sync
        number = evaluator(kernel, values)
        for condition, meaning in kernel.requires:
            if not number(condition):
                raise TilingError(f"{kernel.name} requires: {meaning}")
        self.block_dim = number(kernel.block_dim)
        if not 1 <= self.block_dim <= MAX_BLOCKS:
            raise TilingError(f"block_dim is {self.block_dim}, and must be from 1 to {MAX_BLOCKS}")
        self.values = {**values, "block_dim": self.block_dim}
        self.log = Log(self.block_dim)
        self.places = buffers.lay_out(kernel, number)
        self.free_ub = self.target.soc.memories.get("UB", 0) - buffers.used(self.places, "UB")
        self.has_tpipe = any(buffer.kind in buffers.TPIPE_KINDS for buffer in kernel.buffers)
        self.tensors = GlobalTensors(kernel, self.target, inputs, number)
        self.cores: list[Core] = []

    def run(self) -> Result:
        try:
            self._check_layout()
            self._check_state_is_reset()
            with np.errstate(all="ignore"):
                self._execute()
        except KernelStopped:
            return self._result(completed=False)
        self._check_outputs()
        final_checks.state_left_changed(self.log, self.cores)
        return self._result(completed=True)

    def _check_layout(self) -> None:
        for fault in buffers.layout_faults(self.places, self.target):
            self.log.add(fault.check, fault.message, fault.buffer.source)
        if self.log.findings:
            raise KernelStopped

    def _check_state_is_reset(self) -> None:
        """A kernel with no TPipe must call InitSocState before it uses a static tensor."""
        if self.has_tpipe or self.target.arch.facts.init_soc_state is None:
            return
        for call in calls_of(self.kernel):
            if call.name == "InitSocState":
                return
            if any(buffer.kind == "static" for buffer in _buffers_of(call)):
                self.log.add("state", STATE_NOT_SET, call.source)
                return

    def _block_shape(self) -> BlockShape:
        kind = self.kernel.core
        soc = self.target.soc
        shape = BlockShape(cubes=0, vectors=1) if kind == "vector" else BlockShape(cubes=1, vectors=0)
        if not shape.blocks_per_wave(self.target):
            raise InputError(f"{self.kernel.name} is a {kind} kernel, and this target has no such cores")
        if kind == "mix" and self.target.arch.facts.split_cores:
            return BlockShape(cubes=1, vectors=max(soc.vector_cores // soc.cube_cores, 1))
        return shape

    def _execute(self) -> None:
        shape = self._block_shape()
        blocks = Blocks(self.device, self.log, shape)
        self.cores = blocks.cores
        kinds = dict.fromkeys(shape.kinds)
        compiled = {kind: compile_kernel(self.kernel, self.target, self.values, kind) for kind in kinds}
        blocks.run(lambda block: [self._run_core(core, block, compiled[core.kind]) for core in block])

    def _run_core(self, core: Core, block: Sequence[Core], program: Callable[[Core], CoreProgram]) -> CoreProgram:
        # Buffers are made as late and dropped as early as they can be, to keep few in memory at once.
        if core is block[0]:
            buffers.allocate(self.places, block, self.tensors.refs)
        if self.keeps_scalars:
            core.returned = []
        core.state["free_ub"] = self.free_ub
        core.start(self.cores, self.has_tpipe, self.auto_sync)
        try:
            yield from program(core)
        except (AttributeError, TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(self._describe_misuse(core, error)) from error
        final_checks.leaked_buffers(core)
        if not self.has_tpipe:
            final_checks.unfinished_calls(core)
        if len(block) == 1:
            core.handles.clear()

    def _describe_misuse(self, core: Core, error: Exception) -> str:
        if not hasattr(core, "call") or isinstance(error, ZeroDivisionError):
            return f"{self.kernel.name}: {error} on {core}"
        params = ", ".join(self.target.registry.instructions()[core.call.name].params)
        return f"{core.call.source}: cannot run {core.call.name}({params}) with these arguments: {error}"

    def _check_outputs(self) -> None:
        for buffer, store in self.tensors.stores.items():
            if buffer.kind == "output":
                final_checks.unwritten_output(self.log, store, buffer.dtype, functools.partial(self._last_use, buffer))
            if buffer.kind != "workspace":
                final_checks.uninitialised_output(self.log, store, buffer.dtype)

    def _last_use(self, buffer: Buffer) -> str:
        uses = [call.source for call in calls_of(self.kernel) if buffer in _buffers_of(call)]
        return uses[-1] if uses else buffer.source

    def _result(self, completed: bool) -> Result:
        return Result(
            kernel=self.kernel.name,
            soc=self.target.soc.name,
            npu_arch=self.target.arch.npu_arch,
            block_dim=self.block_dim,
            calls=sum(core.tick for core in self.cores),
            inputs=self.tensors.arrays("input"),
            outputs=self.tensors.arrays("output"),
            output_names=tuple(buffer.name for buffer in self.kernel.outputs),
            findings=tuple(self.log.findings.values()),
            completed=completed,
            overflowed=any(core.state["overflowed"] for core in self.cores),
            notes=tuple(self.log.notes),
            auto_sync=self.auto_sync,
        )
