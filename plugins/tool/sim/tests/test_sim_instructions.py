"""What instructions compute, against plain Python written from the vendor's descriptions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan import Builder, dtypes, sim
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX

pytestmark = pytest.mark.usefixtures("needs_chips")
A2, A5 = "Ascend910B2", "Ascend950PR_9589"


def compute(write, out, *arrays, soc=A2):
    """Load `out` and `arrays`, call write(k, out, *tiles), and give `out` back."""
    device = sim.Device(soc)
    k = Builder("compute", device.target)
    tiles = []
    for array in (out, *arrays):
        dtype = dtypes.canonical(array.dtype)
        tiles.append(k.buf("tile", dtype, array.size))
        k.DataCopyPad(tiles[-1], k.input("x", dtype, array.size), array.size)
    k.PipeBarrier("ALL")
    write(k, *tiles)
    k.PipeBarrier("ALL")
    k.DataCopyPad(k.output("y", tiles[0].dtype, out.size), tiles[0], out.size)
    result = device.launch(k.finish(), [out, *arrays])
    assert result.ok, result
    return result.outputs[0]


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("name", "extra", "expected"),
    [
        ("Add", "b", [6, 1]), ("Sub", "b", [2, -0.5]), ("Mul", "b", [8, 0.1875]), ("Div", "b", [2, 1 / 3]),
        ("Max", "b", [4, 0.75]), ("Min", "b", [2, 0.25]), ("MulAddDst", "b", [18, 10.1875]),
        ("Adds", 2, [6, 2.25]), ("Muls", 2, [8, 0.5]), ("Maxs", 2, [4, 2]), ("Mins", 2, [2, 0.25]),
        ("Axpy", 2, [18, 10.5]),
        ("Exp", None, [math.exp(4), math.exp(0.25)]), ("Ln", None, [math.log(4), -math.log(4)]),
        ("Sqrt", None, [2, 0.5]), ("Rsqrt", None, [0.5, 2]), ("Reciprocal", None, [0.25, 4]),
    ],
)  # fmt: skip
def test_count_form(name, extra, expected):
    def write(k, out, a, b):
        k.call(name, out, a, *{"b": [b], None: []}.get(extra, [extra]), 2)

    np.testing.assert_allclose(
        compute(write, f32([10] * 3), f32([4, 0.25]), f32([2, 0.75])), [*expected, 10], rtol=1e-6
    )


def test_signs():
    calls = {"Abs": ((), [2, 3]), "Relu": ((), [0, 3]), "LeakyRelu": ((0.25,), [-0.5, 3])}
    for name, (extra, expected) in calls.items():
        assert compute(lambda k, x: k.call(name, x, x, *extra, 2), f32([-2, 3])).tolist() == expected  # noqa: B023


def test_integers_wrap_shift_and_saturate():
    x = np.int16([30000, -8])
    assert compute(lambda k, x: k.Add(x, x, x, 2), x).tolist() == [-5536, -16]
    assert compute(lambda k, x: (k.SetCtrlSpr(53, 53, 1), k.Add(x, x, x, 2)), x, soc=A5).tolist() == [32767, -16]
    assert compute(lambda k, x: k.ShiftRight(x, x, 1, 2), x).tolist() == [15000, -4]
    assert compute(lambda k, x: k.ShiftRight(x, x, 1, 2), x.view(np.uint16)).tolist() == [15000, 32764]
    assert compute(lambda k, x: k.Not(x, x, 2), x).tolist() == [-30001, 7]
    assert compute(lambda k, x, y: k.Div(x, x, y, 2), x, np.int16([7, 3]), soc=A5).tolist() == [4285, -2]


@settings(max_examples=60)
@given(
    st.integers(1, 64) | st.integers(1, 2**64 - 1).map(lambda bits: (bits, 0)), st.integers(1, 4),
    st.tuples(st.integers(1, 2), st.integers(0, 3), st.integers(0, 3)),
    st.tuples(st.integers(16, 20), st.integers(0, 9), st.integers(0, 9)), st.booleans(),
)  # fmt: skip
def test_repeat_form_addresses(mask, repeats, blk, rep, preset):
    a, b, expected = f32(range(1024)), f32(range(1024)) * 1000, f32([-1] * 1024)
    for r in range(repeats):
        for lane in range(64):
            if lane < mask if isinstance(mask, int) else mask[0] >> lane & 1:
                d, i, j = (8 * (r * rep[n] + lane // 8 * blk[n]) + lane % 8 for n in range(3))
                expected[d] = a[i] + b[j]

    def write(k, out, a, b):
        if preset:
            k.SetVectorMask("float32", mask)
        k.Add(out, a, b, 0 if preset else mask, repeats=repeats, blk=blk, rep=rep, set_mask=not preset)

    assert np.array_equal(compute(write, f32([-1] * 1024), a, b), expected)


def test_counter_mode_takes_a_total():
    def write(k, out):
        k.SetMaskCount()
        k.Duplicate(out, 1, 70, repeats=1, rep=(16,))

    assert np.flatnonzero(compute(write, f32([0] * 256))).tolist() == [*range(64), *range(128, 134)]


@pytest.mark.parametrize(("name", "expected"), [("Add", 1 + 2 + 4 + 8), ("Sub", 8 - (4 - (2 - 1))), ("Max", 8)])
def test_repeats_accumulate_into_the_second_source(name, expected):
    def write(k, out, rows):
        k.call(name, out, rows, out, 8, repeats=3, rep=(0, 1, 0))

    assert compute(write, f32([1] * 8), f32([2, 4, 8]).repeat(8)).tolist() == [expected] * 8


def rounded(value, unit, mode):
    steps = Fraction(value) / unit
    low, sign = math.floor(steps), 1 if steps > 0 else -1
    whole = {
        "RINT": round(steps), "FLOOR": low, "CEIL": math.ceil(steps), "TRUNC": math.trunc(steps),
        "ROUND": sign * math.floor(abs(steps) + Fraction(1, 2)), "ODD": low if steps == low else low | 1,
    }  # fmt: skip
    return float(whole[mode] * unit)


@pytest.mark.parametrize("mode", ["RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"])
@pytest.mark.parametrize(
    ("source", "dtype", "start", "unit"),
    [("float32", "int32", 0, 1), ("float32", "float32", 0, 1), ("float32", "float16", 2048, 2),
     ("float32", "bfloat16", 256, 2), ("int32", "float32", 2**25, 4), ("int64", "float32", 2**60, 2**37)],
)  # fmt: skip
def test_cast_rounding(source, dtype, start, unit, mode):
    if mode == "ODD" and dtype != "float16":
        return
    values = [sign * (start + Fraction(quarter * unit, 4)) for sign in (1, -1) for quarter in range(12)]
    x = np.array([int(each) if "int" in source else float(each) for each in values], source)
    out = compute(lambda k, y, x: k.Cast(y, x, mode, 24), np.zeros(24, dtypes.numpy_dtype(dtype)), x)
    assert out.astype(float).tolist() == [rounded(each, unit, mode) for each in values]


def test_cast_saturates():
    x = f32([1e20, -1e20, np.nan, np.inf])
    for dtype in ("int16", "int32", "int64"):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        assert compute(lambda k, y, x: k.Cast(y, x, "RINT", 4), np.zeros(4, dtype), x).tolist() == [high, low, 0, high]
    assert compute(lambda k, y, x: k.Cast(y, x, "TRUNC", 2), np.zeros(2, "float16"), x).tolist() == [65504, -65504]


def test_sum_order_differs_between_architectures():
    x = np.zeros(512, np.float16)
    x[::128] = [2048, 1, 1, 1]  # one term in each repeat; 2048 + 1 rounds back to 2048

    def write(k, out, x):
        k.ReduceSum(out, x, k.buf("tmp", "float16", 16), 512)

    assert [compute(write, x[:1], x, soc=soc)[0] for soc in (A2, A5)] == [2048, 2050]


@pytest.mark.parametrize(("how", "fold"), [("Sum", np.sum), ("Max", np.max), ("Min", np.min)])
def test_reductions(how, fold):
    x, out = f32(np.random.default_rng(0).integers(-99, 99, (3, 64))), f32([0] * 24)
    whole = compute(lambda k, y, x: k.call(f"Reduce{how}", y[1], x, k.buf("tmp", "float32", 8), 150), out, x)
    assert whole[1] == fold(x.ravel()[:150])
    rows = compute(lambda k, y, x: k.call(f"WholeReduce{how}", y, x, 37, 3, dst_rep=2), out, x)
    assert np.array_equal(rows[:6:2], fold(x[:, :37], axis=1))
    blocks = compute(lambda k, y, x: k.call(f"BlockReduce{how}", y, x, 64, 3), out, x)
    assert np.array_equal(blocks, fold(x.reshape(24, 8), axis=1))


def test_compare_select_spread_and_gather():
    x = f32(range(64))
    bits = compute(lambda k, y, x: k.Compares(y, x, 9, "LT", 64), np.zeros(8, np.uint8), x)
    assert bits.tolist() == [255, 1, 0, 0, 0, 0, 0, 0]
    assert np.array_equal(compute(lambda k, y, bits: k.Select(y, bits, y, -1, 64), x, bits), np.where(x < 9, x, -1))
    assert np.array_equal(compute(lambda k, y, x: k.Brcb(y, x, 1), x, x), x[:8].repeat(8))
    assert compute(lambda k, y, x, at: k.Gather(y, x, at, 8, 2), x[:2], x, np.uint32([40, 0])).tolist() == [12, 2]
    assert compute(lambda k, y: k.CreateVecIndex(y, 5, 3), np.zeros(3, np.int32)).tolist() == [5, 6, 7]
    big = np.int64([2**62 + 1, 0])
    assert compute(lambda k, y: k.SetValue(y[1], k.GetValue(y)), big).tolist() == [2**62 + 1] * 2


@pytest.mark.parametrize(("pad", "fills"), [(None, (0, 7)), (-1, (-1, -1))])
def test_padded_rows(pad, fills):
    device = sim.Device(A2)
    k = Builder("rows", device.target)
    ub = k.buf("ub", "int32", 16)
    k.DataCopyPad(ub, k.input("x", "int32", 12), 5, rows=2, src_pitch=7, pad=pad)
    k.PipeBarrier("ALL")
    k.DataCopy(k.output("y", "int32", 16), ub, 16)
    result = device.launch(k.finish(), [np.arange(12, dtype=np.int32)])
    assert result.ok and result.outputs[0].tolist() == [*range(5), *fills[:1] * 3, *range(7, 12), *fills[1:] * 3]


@pytest.mark.parametrize(("how", "expected"), [("Add", 2 + 0 + 1 + 2 + 3), ("Max", 3), ("Min", 0)])
def test_atomics_from_several_cores(how, expected):
    device = sim.Device(A2)
    k = Builder("atomic", device.target)
    k.block_dim, ub, total = 4, k.buf("ub", "float32", 8), k.input("total", "float32", 8)
    k.Duplicate(ub, BLOCK_IDX, 8)
    k.PipeBarrier("ALL")
    k.call(f"SetAtomic{how}", "float32")
    k.DataCopy(total, ub, 8)
    before = f32([2] * 8)
    result = device.launch(k.finish(), [before])
    assert result.ok and result.inputs[0].tolist() == [expected] * 8
    assert before.tolist() == [2] * 8


def test_mixed_kernel_runs_each_section_on_its_cores():
    device = sim.Device(A2)
    k = Builder("mixed", device.target, "mix")
    k.block_dim, y = 2, k.output("y", "int32", 32)
    with k.section("vector"):
        ub = k.buf("ub", "int32", 8)
        k.Duplicate(ub, 10 * BLOCK_IDX + SUB_BLOCK_IDX, 8)
    k.SyncAll(mix=True)
    with k.section("vector"):
        k.DataCopy(y[16 * BLOCK_IDX + 8 * SUB_BLOCK_IDX], ub, 8)
    result = device.launch(k.finish())
    assert result.ok and result.outputs[0][::8].tolist() == [0, 1, 10, 11]
