"""What a package takes at run time beside its extents: numeric attributes, and the chip's numbers of cores."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from npuplan import Target
from npuplan.expr import Num, var
from npuplan.hardware import Soc
from npuplan.planning import Job
from npuplan_codegen.shapes import Shapes

# Each is the name of a size, and of its variable.
_VECTOR_CORES = "chip_vector_cores"
_CUBE_CORES = "chip_cube_cores"
CHIP_MEMBERS = MappingProxyType({_VECTOR_CORES: "vectorCores", _CUBE_CORES: "cubeCores"})  # of the tiler's `Chip`

_OPEN_TARGETS: weakref.WeakKeyDictionary[Target, Target] = weakref.WeakKeyDictionary()  # so that traces are reused


class _AnyCores(Soc):
    """A chip with the planned one's memories and speeds, and any number of cores."""

    @property
    def available_vector_cores(self) -> Num:
        return var(_VECTOR_CORES)

    @property
    def available_cube_cores(self) -> Num:
        return var(_CUBE_CORES)


def opened(traces: Sequence[Shapes]) -> list[Shapes]:
    """The traces of one package, with kernels that take at run time whatever all of them can."""
    jobs = [_on_any_cores(each.job) if each.unknowns else each.job for each in traces]
    jobs = _with_common_attributes([job.with_run_time_attributes() for job in jobs])
    cores = {name: var(name) for name in CHIP_MEMBERS}
    return [
        replace(each, job=with_sizes(job, cores) if each.unknowns else job)
        for each, job in zip(traces, jobs, strict=True)
    ]


def planned_cores(target: Target) -> dict[str, int]:
    """The numbers of cores of the chip that was named, by size."""
    return {_VECTOR_CORES: target.soc.vector_cores, _CUBE_CORES: target.soc.cube_cores}


def with_sizes(job: Job, sizes: Mapping[str, Num]) -> Job:
    return replace(job, problem=job.problem._replace(sizes={**job.problem.sizes, **sizes}))


def _on_any_cores(job: Job) -> Job:
    target = job.target
    if target not in _OPEN_TARGETS:
        _OPEN_TARGETS[target] = replace(target, soc=_AnyCores(**vars(target.soc)))
    return Job.of(job.operator, job.inputs, job.attrs, _OPEN_TARGETS[target])


def _with_common_attributes(jobs: Sequence[Job]) -> list[Job]:
    """An attribute that is a constant for one set of dtypes is a constant for all."""
    common = set.intersection(*(set(job.run_time.variables) for job in jobs))

    def narrowed(job: Job) -> Job:
        variables = {name: variable for name, variable in job.run_time.variables.items() if name in common}
        if variables == job.run_time.variables:
            return job
        return replace(job, run_time=replace(job.run_time, variables=variables)).retraced(job.inputs)

    return [narrowed(job) for job in jobs]
