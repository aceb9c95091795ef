"""Products of float8 and of the MX formats, and the quantisation that makes their factors."""

import ml_dtypes
import numpy as np
import pytest

import npuplan
from npuplan import InputError, UnsupportedError, microscaling

SOC = "Ascend950PR_9579"
E4M3, E5M2, E2M1 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1"
pytestmark = pytest.mark.skipif(not npuplan.default_registry().has("tool.sim"), reason="needs the simulator")


def check(op, inputs, **options):
    result = npuplan.sim.run(op, inputs, SOC, auto_sync=False, **options)
    assert result.ok, str(result)
    return result


def mx_inputs(a, b, m, n, depth, transpose_a=False, transpose_b=False, batch=""):
    pairs = -(-depth // 64)
    return [
        f"{a}:{batch}{depth}x{m}" if transpose_a else f"{a}:{batch}{m}x{depth}",
        f"{b}:{n}x{depth}" if transpose_b else f"{b}:{depth}x{n}",
        f"float8_e8m0:{n}x{pairs}x2" if transpose_b else f"float8_e8m0:{pairs}x{n}x2",
        f"float8_e8m0:{batch}{pairs}x{m}x2" if transpose_a else f"float8_e8m0:{batch}{m}x{pairs}x2",
    ]


@pytest.mark.parametrize(("a", "b"), [(E4M3, E5M2), (E2M1, E2M1)])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_mx_products_with_tails_in_every_tile_panel_and_block(a, b, transpose_a, transpose_b):
    attrs = {"transpose_a": transpose_a, "transpose_b": transpose_b, "dst_type": "float32"}
    inputs = mx_inputs(a, b, 70, 82, 278, transpose_a, transpose_b, batch="2x")
    check("QuantBatchMatmul", inputs, attrs=attrs, tiling={"base_m": 48, "base_n": 64, "l1_k": 192, "base_k": 128})


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("schedule", ["tiles", "split_k"])
def test_one_row_against_nz_weights_with_a_bias(schedule, transpose_b):
    inputs = [*mx_inputs(E4M3, E4M3, 1, 40, 330, transpose_b=transpose_b), "float32:40"]
    attrs = {"weight_format": "FRACTAL_NZ", "transpose_b": transpose_b}
    check("QuantBatchMatmul", inputs, attrs=attrs, tiling={"schedule": schedule})


@pytest.mark.parametrize(
    ("inputs", "transpose_weight"),
    [
        ([f"{E4M3}:37x150", f"{E4M3}:3x40x150", "int64:3", None, "float8_e8m0:3x40x3x2", "float8_e8m0:37x3x2"], True),
        (
            [
                f"{E2M1}:37x150",
                f"{E2M1}:3x150x40",
                "int64:3",
                "float32:3x40",
                "float8_e8m0:3x3x40x2",
                "float8_e8m0:37x3x2",
            ],
            False,
        ),
        ([f"{E4M3}:37x150", f"{E5M2}:3x150x40", "int64:3", None, "float32:3x40", "float32:37"], False),
    ],
)
def test_grouped_products_with_an_empty_group(inputs, transpose_weight):
    check("GroupedMatmul", inputs, attrs={"group_sizes": [1, 0, 36], "transpose_weight": transpose_weight})


def test_float8_with_scales_for_rows_and_columns():
    check("QuantBatchMatmul", [f"{E5M2}:19x70", f"{E4M3}:70x40", "float32:40", "float32:19", "float32:40"])


@pytest.mark.parametrize("dst_type", [E4M3, E5M2, E2M1])
@pytest.mark.parametrize("axis", [0, 1])
def test_quantised_values_are_those_of_ml_dtypes(dst_type, axis):
    rng = np.random.default_rng(0)
    x = (rng.integers(-512, 512, (70, 134)) * np.exp2(rng.integers(-12, 4, (70, 134)))).astype(np.float16)
    y, scales = check("DynamicMxQuant", [x], attrs={"dst_type": dst_type, "axis": axis}).outputs
    quotients = x / microscaling.spread(scales.astype(np.float64), axis, x.shape[axis])
    largest = float(ml_dtypes.finfo(y.dtype).max)
    assert np.array_equal(y, np.clip(quotients, -largest, largest).astype(y.dtype))
    first_group = np.abs(quotients).take(range(32), axis).max(axis)
    assert (np.floor(np.log2(first_group)) == np.floor(np.log2(largest))).all()


@pytest.mark.parametrize(
    ("mode", "expected"), [("rint", [6, 2, -0.0, -4]), ("round", [6, 3, -0.5, -6]), ("floor", [6, 2, -0.5, -6])]
)
def test_round_modes_at_ties(mode, expected):
    x = np.array([[7, 2.5, -0.25, -5]], np.float32)
    y, scales = check("DynamicMxQuant", [x], attrs={"round_mode": mode}).outputs
    assert y.astype(float).tolist() == [expected]
    assert scales.view(np.uint8).tolist() == [[[127, 0]]]


def test_a_group_with_an_infinity_has_a_nan_scale_and_zeros():
    x = np.ones((1, 64), np.float16)
    x[0, 40] = np.inf
    y, scales = check("DynamicMxQuant", [x], attrs={"dst_type": E4M3}).outputs
    assert scales.view(np.uint8).ravel().tolist() == [119, 255]
    assert y.astype(float).ravel().tolist() == [256] * 32 + [0] * 32


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("DynamicMxQuant", ["float16:4x64"]),
        ("QuantBatchMatmul", mx_inputs(E4M3, E4M3, 16, 16, 64)),
        ("QuantBatchMatmul", ["hifloat8:16x32", "hifloat8:32x16", "float32:16"]),
    ],
)
def test_only_950_has_these_dtypes(op, inputs):
    assert npuplan.plan(op, inputs, SOC).time_us > 0
    with pytest.raises(UnsupportedError, match=r"2201.*float[48]"):
        npuplan.plan(op, inputs, "Ascend910B2")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("DynamicMxQuant", ["float16:4x63"], {}, "must be even"),
        ("DynamicMxQuant", ["float16:4x64"], {"axis": 2}, "out of range"),
        ("DynamicMxQuant", ["float16:4x64"], {"dst_type": E4M3, "round_mode": "floor"}, "use rint"),
        ("QuantBatchMatmul", mx_inputs(E4M3, E4M3, 16, 16, 64)[:3], {}, "16x1x2.*missing"),
        ("QuantBatchMatmul", mx_inputs(E4M3, E4M3, 16, 64, 64), {"transpose_b": True}, "64x1x2"),
        ("QuantBatchMatmul", mx_inputs(E4M3, E2M1, 16, 16, 64), {}, "both float4"),
        ("QuantBatchMatmul", mx_inputs("int8", "int8", 16, 16, 64), {}, "no element of an MX format"),
        ("QuantBatchMatmul", [f"{E2M1}:16x64", f"{E2M1}:64x16", "float32:16"], {}, "must be float8_e8m0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(op, inputs, attrs, cause):
    with pytest.raises(InputError, match=cause):
        npuplan.plan(op, inputs, SOC, attrs=attrs)
