"""The cube's calls against numpy. Each Builder kernel runs as it is, and again as the C++ that it is printed as."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import npuplan

printing = pytest.importorskip("npuplan_codegen.kernel")

A2 = "Ascend910B2"
A5 = "Ascend950PR_9579"
SIGNED = 1 << 46  # of a quantisation word


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def nz(matrix, width):
    return np.concatenate([matrix[:, left : left + width].ravel() for left in range(0, matrix.shape[1], width)])


def words(scales):
    return np.asarray(scales, np.float32).view(np.uint32).astype(np.uint64)


def to_l1(k, name, tensor, rows, columns):
    """A matrix of whole fractals, as Nz."""
    panel = k.buf(name, tensor.dtype, rows * columns, "A1")
    k.DataCopyToNz(panel, tensor, rows, columns, columns, rows)
    k.PipeBarrier("ALL")
    return panel


@pytest.fixture
def check(run_kernel):
    def run(soc, write, inputs, expected):
        target = npuplan.resolve_target(soc)
        k = npuplan.Builder("test", target, "cube")
        names = [f"t{place}" for place in range(len(inputs) + len(expected))]
        tensors = [k.input(name, each.dtype.name, each.size) for name, each in zip(names, inputs, strict=False)]
        output_names = names[len(inputs) :]
        tensors += [
            k.output(name, each.dtype.name, each.size) for name, each in zip(output_names, expected, strict=True)
        ]
        write(k, *tensors)
        kernel = k.finish()

        result = npuplan.sim.Device(soc=soc).launch(kernel, [each.ravel() for each in inputs], {})
        assert result.ok, result

        printed = printing.function(kernel, target, names, {}, {})
        parameters = ", ".join(f"GM_ADDR {name}" for name in names)
        entry = f"__global__ __cube__ void test({parameters}) {{ Process({', '.join(names)}); }}"
        text = "\n".join(['#include "kernel_operator.h"', *printed.definitions, printed.body, entry])
        ran = run_kernel(text, inputs, expected, soc)
        for wanted, built, compiled in zip(expected, result.outputs, ran.outputs, strict=True):
            np.testing.assert_array_equal(built, wanted.ravel())
            np.testing.assert_array_equal(compiled, wanted)

    return run


@pytest.mark.parametrize("soc", [A2, A5])
def test_a_convolution_with_padding_stride_dilation_and_bias(check, soc):
    image = whole_numbers((2, 7, 9, 16), np.float16)  # C1, H, W, C0
    weights = whole_numbers((2, 3, 2, 16, 32), np.float16, 1)  # C1, filter rows, filter columns, C0, outputs
    bias = whole_numbers(32, np.float16, 2)
    framed = np.pad(image.astype(np.float32), ((0, 0), (1, 1), (2, 0), (0, 0)), constant_values=3)
    windows = sliding_window_view(framed, (3, 3), axis=(1, 2))[:, ::2, :, :, :, ::2]
    expected = (np.einsum("ahwcij,aijcn->hwn", windows, weights.astype(np.float32)) + bias).reshape(-1, 32)
    rows = len(expected)
    depth = weights.size // 32

    def write(k, image_gm, weights_gm, bias_gm, plain, rectified):
        pixels = k.buf("pixels", "float16", image.size, "A1")
        k.DataCopy(pixels, image_gm, image.size)
        panel = to_l1(k, "panel", weights_gm, depth, 32)
        bias_row = to_l1(k, "bias_row", bias_gm, 1, 32)
        left = k.buf("left", "float16", 48 * depth, "A2")
        right = k.buf("right", "float16", depth * 32, "B2")
        table = k.buf("table", "float32", 32, "C2")
        sums = k.buf("sums", "float32", 48 * 32, "CO1")
        window = {"filter_height": 3, "filter_width": 2, "stride_height": 2, "dilation_width": 2}
        frame = {"pad_top": 1, "pad_bottom": 1, "pad_left": 2, "pad_value": 3}
        k.LoadData3D(left, pixels, 7, 9, 32, rows, depth, **window, **frame)
        k.LoadData3D(right, panel, 1, depth, 32, depth, 32, transpose=True)
        k.LoadTable(table, bias_row, 1, 1 if soc == A2 else 2)
        k.PipeBarrier("ALL")
        k.Mmad(sums, left, right, rows, 32, depth, bias=table)
        k.PipeBarrier("ALL")
        k.FixpipeFull(plain, sums, rows, 32, 48, rows * 8, layout="NZ", channel_split=True)
        k.FixpipeFull(rectified, sums, rows, 32, 48, 32, quant_mode="F322F16", relu=True)

    check(soc, write, [image, weights, bias], [nz(expected, 8), np.maximum(expected, 0).astype(np.float16)])


@pytest.mark.parametrize("soc", [A2, A5])
def test_transposed_bytes_are_multiplied_and_quantised(check, soc):
    a = whole_numbers((16, 32), np.int8)
    b = whole_numbers((32, 96), np.int8, 1)
    scales = np.resize([0.5, 0.25, 3.0], 96)
    sums = a.astype(np.int32) @ b
    offset = -3
    as_bytes = np.clip(np.rint(sums[:, :48] * 1.5) + offset, -128, 127).astype(np.int8)

    def write(k, a_gm, b_gm, scales_gm, halves, merged):
        a_l1 = to_l1(k, "a_l1", a_gm, 16, 32)
        b_l1 = to_l1(k, "b_l1", b_gm, 32, 96)
        scales_l1 = k.buf("scales", "uint64", 96, "C1")
        k.DataCopy(scales_l1.reinterpret("uint8"), scales_gm.reinterpret("uint8"), 96 * 8)
        left = k.buf("left", "int8", a.size, "A2")
        right = k.buf("right", "int8", b.size, "B2")
        result = k.buf("result", "int32", sums.size, "CO1")
        k.LoadData2D(left, a_l1, 1, 1)
        if soc == A2:
            k.LoadDataWithTranspose(right, b_l1, 3, 1, dst_gap=1)
        else:
            k.LoadDataWithTransposeV2(right, b_l1, 3, 2, dst_gap=1)
        k.PipeBarrier("ALL")
        k.Mmad(result, left, right, 16, 96, 32)
        k.PipeBarrier("ALL")
        k.FixpipeFull(halves, result, 16, 96, 16, 96, quant_mode="VDEQF16", scales=scales_l1)
        word = int(words([1.5])[0]) | SIGNED | (offset % 512) << 37
        k.FixpipeFull(merged, result, 16, 48, 16, 16 * 32, layout="NZ", quant_mode="REQ8", scale=word)

    check(soc, write, [a, b, words(scales)], [(sums * scales).astype(np.float16), nz(as_bytes, 32)])


def test_floats_are_rounded_to_hf32_and_leave_column_by_column(check):
    a = np.zeros((16, 16), np.float32)
    a[0, :3] = 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-20  # two ties, and one just above a tie
    a[1:] = whole_numbers((15, 16), np.float32)
    to_even = a.copy()
    to_even[0, :3] = 1, 1 + 2**-9, 1 + 2**-10
    to_zero = a.copy()
    to_zero[0, :3] = 1, 1 + 2**-10, 1 + 2**-10
    shift = np.roll(np.eye(16, dtype=np.float32), 1, axis=1)

    def write(k, a_gm, b_gm, *outputs):
        a_l1 = k.buf("a_l1", "float32", 256, "A1")
        k.DataCopyToNz(a_l1, a_gm, 16, 16, 16, 16, column_major=True)
        b_l1 = to_l1(k, "b_l1", b_gm, 16, 16)
        left = k.buf("left", "float32", 256, "A2")
        right = k.buf("right", "float32", 256, "B2")
        sums = k.buf("sums", "float32", 256, "CO1")
        k.LoadData2DV2(left, a_l1, 1, 2, 1, 1)
        k.LoadData2DV2(right, b_l1, 1, 2, 1, 1, transpose=True)
        for output, rounding in zip(outputs, ("NEAREST_EVEN", "NEAREST_ZERO", ""), strict=True):
            k.PipeBarrier("ALL")
            k.Mmad(sums, left, right, 16, 16, 16, hf32=rounding)
            k.PipeBarrier("ALL")
            k.FixpipeFull(output, sums, 16, 16, 16, 16, layout="COLUMN_MAJOR")

    check(A5, write, [a.T.copy(), shift], [(each @ shift).T.copy() for each in (to_even, to_zero, a)])


def test_mx_scales_multiply_each_group_of_32(check):
    a = whole_numbers((32, 128), ml_dtypes.float8_e4m3fn)
    b = whole_numbers((32, 128), ml_dtypes.float8_e5m2, 1)
    exponents = [whole_numbers((32, 4), np.int32, seed) // 2 for seed in (2, 3)]
    scaled = [
        each.astype(np.float64) * np.repeat(2.0**powers, 32, 1) for each, powers in zip((a, b), exponents, strict=True)
    ]
    fractals = [(each + 127).astype(np.uint8).reshape(2, 16, 2, 2).transpose(0, 2, 1, 3).ravel() for each in exponents]

    def write(k, a_gm, b_gm, a_scales, b_scales, output):
        blocks = []
        for side, matrix, scales in (("A", a_gm, a_scales), ("B", b_gm, b_scales)):
            scales_l1 = k.buf(f"scales_{side}", "uint8", 128, "A1")
            k.DataCopy(scales_l1, scales, 128)
            panel = to_l1(k, f"panel_{side}", matrix, 32, 128)
            blocks.append(k.buf(f"block_{side}", matrix.dtype, a.size, f"{side}2"))
            k.LoadDataMx(blocks[-1], panel, 2, 4, 2, 2, scales_l1.reinterpret("float8_e8m0"), 2, 2, 2, 2)
        sums = k.buf("sums", "float32", 32 * 32, "CO1")
        k.PipeBarrier("ALL")
        k.MmadMx(sums, *blocks, 32, 32, 128)
        k.PipeBarrier("ALL")
        k.FixpipeFull(output, sums, 32, 32, 32, 32)

    check(A5, write, [a, b, *fractals], [(scaled[0] @ scaled[1].T).astype(np.float32)])


def test_a_sparse_matrix_is_multiplied_as_the_full_one(check):
    a = whole_numbers((16, 64), np.int8)
    kept = whole_numbers((16, 16, 2), np.int8, 1)
    places = np.sort(np.random.default_rng(2).random((16, 16, 4)).argsort()[..., :2])
    full = np.zeros((16, 16, 4), np.int32)
    np.put_along_axis(full, places, kept, axis=2)
    indices = ((places - [0, 1]).reshape(-1, 4) << [0, 2, 4, 6]).sum(axis=1).astype(np.uint8)

    def write(k, a_gm, kept_gm, indices_gm, output):
        indices_l1 = k.buf("indices", "uint8", 128, "B1")
        k.DataCopy(indices_l1, indices_gm, 128)
        a_l1 = to_l1(k, "a_l1", a_gm, 16, 64)
        b_l1 = to_l1(k, "b_l1", kept_gm, 16, 32)
        left = k.buf("left", "int8", a.size, "A2")
        right = k.buf("right", "int8", kept.size, "B2")
        sums = k.buf("sums", "int32", 256, "CO1")
        k.LoadData2D(left, a_l1, 2, 1)
        k.LoadDataWithSparse(right, b_l1, indices_l1, 1)
        k.PipeBarrier("ALL")
        k.MmadWithSparse(sums, left, right, 16, 16, 64)
        k.PipeBarrier("ALL")
        k.FixpipeFull(output, sums, 16, 16, 16, 16)

    check(A2, write, [a, kept, indices], [a.astype(np.int32) @ full.reshape(16, 64).T])


BATCH = """
#include "kernel_operator.h"
using namespace AscendC;

// Two products of 16 by 16 with a matrix of twos, a bias that no call names, and one copy out for both.
__global__ __cube__ void batch(GM_ADDR x, GM_ADDR y, GM_ADDR z)
{
    InitSocState();
    GlobalTensor<half> a;
    GlobalTensor<float> bias, c;
    a.SetGlobalBuffer((__gm__ half*)x);
    bias.SetGlobalBuffer((__gm__ float*)y);
    c.SetGlobalBuffer((__gm__ float*)z);
    LocalTensor<half> a1(TPosition::A1, 0, 512), b1(TPosition::B1, 1024, 256);
    LocalTensor<half> a2(TPosition::A2, 0, 512), b2(TPosition::B2, 0, 256);
    LocalTensor<float> bias1(TPosition::C1, 2048, 16), bias2(TPosition::C2, 0, 16), sums(TPosition::CO1, 0, 512);
    DataCopy(a1, a, Nd2NzParams{2, 16, 16, 256, 16, 16, 1, MATRIX_STRIDE});
    DataCopy(bias1, bias, 16);
    Fill(b1, {1, 16, 0, half(2)});
    SetFlag<HardEvent::MTE2_MTE1>(EVENT_ID0);
    WaitFlag<HardEvent::MTE2_MTE1>(EVENT_ID0);
    LoadData(a2, a1, LoadData2DParams{0, 2, 1, 0, 0, false, 0});
    LoadData(b2, b1, LoadData2DParams{0, 1, 1, 0, 0, false, 0});
    DataCopy(bias2, bias1, 16);
    if (ORDERED) {
        SetFlag<HardEvent::MTE1_M>(EVENT_ID0);
        WaitFlag<HardEvent::MTE1_M>(EVENT_ID0);
    }
    for (int i = 0; i < 2; ++i) {
        Mmad(sums[256 * i], a2[256 * i], b2, MmadParams{16, 16, 16, 3, true, false});
    }
    SetFixpipeNz2ndFlag(MATRICES, __NPU_ARCH__ == 3510 ? 16 : 1, 256);
    DataCopyCO12DstParams out(16, 16, 16, 16, QuantMode_t::NoQuant, 0, false, true);
    out.unitFlag = 3;
    DataCopy(c, sums, out);
    SetFixPipeConfig(sums, CLEARS);
    PipeBarrier<PIPE_ALL>();
}
"""
SOUND = {"MATRIX_STRIDE": "256", "ORDERED": "true", "MATRICES": "2", "CLEARS": "false"}


@pytest.fixture
def run_batch(run_kernel):
    def run(soc, **changes):
        text = BATCH
        for name, value in {**SOUND, **changes}.items():
            text = text.replace(name, value)
        a = whole_numbers((32, 16), np.float16)
        bias = whole_numbers(16, np.float32, 1)
        expected = 2 * a.astype(np.float32).sum(axis=1, keepdims=True) + bias
        return run_kernel(text, [a, bias], [expected], soc, clean=False), expected

    return run


@pytest.mark.parametrize("soc", [A2, A5])
def test_the_settings_reach_later_calls(run_batch, soc):
    ran, expected = run_batch(soc)
    assert ran.found == []
    np.testing.assert_array_equal(ran.outputs[0], expected)


@pytest.mark.parametrize(
    ("changes", "check", "words"),
    [
        ({"MATRIX_STRIDE": "128"}, "operand", "Nd2NzParams"),
        ({"ORDERED": "false"}, "race", "Mmad("),
        ({"MATRICES": "1"}, "flag", "Mmad("),
    ],
)
def test_a_fault_is_reported_at_its_line(run_batch, changes, check, words):
    ran, _ = run_batch(A2, **changes)
    assert (check, ran.line(words)) in ran.found


def test_unit_flags_that_are_left_set_can_be_cleared(run_batch):
    ran, _ = run_batch(A2, MATRICES="1", CLEARS="true")
    assert ran.found == []
