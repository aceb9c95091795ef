"""`analyze` on whole steps: L2 from call to call, lengths that are not recorded, and the chip's limits."""

import csv
import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan.cli import main
from npuplan.planning import Carried
from npuplan_profile import analyze, read_profile, read_runs
from npuplan_profile.pricing import dataflow
from npuplan_profile.pricing.demand import Demand, Use

NEEDED = ("arch.2201", "arch.3510", "op.Add", "op.MatMul", "op.TensorMove", "op.PagedAttention", "op.GroupedMatmul")
NEEDED += ("op.Muls", "op.Exp", "op.BatchMatMul", "op.ReduceSum")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDED)), reason=f"needs {NEEDED}")

HERE = "Ascend910B2"  # 1,600 GB/s, 192 MiB of L2, 24 cube cores at 1,800 MHz
SLOWER = "Ascend910B4"  # 800 GB/s, 96 MiB, 20 cube cores at 1,650 MHz
FASTER = "Ascend950DT_9581"  # 4,000 GB/s, 128 MiB, 32 cube cores at 1,650 MHz
BYTES_PER_US = {HERE: 1.6e6, SLOWER: 0.8e6, FASTER: 4e6}
OPERATIONS_PER_US = {HERE: 8192 * 24 * 1800, SLOWER: 8192 * 20 * 1650, FASTER: 8192 * 32 * 1650}
MIB = 2**20
COLUMNS = ["Type", "Accelerator Core", "Duration(us)", "Input Shapes", "Input Data Types"]
COLUMNS += ["Output Shapes", "Output Data Types"]


def call(kind, time, inputs, output, dtypes=None, core="AI_VECTOR_CORE"):
    dtypes = dtypes or ";".join(["DT_BF16"] * len(inputs.split(";")))
    return [kind, core, time, inputs, dtypes, output, "DT_BF16"]


def linear(time, rows, depth, columns, transposed=True):
    weight = f"{columns},{depth}" if transposed else f"{depth},{columns}"
    return call("MatMulV2", time, f"{rows},{depth};{weight}", f"{rows},{columns}", core="AI_CORE")


def copy(time, mebibytes, kind="TensorMove"):
    shape = f"{mebibytes},{MIB // 2}"
    return call(kind, time, shape, shape)


def attention(time, heads=16):
    """32 sequences, each with room for 128 blocks of 128 keys."""
    inputs = f"32,{heads},128;4096,128,512;4096,128,512" + ";" * 12 + "32,128"
    dtypes = "DT_BF16;" * 3 + "DT_UNDEFINED;" * 11 + "INT32"
    return call("FusedInferAttentionScore", time, inputs, f"32,{heads},128", dtypes, "MIX_AIC")


def experts(time, depth, columns):
    """16 experts, in a buffer of 512 rows."""
    dtypes = "DT_BF16;DT_BF16;" + "DT_UNDEFINED;" * 5 + "INT64"
    return call("GroupedMatmul", time, f"512,{depth};16,{depth},{columns};;;;;;16", f"512,{columns}", dtypes, "MIX_AIC")


def save(folder, calls, ordered=True, gap_us=0):
    path = folder / "kernel_details.csv"
    start = 1000.0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*COLUMNS, "Start Time(us)"] if ordered else COLUMNS)
        for cells in calls:
            writer.writerow([*cells, f"{start:.3f}"] if ordered else cells)
            start += cells[2] + gap_us
    return path


def find(result, kind):
    (finding,) = (each for each in result.kernels if each.type == kind)
    return finding


def test_an_output_is_in_l2_until_other_data_pushes_it_out(tmp_path):
    def add(between):
        calls = [copy(20, 16), copy(100, between, "Other"), call("Add", 20, f"16,{MIB // 2};1", f"16,{MIB // 2}")]
        path = save(tmp_path, calls)
        return {soc: find(analyze(path, soc), "Add") for soc in (HERE, SLOWER)}

    near, far = add(between=1), add(between=60)
    assert near[HERE].fetched_bytes == near[SLOWER].fetched_bytes == far[HERE].fetched_bytes == 2
    assert far[SLOWER].fetched_bytes == 16 * MIB + 2
    assert far[SLOWER].stock_us > near[SLOWER].stock_us


def test_a_weight_is_never_an_earlier_output(tmp_path):
    path = save(tmp_path, [call("Other", 20, "2048,2048", "2048,2048"), linear(15, 8, 2048, 2048)])
    product = find(analyze(path, HERE), "MatMulV2")
    assert product.fetched_bytes >= 2 * 2048 * 2048
    plan = npuplan.plan(product.op, product.inputs, HERE, attrs=product.attrs, cache=product.cache, stock=True)
    assert product.stock_us == plan.time_us


@pytest.mark.parametrize("ordered", [False, True])
def test_without_an_order_or_a_producer_l2_is_warm(tmp_path, ordered):
    (finding,) = analyze(save(tmp_path, [copy(20, 16)], ordered), HERE).kernels
    assert finding.cache == "warm"
    assert finding.stock_us == npuplan.plan("TensorMove", finding.inputs, HERE, cache="warm", stock=True).time_us


def test_few_calls_of_a_long_profile_are_followed():
    use = Use(npuplan.Tensor("float16", (8,)), 16)
    order = np.zeros(1_000_000, np.int32)
    order[900_000] = 1
    flow = dataflow.trace(order, [Demand((use,), (use,))] * 2)
    assert len(flow.sequence.calls) < 3000
    assert flow.cache_states(npuplan.resolve_target(HERE), [1, 1])[1].fetched == 0


@pytest.mark.parametrize("ordered", [False, True])
def test_a_copy_larger_than_l2_saves_nothing_by_leaving_its_output_there(tmp_path, ordered):
    """Its best plan alone takes 110 us, which is 2.8 TB/s. With every write paid for, it is no faster than stock."""
    (finding,) = analyze(save(tmp_path, [copy(260, 144)], ordered), HERE).kernels
    least_us = 2 * 144 * MIB / BYTES_PER_US[HERE]
    assert npuplan.plan("TensorMove", finding.inputs, HERE, cache="warm").time_us < least_us
    paid = npuplan.plan("TensorMove", finding.inputs, HERE, cache=Carried(144 * MIB, 144 * MIB))
    assert finding.best_us == pytest.approx(paid.time_us)
    assert (finding.least_us, finding.saving_us) == (pytest.approx(least_us), 0)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
def test_decoding_follows_the_bandwidth(tmp_path, ordered, transposed):
    """The weights of one layer fit L2, but those of all layers do not."""
    layer = [linear(62, 8, 4096, 9216, transposed), linear(32, 8, 4096, 4096)]
    result = analyze(save(tmp_path, layer * 4, ordered), HERE, [FASTER, SLOWER])
    weight_bytes = 4 * 2 * 4096 * (9216 + 4096)
    for on in result.projections:
        streaming_change_us = weight_bytes / BYTES_PER_US[on.soc] - weight_bytes / BYTES_PER_US[HERE]
        assert (on.compute_us - result.compute_us) / streaming_change_us > 0.8


SIZES = st.sampled_from([256, 2048, 7168, 16384])


@settings(max_examples=25)
@given(
    st.sampled_from([1, 16, 4096]), SIZES, SIZES, st.booleans(), st.integers(1, 400), st.floats(1, 12), st.booleans()
)
def test_nothing_passes_the_bandwidth_or_the_peak_rate(
    tmp_path_factory, rows, depth, columns, transposed, mebibytes, slowdown, ordered
):
    def product_us(soc):
        return max(2 * depth * columns / BYTES_PER_US[soc], 2 * rows * depth * columns / OPERATIONS_PER_US[soc])

    def copy_us(soc):
        moved = 2 * mebibytes * MIB
        return moved / BYTES_PER_US[soc] if moved > npuplan.resolve_target(soc).soc.memories["L2"] else 0

    copying_us = slowdown * 2 * mebibytes * MIB / BYTES_PER_US[HERE]
    product = linear(slowdown * product_us(HERE), rows, depth, columns, transposed)
    calls = [product, copy(copying_us, mebibytes), copy(copying_us, mebibytes, "NoPlugin")]
    result = analyze(save(tmp_path_factory.getbasetemp(), calls, ordered), HERE, [HERE, SLOWER, FASTER])
    for kind, least_us in {"MatMulV2": product_us, "TensorMove": copy_us, "NoPlugin": copy_us}.items():
        finding = find(result, kind)
        assert finding.total_us - (finding.saving_us or 0) >= least_us(HERE) * 0.999
        assert finding.projected_us[HERE] == pytest.approx(finding.total_us)
        assert all(finding.projected_us[soc] >= least_us(soc) * 0.999 for soc in (SLOWER, FASTER))
    for soc in (SLOWER, FASTER):
        streaming_us = min(2 * mebibytes * MIB / BYTES_PER_US[soc], copying_us)
        assert find(result, "TensorMove").projected_us[soc] >= streaming_us * 0.999
    for on in result.projections:
        assert (on.wall_us or on.compute_us) >= (product_us(on.soc) + 2 * copy_us(on.soc)) * 0.999


@pytest.mark.parametrize("time", [3, 900])
def test_a_prediction_far_from_the_measurement_gives_no_ratio(tmp_path, time):
    result = analyze(save(tmp_path, [linear(time, 8, 4096, 9216)]), HERE, FASTER)
    assert "its ratio is not used" in result.kernels[0].projection[FASTER]
    assert "For 1 of the kernels, the prediction and the measurement differ" in str(result)
    assert result.projections[0].planned_share == 0


def test_only_the_computing_part_of_the_wall_time_is_projected(tmp_path):
    calls = [linear(62, 8, 4096, 9216), ["hcom_allReduce_", "HCCL", 100, *["N/A"] * 4], linear(62, 8, 4096, 9216)]
    result = analyze(save(tmp_path, calls, gap_us=10), HERE, [HERE, FASTER])
    same, faster = result.projections
    assert same.wall_us == pytest.approx(244) == result.timeline.wall_us
    assert faster.wall_us == pytest.approx(faster.compute_us + 120)
    assert str(result).startswith("Wall time 244.0 us: computing 124.0 (51%), exposed communication 100.0 (41%), idle")
    assert analyze(save(tmp_path, calls, ordered=False), HERE, FASTER).projections[0].wall_us is None


def test_devices_do_not_share_a_memory(tmp_path):
    def wall_us(devices):
        lines = [[*COLUMNS, "Start Time(us)", "Device_id"]]
        lines += [[*linear(62, 8, 4096, 9216), 1000 + 62 * i, device] for device in range(devices) for i in range(2)]
        with (tmp_path / "kernel_details.csv").open("w", newline="") as file:
            csv.writer(file).writerows(lines)
        return analyze(tmp_path, HERE, SLOWER).projections[0].wall_us

    assert wall_us(4) == pytest.approx(wall_us(1))


def test_a_row_with_too_many_sequences_has_a_reason(tmp_path):
    shape = f"{2**40},1,2,64"
    row = call("FlashAttentionScore", 50, ";".join([shape] * 3), shape)
    assert "over 100,000 sequences" in analyze(save(tmp_path, [row]), HERE).kernels[0].reason


def test_an_inferred_length_gives_the_measured_time_and_no_saving(tmp_path):
    def stock_us(heads):
        tensors = [f"bfloat16:32x{heads}x128", *["bfloat16:4096x128x512"] * 2, "int32:32x128", "int64:32"]
        return npuplan.plan("PagedAttention", tensors, HERE, attrs={"kv_len": 3000}, cache="warm", stock=True).time_us

    path = save(tmp_path, [attention(stock_us(16) * 1.05, 16), attention(stock_us(32) * 0.95, 32)], ordered=False)
    result = analyze(path, HERE)
    first, second = result.kernels
    assert first.attrs["kv_len"] == second.attrs["kv_len"] == (pytest.approx(3000, rel=0.05),)
    assert (first.lengths, result.saving_us, result.inferred_share, result.prediction_error) == ("inferred", 0, 1, None)
    assert f"kv_len={first.attrs['kv_len'][0]} (inferred)" in str(result)
    assert read_runs(path) == []


def test_the_products_of_an_expert_layer_share_their_routing(tmp_path):
    path = save(tmp_path, [experts(45, 2048, 1536), experts(26, 768, 2048)])
    result = analyze(path, HERE)
    up, down = result.kernels
    assert up.attrs["group_sizes"] == down.attrs["group_sizes"]
    assert 0 < np.count_nonzero(up.attrs["group_sizes"]) < 16
    assert up.stock_us + down.stock_us == pytest.approx(71, rel=0.08)
    assert result.saving_us == 0
    assert read_runs(path) == []


def test_a_given_length_is_planned_and_saves_nothing(tmp_path):
    words = ["analyze", str(save(tmp_path, [attention(900)])), "--soc", HERE, "--kv-len", "2K", "--json"]
    data = json.loads(CliRunner().invoke(main, words).stdout)
    (kernel,) = data["kernels"]
    assert (kernel["attrs"]["kv_len"], kernel["lengths"], kernel["saving_us"]) == ([2048], "given", 0)
    assert kernel["fetched_bytes"] == pytest.approx(32 * 2048 * 512 * 2 * 2, rel=0.01)
    assert data["prediction_error"] == pytest.approx(1 - kernel["stock_us"] / 900)


@pytest.mark.parametrize(
    ("calls", "kv_len", "soc", "message"),
    [
        ([attention(900)], 16385, HERE, "room for 16384 keys"),
        ([copy(20, 16)], 100, HERE, "applies to nothing"),
        ([attention(900)], 100, None, "needs --soc"),
        *(([attention(900)], bad, HERE, "1 or more") for bad in (0, -1, 2.5, math.inf, "8", True)),
    ],
)
def test_a_length_that_cannot_apply_is_refused(tmp_path, calls, kv_len, soc, message):
    with pytest.raises(npuplan.InputError, match=message):
        analyze(save(tmp_path, calls), soc, kv_len=kv_len)


def test_an_outlier_is_set_apart_and_never_fitted(tmp_path):
    path = save(tmp_path, [copy(30_000, 16), *[copy(30, 16)] * 9])
    result = analyze(path, HERE)
    assert (result.outlier_us, result.compute_us) == (30_000, 270)
    assert [(run.calls, run.duration_us) for run in read_runs(path)] == [(9, 30)]


def test_advice_is_in_every_output(tmp_path):
    shape = "4096,8192"
    calls = [
        call("Add", 150, f"{shape};{shape}", shape),
        call("Muls", 110, shape, shape),
        call("Exp", 110, shape, shape),
    ]
    result = analyze(save(tmp_path, calls * 2), HERE)
    (advice,) = result.advice
    assert result.advice_saving_us == advice.saving_us > 0
    assert advice.command.endswith(f"--soc {HERE}")
    assert advice.command in str(result)
    assert result.to_json()["advice"][0]["expr"] == advice.expr
    assert [row["advice"] for row in result.to_rows()] == [[advice.action]] * 3


def test_the_legend_covers_every_time_of_a_kernel(tmp_path):
    data = analyze(save(tmp_path, [copy(20, 16)]), HERE).to_json()
    listed = data["legend"]["one_call"]["kernels"] + data["legend"]["all_calls"]["kernels"]
    assert sorted(listed) == sorted(key for key in data["kernels"][0] if key.endswith(("_us", "_bytes")))


def test_the_chip_that_a_file_names_is_used_and_checked(tmp_path):
    family = replace(read_profile(save(tmp_path, [copy(20, 16)])), soc="Ascend910B")
    assert analyze(family).soc is None
    assert "names its chip only as Ascend910B" in analyze(family).notes[0]
    observed = replace(family, vector_cores=48, cube_cores=24, clock_mhz=1800)
    assert analyze(observed).soc == HERE
    assert analyze(replace(family, soc=SLOWER), on=HERE).soc == SLOWER
    assert "names its chip Ascend910B, which contradicts" in analyze(family, FASTER).notes[0]
    assert not analyze(observed, "Ascend910_9382").notes


def save_streams(folder, *streams):
    """Each stream's calls run back to back, and all streams start within a few nanoseconds."""
    lines = [[*COLUMNS, "Start Time(us)", "Stream ID"]]
    for stream, calls in enumerate(streams):
        start = 1000 + stream / 1000
        for cells in calls:
            lines.append([*cells, f"{start:.3f}", stream])
            start += cells[2]
    with (folder / "kernel_details.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    return folder


def test_the_ai_cpu_is_no_faster_on_another_chip(tmp_path):
    product = linear(62, 8, 4096, 9216)
    on_cpu = call("Unique", 1000, "8", "8", core="AI_CPU")
    (serial,) = analyze(save_streams(tmp_path, [product, on_cpu]), HERE, FASTER).projections
    assert serial.wall_us == pytest.approx(serial.compute_us + 1000)
    (hidden,) = analyze(save_streams(tmp_path, [product] * 17, [on_cpu]), HERE, FASTER).projections
    assert hidden.compute_us < hidden.wall_us == pytest.approx(1000)


def test_streams_that_overlap_share_the_cubes(tmp_path):
    operations = 2 * 4096**3
    product = linear(3.1 * operations / OPERATIONS_PER_US[HERE], 4096, 4096, 4096)  # too slow for its ratio to be used
    (slower,) = analyze(save_streams(tmp_path, [product], [product], [product]), HERE, SLOWER).projections
    assert slower.wall_us >= 3 * operations / OPERATIONS_PER_US[SLOWER] * 0.999


@pytest.mark.parametrize("ordered", [False, True])
def test_a_batched_weight_comes_from_memory(tmp_path, ordered):
    product = call("BatchMatMulV2", 24, "64,8,512;64,512,512", "64,8,512", core="AI_CORE")
    (finding,) = analyze(save(tmp_path, [product] * 2, ordered), HERE, SLOWER).kernels
    assert finding.projected_us[SLOWER] >= 2 * 32 * MIB / BYTES_PER_US[SLOWER] * 0.999


def test_a_kernel_far_faster_than_its_prediction_saves_nothing(tmp_path):
    def analysed(time):
        reduction = ["ReduceSum", "AI_VECTOR_CORE", time, "32,64,3025", "FLOAT", "64", "FLOAT"]
        return analyze(save(tmp_path, [reduction]), HERE)

    (slow,) = analysed(40).kernels
    (fast,) = analysed(slow.stock_us / 2.1).kernels
    assert fast.measured_us > max(fast.best_us, 4 * 32 * 64 * 3025 / BYTES_PER_US[HERE])
    assert fast.saving_us == 0 < slow.saving_us


@pytest.mark.parametrize("kind", ["MatmulAllReduce", "AllGatherMatmul", "DispatchFFNCombine"])
def test_a_kernel_that_also_communicates_is_not_scaled(tmp_path, kind):
    result = analyze(save(tmp_path, [[kind, *linear(62, 8, 4096, 9216)[1:]]]), HERE, FASTER)
    assert result.compute_us == result.projections[0].compute_us == 62
    assert any(f"{kind} both compute and communicate" in note for note in result.notes)


def test_a_view_does_not_read_all_its_storage(tmp_path):
    (finding,) = analyze(save(tmp_path, [call("AsStrided", 12, "4096,4096", "64,64")]), HERE, SLOWER).kernels
    assert (finding.bound, finding.projected_us[SLOWER]) == (None, 12)
    assert "strides are not recorded" in finding.reason


def test_a_length_that_the_chip_could_not_have_read_is_pointed_out(tmp_path):
    path = save(tmp_path, [attention(200)])
    assert "Check --kv-len" in analyze(path, HERE, kv_len=16000).notes[0]
    assert not analyze(path, HERE, kv_len=2500).notes


@pytest.mark.parametrize("ordered", [False, True])
def test_text_and_json_give_the_same_times_with_and_without_outliers(tmp_path, ordered):
    result = analyze(save(tmp_path, [copy(30_000, 16), *[copy(30, 16)] * 9], ordered), HERE, FASTER)
    (on,) = result.to_json()["projections"]
    assert on["total_us"] - on["steady_total_us"] == pytest.approx(30_000)
    assert on["steady_total_us"] == pytest.approx(on["compute_us"])
    keys = ["compute_us", "total_us", *(["wall_us", "steady_wall_us"] if ordered else ["steady_total_us"])]
    (line,) = (line for line in str(result).splitlines() if line.startswith(FASTER))
    shown = [float(time.replace(",", "")) for time in re.findall(r"([\d,.]+) \(", line)]
    assert shown == pytest.approx([on[key] for key in keys], rel=1e-3)


def test_what_l2_held_of_a_large_kernel_shrinks_with_l2(tmp_path):
    """The memory moved 440 of its 600 MiB in the measured time. Half the L2 holds half of the rest."""
    time = 440 * MIB / BYTES_PER_US[HERE]
    (finding,) = analyze(save(tmp_path, [copy(time, 300, "NoPlugin")]), HERE, [HERE, SLOWER]).kernels
    assert finding.projected_us == pytest.approx({HERE: time, SLOWER: 520 * MIB / BYTES_PER_US[SLOWER]})
