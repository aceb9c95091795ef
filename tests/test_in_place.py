"""Tensors that are updated in place, hand-written kernels' shapes, and inputs that are absent."""

import json
import math

import numpy as np
import pytest

import npuplan
from npuplan import Builder, ConfigError, InputError, Operator, graph, sim
from npuplan.paradigm import Paradigm, Problem

CHIPS = ("910B2", "950PR_9579", "310P3")


def operator(name, inputs, outputs, build, golden, label="Broadcast", **more):
    """An input is NAME, or NAME? if optional. An output is NAME, or NAME=INPUT if it updates one."""
    spec = {
        "name": name,
        "paradigms": [label],
        "inputs": [{"name": each.rstrip("?"), "optional": each.endswith("?")} for each in inputs.split()],
        "outputs": [dict(zip(("name", "updates"), each.split("="), strict=False)) for each in outputs.split()],
    }
    return Operator(spec, build, golden, **more)


def momentum(var, m, grad):
    m = m * 0.5 + grad
    return var - m * 0.25, m


def centre(x, residual):
    total = x + residual
    return total - graph.reduce("max", total), total


def centre_golden(x, residual):
    total = x + residual
    return total - total.max(axis=-1, keepdims=True), total


MOMENTUM = operator("Momentum", "var m grad", "var=var m=m", momentum, momentum)
CENTRE = operator("Centre", "x residual", "x=x residual=residual", centre, centre_golden, "Reduction")


def floats(*shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("soc", CHIPS)
def test_a_pointwise_operator_updates_its_inputs_and_not_the_callers_arrays(soc):
    arrays = floats(*[(37, 203)] * 3)
    before = [each.copy() for each in arrays]
    result = sim.run(MOMENTUM, arrays, soc, auto_sync=False)
    assert result.verdict == "passed", result
    np.testing.assert_allclose(result.outputs, momentum(*before), atol=1e-6)
    np.testing.assert_array_equal(result.inputs[:2], result.outputs)
    np.testing.assert_array_equal(arrays, before)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [(MOMENTUM, ["float32:21x45", "float32:21x45", "float32:45"]), (CENTRE, ["float32:21x45"] * 2)],
    ids=["broadcast", "reduction"],
)
def test_every_schedule_is_right_in_place(op, inputs):
    job = npuplan.plan(op, inputs, "910B2").job
    assert len(job.kernels) > 1
    for kernel in job.kernels:
        result = sim.run(job.plans({"schedule": kernel.name})[0], auto_sync=False)
        assert result.verdict == "passed", f"{kernel.name}: {result}"


def test_a_reduced_axis_of_one_element_works_in_place():
    assert sim.run(CENTRE, ["float32:3x1"] * 2, "910B2").ok


def test_overlapping_tails_are_excluded():
    unaligned = ["float32:16x45", "float32:16x45", "float32:45"]
    with pytest.raises(npuplan.Error, match="var is updated in place"):
        npuplan.plan(MOMENTUM, unaligned, "310P3", tiling={"schedule": "rows"})
    aligned = ["float32:16x64", "float32:16x64", "float32:64"]
    assert sim.run(MOMENTUM, aligned, "310P3", tiling={"schedule": "rows"}).verdict == "passed"


def test_a_paradigm_that_reads_an_input_again_is_refused():
    square = operator("Square", "a b", "a=a", lambda a, b: a @ b, np.matmul, "Contraction")
    with pytest.raises(npuplan.UnsupportedError, match="may read what it has overwritten"):
        npuplan.plan(square, ["float16:64x64"] * 2, "910B2")


def test_an_update_keeps_dtype_and_shape_and_names_one_input():
    with pytest.raises(InputError, match=r"updates var in place.*float32:4x64, not float32:64"):
        npuplan.plan(MOMENTUM, ["float32:64", "float32:4x64", "float32:4x64"], "910B2")
    with pytest.raises(ConfigError, match="updates"):
        operator("Typo", "var", "y=vra", abs, abs)
    with pytest.raises(ConfigError, match="two outputs update x"):
        operator("Twice", "x", "y=x z=x", abs, abs)


def test_an_updated_tensor_takes_room_in_l2_once():
    apart = operator("Apart", "var m grad", "new_var new_m", momentum, momentum)
    elements = npuplan.resolve_target("910B2").soc.memories["L2"] // 16  # four such tensors fill L2
    inputs = [f"float32:{elements}"] * 3
    tiling = npuplan.plan(apart, inputs, "910B2", tiling={"l2_bypass": False}).tiling
    ours, theirs = (npuplan.plan(op, inputs, "910B2", tiling=tiling).traffic for op in (MOMENTUM, apart))
    assert (ours["read"], ours["written"]) == (theirs["read"], theirs["written"])
    assert ours["memory"] == pytest.approx(ours["read"], rel=0.01)
    assert theirs["memory"] > 1.1 * ours["memory"]


def scatter_rows():
    """Each core writes one row of `key` into the cache, at its slot."""
    k = Builder("scatter", "910B2")
    rows = k.size("rows")
    key = k.input("key", "int32", (rows, 64))
    slots = k.input("slots", "int32", (rows,))
    cache = k.inout("cache", "int32", (k.size("slot_count"), 64))
    row = k.buf("row", "int32", 64)
    k.block_dim = rows
    k.DataCopy(row, key[k.block_idx * 64], 64)
    k.PipeBarrier("ALL")
    k.DataCopy(cache[k.GetValue(slots[k.block_idx]) * 64], row, 64)
    return k.finish()


def scatter_golden(key, slots, cache):
    cache[slots] = key
    return cache


def run_scatter(slots, golden=scatter_golden):
    arrays = [np.arange(128, dtype=np.int32).reshape(2, 64), np.int32(slots), np.full((500, 64), -7, np.int32)]
    result = sim.run(scatter_rows(), arrays, "910B2", values={"rows": 2, "slot_count": 500}, golden=golden)
    assert (arrays[2] == -7).all()
    return result


def test_a_scatter_keeps_the_other_rows_and_is_priced_for_its_own():
    result = run_scatter([400, 3])
    assert result.verdict == "passed", result
    assert result.output_names == ("cache",)
    assert result.outputs[0].shape == (500, 64)
    assert np.count_nonzero(result.outputs[0] != -7) == 128
    small, huge = (
        npuplan.plan(scatter_rows(), ["int32:2x64", "int32:2", f"int32:{count}x64"], "910B2") for count in (8, 2**24)
    )
    assert huge.outputs == (npuplan.Tensor("int32", (2**24, 64)),)
    assert huge.time_us == pytest.approx(small.time_us)


def own_kernels(shape_class, target):
    """As a paradigm writes a kernel: the output is declared apart, and only its second row is written."""
    k = Builder("second_row", target)
    row = k.input("row", "float32", 64)
    k.input("cache", "float32", k.size("total"))
    cache = k.output("cache_out", "float32", k.size("total"))
    tile = k.buf("tile", "float32", 64)
    k.DataCopy(tile, row, 64)
    k.PipeBarrier("ALL")
    k.DataCopy(cache[64], tile, 64)
    return [k.finish()]


def test_an_operators_own_kernel_may_write_a_part():
    def golden(row, cache):
        cache[1] = row
        return cache

    def build(row, cache):
        return npuplan.Tensor(cache.dtype, cache.shape)

    paradigm = Paradigm("SecondRow", lambda traced: Problem((), {"total": math.prod(traced.shapes[1])}), own_kernels)
    second_row = operator("SecondRow", "row cache", "cache=cache", build, golden, paradigm=paradigm)
    result = sim.run(second_row, ["float32:64", "float32:100x64"], "910B2")
    assert result.verdict == "passed", result
    assert result.plan.traffic["written"] == 256


def test_an_own_kernels_inout_must_be_in_the_spec():
    paradigm = Paradigm("Scatter", lambda traced: Problem((), {}), lambda shape_class, target: [scatter_rows()])
    undeclared = operator("Scatter", "key slots cache", "cache", lambda *values: values[2], None, paradigm=paradigm)
    with pytest.raises(InputError, match='give that output "updates"'):
        npuplan.plan(undeclared, ["int32:2x64", "int32:2", "int32:8x64"], "910B2")


def test_a_golden_that_changes_its_arguments_cannot_hide_a_fault():
    assert not run_scatter([400, 3], lambda key, slots, cache: scatter_golden(key, slots + 1, cache)).ok


def test_races_on_an_updated_tensor_are_found():
    assert [each.check for each in run_scatter([3, 3]).findings] == ["conflict"]
    k = Builder("shift", "910B2")
    x = k.inout("x", "float32", 192)
    tile = k.buf("tile", "float32", 64)
    k.block_dim = 2
    k.DataCopy(tile, x[k.block_idx * 64], 64)
    k.PipeBarrier("ALL")
    k.DataCopy(x[k.block_idx * 64 + 64], tile, 64)
    assert [each.check for each in sim.run(k.finish(), soc="910B2").findings] == ["race"]


def copier(input_extents, output_extents):
    k = Builder("copier", "910B2")
    x = k.input("x", "float32", input_extents)
    y = k.output("y", "float32", output_extents)
    tile = k.buf("tile", "float32", 128)
    k.DataCopy(tile, x, 128)
    k.PipeBarrier("ALL")
    k.DataCopy(y, tile, 128)
    return k.finish()


@pytest.mark.parametrize(
    ("declared", "shape"), [(((2, 64), (4, 2, 16)), (4, 2, 16)), ((128, 128), (2, 64)), ((128, (128,)), (128,))]
)
def test_a_hand_written_output_has_a_shape(declared, shape):
    kernel = copier(*declared)
    assert npuplan.plan(kernel, ["float32:2x64"], "910B2").outputs[0].shape == shape
    assert sim.run(kernel, floats((2, 64)), "910B2").outputs[0].shape == shape


@pytest.mark.parametrize("call", [npuplan.plan, sim.run])
@pytest.mark.parametrize("given", ["float32:64x2", "float32:128"])
def test_a_declared_shape_is_checked(call, given):
    with pytest.raises(InputError, match="x takes"):
        call(copier((2, 64), 128), [given], "910B2")


def test_in_a_graph_an_updated_tensor_is_one_memory():
    g = sim.Graph()
    var, m, grad = (g.input(name, "float32:64") for name in ("var", "m", "grad"))
    first = g.add(MOMENTUM, var, m, grad)
    second = g.add(MOMENTUM, first[0], first[1], grad)
    g.output(var=var, read=g.add("Abs", var, after=second))
    arrays = floats(64, 64, 64)
    feeds = dict(zip(("var", "m", "grad"), arrays, strict=True))
    result = g.compile("910B2").run(feeds)
    assert result.ok, result
    expected = momentum(*momentum(*arrays), arrays[2])[0]
    np.testing.assert_allclose(result.outputs["var"], expected, atol=1e-6)
    np.testing.assert_allclose(result.outputs["read"], abs(expected), atol=1e-6)

    g.add("Abs", m, name="loose")
    assert {each.check for each in g.compile("910B2").run(feeds).findings} == {"unordered"}
    g.add(MOMENTUM, var, m, first[0])
    with pytest.raises(InputError, match="same tensor"):
        g.compile("910B2")


def affine(x, scale, shift):
    return (x if scale is None else x * scale) + shift


def sample(rng, tensors, attrs):
    return [tensor and rng.uniform(1, 2, tensor.shape) for tensor in tensors]


AFFINE = operator("Affine", "x scale? shift", "y", affine, affine, sample=sample)


@pytest.mark.parametrize("gap", [None, "-"])
def test_an_input_in_the_middle_may_be_absent(gap):
    plan = npuplan.plan(AFFINE, ["float32:4x64", gap, "float32:64"], "910B2")
    assert plan.inputs[1] is None
    stored = json.loads(json.dumps(plan.to_json()))
    assert stored["inputs"] == ["float32:4x64", "-", "float32:64"]
    assert npuplan.plan(AFFINE, stored["inputs"], "910B2") == plan
    assert None not in npuplan.plan(plan.job.operator, ["float32:64"] * 3, "910B2").inputs
    assert sim.run(plan).verdict == "passed"
    x, shift = floats((4, 64), 64)
    np.testing.assert_array_equal(sim.run(plan, [x, gap, shift]).outputs[0], x + shift)
    with pytest.raises(InputError, match="input 1 is absent"):
        sim.run(plan, [x, shift, shift])


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("MatMul", ["float16:16x16", "float16:16x16"]),
        ("LayerNorm", ["float16:4x64", "float16:64"]),
        ("DynamicQuant", ["float16:4x64"]),
    ],
)
def test_a_gap_at_the_end_is_an_input_left_out(op, inputs):
    plan = npuplan.plan(op, [*inputs, "-"], "910B2")
    assert plan == npuplan.plan(op, inputs, "910B2")
    assert sim.run(plan, [*inputs, None]).verdict == "passed"


def test_a_graphs_node_may_lack_an_input():
    g = sim.Graph()
    x = g.input("x", "float32:-1")
    g.output(y=g.add(AFFINE, x, None, x))
    np.testing.assert_array_equal(g.compile("910B2").run({"x": np.ones(8, np.float32)}).outputs["y"], 2)


def test_only_an_optional_input_may_be_absent():
    with pytest.raises(InputError, match="x cannot be absent"):
        npuplan.plan(AFFINE, [None, "float32:64", "float32:64"], "910B2")
    with pytest.raises(InputError, match="write - for an optional one"):
        npuplan.plan(AFFINE, ["float32:64", "float32:64"], "910B2")
