"""FRACTAL_NZ, quantised weights, interleaved batches and HF32."""

import numpy as np
import pytest

import npuplan
from npuplan import formats
from npuplan.tensor import Tensor

registry = npuplan.default_registry()
NEEDED = ("tool.sim", "op.WeightQuantBatchMatmul", "op.TransData", "op.TransposeBatchMatMul", "op.MatMul")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason="needs the simulator and the operators")
A2 = "Ascend910B2"
A5 = "Ascend950PR_9579"
NZ = {"weight_format": "FRACTAL_NZ"}
QUANTISED = "WeightQuantBatchMatmul"


def run(op, inputs, soc=A2, tiling=None, **attrs):
    inputs = inputs.split() if isinstance(inputs, str) else inputs
    result = npuplan.sim.run(op, inputs, soc=soc, attrs=attrs, tiling=tiling, auto_sync=False)
    assert result.ok, str(result)
    return result


@pytest.mark.parametrize(("dtype", "width"), [("float16", 16), ("int8", 32)])
def test_trans_data_writes_strips_that_are_padded_with_zeros(dtype, width):
    x = np.random.default_rng(0).integers(1, 100, (2, 19, 45)).astype(dtype)
    plan = npuplan.plan("TransData", [x], soc=A2)
    (flat,) = npuplan.sim.Device(A2).launch(plan.kernel, [x], plan.values, auto_sync=False).outputs
    stored = flat.reshape(2, -1, 32, width)
    for batch, row, column in np.ndindex(x.shape):
        assert stored[batch, column // width, row, column % width] == x[batch, row, column]
    assert np.count_nonzero(stored) == x.size
    assert np.array_equal(formats.to_nz(x, dtype).ravel(), flat.ravel())


@pytest.mark.parametrize("transpose_b", [False, True])
def test_bytes_in_strips_are_multiplied(transpose_b):
    weight = "int8:71x131" if transpose_b else "int8:131x71"
    run("QuantBatchMatmul", f"int8:19x131 {weight} float32:71 - int32:71", transpose_b=transpose_b, **NZ)


def test_narrow_tiles_load_faster_from_strips():
    def time(**attrs):
        inputs = ["float16:16x4096", "float16:4096x768"]
        return npuplan.plan("MatMul", inputs, soc=A2, attrs=attrs, tiling={"base_n": 32, "schedule": "tiles"}).time_us

    assert time(**NZ) < time()


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize(
    ("inputs", "attrs"),
    [
        ("float16:5x200 int8:200x300 float16:3x300 float16:3x300", {"group_size": 96, **NZ}),
        ("bfloat16:3x300 int8:40x300 bfloat16:40 bfloat16:40 bfloat16:40", {"transpose_b": True}),
        ("float16:2x7x100 int8:100x40 float16:1 float16:1", {}),
        ("float16:7x130 int4:130x80 float16:3x80", {"group_size": 64}),
        ("float16:7x131 int4:20x131 float16:20x5", {"group_size": 32, "transpose_b": True, **NZ}),
    ],
)
def test_weights_are_converted_for_the_cube(inputs, attrs, soc):
    run(QUANTISED, inputs, soc, {"schedule": "dequantise", "cores": 2, "l1_k": 64}, **attrs)


def test_digits_serve_rows_of_any_size():
    rng = np.random.default_rng(1)
    x = (rng.uniform(-1, 1, (4, 2100)) * [[1], [0], [1e-3], [50]]).astype(np.float16)
    weight = rng.integers(-128, 128, (2100, 40)).astype(np.int8)
    scale, offset = rng.uniform(0.001, 0.01, (2, 40)).astype(np.float16)
    result = run(QUANTISED, [x, weight, scale, offset * 300], tiling={"schedule": "digits", "splits": 3})
    assert not result.outputs[0][1].any()


def test_digits_cut_a_k_whose_sums_would_overflow_int32():
    depth = 140_000
    inputs = [np.ones((1, depth), np.float16), np.full((depth, 16), -128, np.int8), np.full(1, 2**-12, np.float16)]
    run(QUANTISED, inputs, tiling={"schedule": "digits", "cores": 1})
    with pytest.raises(npuplan.TilingError, match="fit in int32"):
        npuplan.plan(QUANTISED, inputs, soc=A2, tiling={"schedule": "digits", "splits": 1})


def test_the_vendor_uses_digits_only_for_few_rows():
    def schedule(rows):
        inputs = [f"float16:{rows}x4096", "int8:4096x4096", "float16:4096"]
        return npuplan.plan(QUANTISED, inputs, soc=A2, stock=True).kernel.name

    assert (schedule(64), schedule(65)) == ("digits", "dequantise")


DECODING = ["float16:1x4096", "int8:4096x12288", "float16:12288"]


def test_an_outlier_costs_its_row_nothing_by_default():
    x = np.full((2, 2048), 0.01, np.float16)
    x[0, 0] = 30000  # its weights are zero
    x[1, 1] = np.inf
    weight = np.ones((2048, 512), np.int8)
    weight[0] = 0
    inputs = [x, weight, np.ones(512, np.float16)]
    inexact = npuplan.sim.run(QUANTISED, inputs, soc=A2, tiling={"schedule": "digits"})
    assert not inexact.ok
    assert npuplan.plan(QUANTISED, inputs, soc=A2, stock=True).schedule == "digits"
    (y,) = run(QUANTISED, inputs).outputs
    assert y[0] == pytest.approx(20.47, abs=0.02)
    assert np.isposinf(y[1]).all()


def test_digits_must_be_pinned_by_name():
    assert {plan.schedule for plan in npuplan.top(QUANTISED, DECODING, 20, soc=A2)} == {"dequantise"}
    with pytest.raises(npuplan.TilingError, match="inexact .* pin schedule=digits"):
        npuplan.plan(QUANTISED, DECODING, soc=A2, tiling={"splits": 2})


def test_a_plan_that_loses_to_digits_says_why():
    best, stock = (npuplan.plan(QUANTISED, DECODING, soc=A2, stock=each) for each in (False, True))
    pinned = npuplan.plan(QUANTISED, DECODING, soc=A2, tiling={"schedule": "digits"})
    assert best.cycles > stock.cycles
    assert stock.gain_cycles == 0
    assert all("--tiling schedule=digits" in str(plan) for plan in (best, stock, pinned))
    assert f"would take {pinned.time_us:.2f} us" in str(best)
    assert not npuplan.plan(QUANTISED, ["float16:512x4096", *DECODING[1:]], soc=A2).notes


@pytest.mark.skipif(not registry.has("tool.codegen"), reason="needs the code generator")
@pytest.mark.parametrize("rows", [1, -1])
def test_digits_are_emitted_only_if_pinned(rows):
    def has_digits(**tiling):
        package = npuplan.codegen.emit(QUANTISED, [f"float16:{rows}x4096", *DECODING[1:]], soc=A2, tiling=tiling)
        return any("SplitRow" in text for text in package.files.values())

    assert not has_digits()
    assert has_digits(schedule="digits")


def test_the_allowance_for_rounded_weights_does_not_hide_a_missing_offset():
    plan = npuplan.plan(QUANTISED, ["bfloat16:3x300", "int8:300x40", "bfloat16:40", "bfloat16:40"], soc=A2)
    assert not npuplan.sim.run(plan, golden=lambda x, weight, scale, offset, **_: x @ (weight * scale)).ok


def test_interleaved_batches_are_summed_in_parts():
    attrs = {"perm_x1": [1, 0, 2], "perm_x2": [0, 2, 1]}
    run("TransposeBatchMatMul", "float16:19x2x300 float16:2x23x300 float16:23", tiling={"splits": 2}, **attrs)


def test_hf32_rounds_the_factors_and_is_faster():
    factors = [np.full((16, 16), 1 + 2**-14, np.float32), np.eye(16, dtype=np.float32)]
    assert (run("MatMul", factors, enable_hf32=True).outputs[0] == 1).all()
    assert (run("MatMul", factors).outputs[0] > 1).all()
    large = ["float32:2048x2048"] * 2
    fast = npuplan.plan("MatMul", large, soc=A2, attrs={"enable_hf32": True})
    assert fast.time_us < npuplan.plan("MatMul", large, soc=A2).time_us


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("MatMul", "float32:8x8 float32:8x8", NZ, "up to 16 bits"),
        (QUANTISED, "float16:8x64 int8:64x8 float16:2x8", {}, "must be 1x8"),
        (QUANTISED, "float16:8x64 int8:64x8 float16:2x8", {"group_size": 40}, "multiple of 32"),
        (QUANTISED, "float16:8x64 int8:64x8 float16:8 float16:1", {}, "as the scale is"),
        (QUANTISED, "float16:8x64 int4:64x7 float16:7", {}, "even number"),
        ("TransData", "float16:8x8", {"dst_format": "ND"}, "both ND"),
    ],
)
def test_a_bad_call_is_refused(op, inputs, attrs, message):
    with pytest.raises(npuplan.Error, match=message):
        npuplan.plan(op, inputs.split(), soc=A2, attrs=attrs)


def test_a_profiles_row_gives_the_format_and_the_groups():
    weight = Tensor("int8", (304, 64), formats.FRACTAL_NZ)
    slots = [
        Tensor("float16", (8, 300)),
        weight,
        Tensor("float16", (3, 40)),
        None,
        None,
        None,
        Tensor("float16", (40,)),
    ]
    inputs, attrs = registry.operator("WeightQuantBatchMatmulV2").read_row(slots, [Tensor("float16", (8, 40))])
    assert [str(each) for each in inputs[1:]] == ["int8:300x40", "float16:3x40", "None", "float16:40"]
    assert attrs == {"transpose_a": False, "transpose_b": False, "group_size": 128, **NZ}
