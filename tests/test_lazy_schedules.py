"""A shape class's kernels are built only as far as a plan reads them, which changes no plan."""

import gc
import weakref
from dataclasses import replace

import pytest

import npuplan
from npuplan.search.schedules import Schedules

needs_products = pytest.mark.skipif(
    not all(map(npuplan.default_registry().has, ("arch.2201", "op.MatMul"))), reason="needs the full set"
)
FACTORS = ["float16:256x4096", "float16:4096x1024"]


def new_target():
    return npuplan.resolve_target("Ascend910B2", config={"format_version": 1})


def test_each_kernel_is_built_once_and_only_when_it_is_read():
    built = []

    def build():
        for name in "abc":
            built.append(name)
            yield name

    schedules = Schedules(build)
    assert next(iter(schedules)) == "a"
    assert built == ["a"]
    assert list(schedules) == list(schedules) == built == ["a", "b", "c"]


def test_an_interrupted_build_loses_no_kernel():
    interruptions = [KeyboardInterrupt]

    def build():
        yield "a"
        if interruptions:
            raise interruptions.pop()
        yield "b"

    schedules = Schedules(build)
    with pytest.raises(KeyboardInterrupt):
        list(schedules)
    assert list(schedules) == ["a", "b"]


@needs_products
def test_a_stock_plan_builds_no_later_schedule():
    job = npuplan.plan("MatMul", FACTORS, target=new_target()).job
    built = []

    def kernels(shape_class, target):
        for kernel in job.paradigm.kernels(shape_class, target):
            built.append(kernel.name)
            yield kernel

    watched = replace(job, paradigm=replace(job.paradigm, kernels=kernels), traces=type(job.traces)())
    (stock,) = watched.plans({}, stock=True)
    assert built == [stock.schedule]
    assert [stock] == job.plans({}, stock=True)
    assert watched.plans({}) == job.plans({})
    assert built == [kernel.name for kernel in job.kernels]


@needs_products
def test_schedules_that_are_not_built_yet_do_not_keep_their_target():
    target = weakref.ref(npuplan.plan("MatMul", FACTORS, target=new_target(), stock=True).job.target)
    gc.collect()
    assert target() is None
