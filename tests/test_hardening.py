"""Whatever a user passes, the answer is a sane plan or one of our own errors, quickly and in little memory."""

import math
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import Tensor

REGISTRY = npuplan.default_registry()
pytestmark = pytest.mark.skipif(
    not all(map(REGISTRY.has, ("arch.2201", "arch.3510", "arch.2002", "arch.3113", "tool.sim"))),
    reason="needs the full set",
)
SOCS = st.sampled_from(["Ascend910B2", "Ascend950PR_9589", "Ascend910B4", "Ascend310P3", "Kirin9030"])
EXTENTS = st.sampled_from([0, 1, 1, 2, 3, 16, 17, 128, 4095, 4096, 65537, 1000003, 2**24, 2**31 + 1, 2**40])
VALUES = st.sampled_from([0, 1, -1, 2, 9, 2**70, 0.5, 1e300, True, None, "", "x", [], [0], [1, 0], [-1, 5], {"a": 1}])
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # each BLAS thread reserves address space
OPERATORS = pytest.mark.parametrize("operator", REGISTRY.operators(), ids=lambda operator: operator.name)


def check(operator, inputs, **options):
    try:
        best = npuplan.plan(operator, inputs, **options)
    except npuplan.Error:
        return
    plans = [best]
    try:
        stock = npuplan.plan(operator, inputs, stock=True, **options)
    except npuplan.UnsupportedError:
        if not any(kernel.why_no_stock for kernel in best.job.kernels):
            raise
    else:
        assert best.cycles <= stock.cycles + 1 or stock.kernel.why_inexact
        plans.append(stock)
    for plan in plans:
        assert 0 < plan.cycles < math.inf
        assert plan.block_dim >= 1
        assert all(0 <= use["used"] <= use["capacity"] for use in plan.buffers.values())
        assert min([*plan.pipes.values(), *plan.parts.values(), *plan.traffic.values()]) >= 0
        assert str(plan)


@OPERATORS
@settings(max_examples=15)
@given(data=st.data())
def test_any_extents(operator, data):
    example = data.draw(st.sampled_from(operator.spec["examples"]))
    operator, tensors = operator.called_with(example["inputs"])
    new = {n: data.draw(EXTENTS | st.just(n)) for n in sorted({n for tensor in tensors for n in tensor.shape})}
    inputs = [Tensor(tensor.dtype, tuple(new[n] for n in tensor.shape)) for tensor in tensors]
    check(operator, operator.with_gaps(inputs), attrs=example.get("attrs", {}), soc=data.draw(SOCS))


@OPERATORS
@settings(max_examples=15)
@given(data=st.data())
def test_any_ranks_dtypes_attributes_and_pins(operator, data):
    example = data.draw(st.sampled_from(operator.spec["examples"]))
    shapes = st.lists(st.sampled_from([0, 1, 2, 16]), max_size=5).map(tuple)
    strange = st.builds(Tensor, st.sampled_from(["float16", "float32", "int8", "int64", "bool"]), shapes)
    inputs = [data.draw(st.just(each) | strange) for each in example["inputs"]]
    attrs = {**example.get("attrs", {})}
    attrs |= data.draw(st.fixed_dictionaries({}, optional=dict.fromkeys(operator.spec.get("attrs", ()), VALUES)))
    tiling = data.draw(st.dictionaries(st.sampled_from(["cores", "buffers", "tile", "rows"]), VALUES, max_size=1))
    check(operator, inputs, attrs=attrs, tiling=tiling, soc="Ascend910B2")


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's resource limits")
@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["plan", "Add", f"float32:256x{2**40}", "float32:256x1"], 0, "us predicted"),
        (["plan", "Add", f"float32:{2**40 + 1}", "float32"], 2, "2^40"),
        (["plan", "Abs", "float32:" + "x".join(["2"] * 9)], 2, "rank 9"),
        (["plan", "--expr", "(" * 2000 + "x" + ")" * 2000, "x=float32:8"], 2, "expression"),
        (["plan", "--expr", "sin(" * 99 + "x" + ")" * 99, "x=float32:99999"], 0, "us predicted"),
        (["plan", "--expr", "x * 9 ** 9 ** 9 ** 9", "x=float32:8"], 0, "us predicted"),
        (["plan", "Abs", "float32:8", "--config", "/dev/zero"], 2, "limit"),
        (["run", "Abs", f"float32:{2**36}"], 2, "memory"),
        (["analyze", "/dev/zero"], 2, "/dev/zero"),
        (["sweep", "Abs", "float32:{N}", "--for", f"N=1..{2**40}+1"], 2, "limit"),
    ],
    ids=lambda value: " ".join(value)[:30] if isinstance(value, list) else "",
)
def test_limits_hold_under_a_memory_and_time_cap(arguments, status, says):
    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [sys.executable, "-m", "npuplan", *arguments, "--soc", "Ascend910B2"]
    result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False, env=ONE_THREAD)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
    assert says in result.stdout + result.stderr
