"""A kernel computes on the padding of its tiles too. That must not raise the overflow flag, whatever UB held before."""

import contextlib

import numpy as np
import pytest

import npuplan
from npuplan.expr import substitute

sim = pytest.importorskip("npuplan_sim")
REGISTRY = npuplan.default_registry()
SOCS = {"2201": "Ascend910B2", "2002": "Ascend310P3", "3510": "Ascend950PR_9589"}
PADDING_PARADIGMS = {"Broadcast", "Reduction"}
OPERATORS = [each.name for each in REGISTRY.operators() if each.spec["paradigms"][0] in PADDING_PARADIGMS]
ROWS, COLUMNS, TILE = 11, 38, 32  # the rows are not whole blocks, and no last tile is full
HUGE_BYTE = 0x7B  # repeated, it is 61,280 in float16 and 1.3e36 in float32


@pytest.fixture(autouse=True)
def huge_uninitialised_values(monkeypatch):
    monkeypatch.setattr("npuplan_sim.storage.GARBAGE", HUGE_BYTE)


def needs(*plugins):
    if not all(map(REGISTRY.has, plugins)):
        pytest.skip(f"needs {', '.join(plugins)}")


def small_inputs(op):
    """The first example, with other extents; what was equal stays equal."""
    tensors = npuplan.plan(op, **REGISTRY.operator(op).spec["examples"][0], soc=SOCS["2201"]).job.inputs
    widths = {tensor.shape[-1] for tensor in tensors if len(tensor.shape) > 1}
    extents = {extent: min(extent, ROWS) for tensor in tensors for extent in tensor.shape}
    extents |= dict.fromkeys(widths - {1}, COLUMNS)
    return [npuplan.Tensor(tensor.dtype, tuple(extents[extent] for extent in tensor.shape)) for tensor in tensors]


def plans_with_short_tiles(job):
    """One for each schedule whose tiles have several rows."""
    for kernel in job.kernels:
        knobs = [knob for knob in kernel.knobs if knob.name in ("rows", "columns", "cores")]
        if "rows" not in [knob.name for knob in knobs]:
            continue
        tiling = {knob.name: min(max(TILE, knob.low), substitute(knob.high, job.problem.sizes)) for knob in knobs}
        if "cores" in tiling:
            tiling["cores"] = 1
        with contextlib.suppress(npuplan.TilingError):
            yield job.plans({"schedule": kernel.name, **tiling})[0]


def assert_no_flag(job):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(1, 2, tensor.shape).astype(tensor.dtype) for tensor in job.inputs]
    for plan in [job.plans({})[0], *plans_with_short_tiles(job)]:
        result = sim.run(plan, arrays)
        assert result.ok, f"{plan.schedule} {dict(plan.tiling)}\n{result}"
        assert not result.overflowed, f"{plan.schedule} {dict(plan.tiling)}"


@pytest.mark.parametrize("op", OPERATORS)
def test_no_operator_raises_the_flag_on_small_values(op):
    needs("arch.2201")
    attrs = REGISTRY.operator(op).spec["examples"][0].get("attrs", {})
    if op == "BroadcastTo":
        attrs = {"shape": (ROWS, COLUMNS)}
    assert_no_flag(npuplan.plan(op, small_inputs(op), attrs=attrs, soc=SOCS["2201"]).job)


@pytest.mark.parametrize(
    ("arch", "formula", "inputs"),
    [
        ("2201", "x * x * y", {"x": "float32:11x22", "y": "float16:22"}),
        ("2201", "x * (y * y) * 1000", {"x": "float16:11x22", "y": "float32:22"}),
        ("2201", "x * x / sum(x * x, axis=0)", {"x": "float32:11x38"}),
        ("2002", "x * x / sum(x * x)", {"x": "float32:11x16"}),
        ("3510", "x * x / sum(x * x)", {"x": "float32:11x38"}),
    ],
)
def test_no_formula_raises_the_flag_on_small_values(arch, formula, inputs):
    needs(f"arch.{arch}")
    assert_no_flag(npuplan.plan(expr=formula, inputs=inputs, soc=SOCS[arch]).job)


def test_groups_with_fewer_rows_than_room_do_not_raise_the_flag():
    needs("arch.2201", "op.RotaryPositionEmbedding")
    arrays = [np.ones(shape, np.float32) for shape in [(3, 2, 5, 32), (1, 1, 5, 32), (1, 1, 5, 32)]]
    tiling = {"schedule": "whole_rows", "cores": 2, "rows": 24}
    result = sim.run(npuplan.plan("RotaryPositionEmbedding", arrays, soc=SOCS["2201"], tiling=tiling), arrays)
    assert result.ok, result
    assert not result.overflowed


def test_a_real_overflow_in_the_last_column_of_masked_registers_is_noted():
    needs("arch.3510")
    x = np.ones((ROWS, COLUMNS), np.float32)
    x[-1, -1] = 1e30
    plan = npuplan.plan(expr="sum(x * x)", inputs={"x": x}, soc=SOCS["3510"], tiling={"schedule": "rows"})
    assert sim.run(plan, [x]).overflowed
