"""The order of calls, the wall time, outliers and counters that cannot be right."""

import csv
import decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan_profile import read_profile
from npuplan_profile.analysis.families import named_socs

EPOCH_NS = 1_764_246_877_000_000_001  # a float cannot hold it, in microseconds or in nanoseconds


def call(op, start, time, core="AI_VECTOR_CORE", shape="8,8", stream=2, step="", device=0, name=None, **more):
    whole, fraction = divmod(EPOCH_NS + round(start * 1000), 1000)
    return {
        "Step Id": step,
        "Device_id": device,
        "Stream ID": stream,
        "Name": name or op,
        "Type": op,
        "Accelerator Core": core,
        "Start Time(us)": f"{whole}.{fraction:03}\t",
        "Duration(us)": f"{time:.3f}",
        "Block Dim": more.get("blocks", 48),
        "Input Shapes": f'"{shape}"' if shape else "N/A",
        "Input Data Types": "FLOAT" if shape else "N/A",
        "aiv_time(us)": more.get("core_us", ""),
        "aiv_total_cycles": more.get("cycles", ""),
        "aiv_mte2_time(us)": more.get("mte2_us", ""),
    }


def collective(start, time, **more):
    return call("hcom_allReduce_", start, time, **{"core": "COMMUNICATION", "shape": "", "stream": "N/A", **more})


def read(folder, calls, without=(), **dialect):
    path = folder / "kernel_details.csv"
    with path.open("w", newline="") as file:
        columns = [column for column in calls[0] if column not in without]
        writer = csv.DictWriter(file, columns, extrasaction="ignore", **dialect)
        writer.writeheader()
        writer.writerows(calls)
    return read_profile(path)


def in_a_row(op, times, **more):
    starts = np.cumsum([0, *(max(time, 1) for time in times)]).tolist()
    return [call(op, start, time, **more) for start, time in zip(starts, times, strict=False)]


def types_in_order(profile):
    return [profile.kernels[index].type for index in profile.order]


def test_the_order_is_by_device_and_start_not_by_row(tmp_path):
    calls = [call("C", 0.003, 1), call("D", 0, 1, device=1), call("A", 0.001, 1), call("B", 0.002, 1, stream=5)]
    profile = read(tmp_path, calls)
    assert types_in_order(profile) == ["A", "B", "C", "D"]
    assert profile.streams.tolist() == [0, 1, 0, 2]
    assert (profile.timeline.device, profile.timeline.wall_us) == (0, 1.002)
    assert "2 devices" in profile.notes[0]


def test_without_start_times_there_is_no_order_and_no_timeline(tmp_path):
    profile = read(tmp_path, in_a_row("A", [1] * 12, step=1), without=["Start Time(us)"])
    assert (profile.order, profile.streams, profile.timeline, profile.steps) == (None, None, None, ())


def test_a_row_with_no_start_is_counted_and_left_out_of_the_timeline(tmp_path):
    calls = in_a_row("A", [1] * 12)
    calls[-1]["Start Time(us)"] = "soon"
    profile = read(tmp_path, calls)
    assert (profile.rows, len(profile.order), profile.timeline.wall_us) == (12, 11, 11)
    assert "1 rows have no start time" in profile.notes[0]


def test_start_times_keep_every_digit_however_they_are_spelt(tmp_path):
    calls = [call("A", 1.001 * i, 1) for i in range(30)]
    assert read(tmp_path, calls).timeline.idle_us == 0.029
    for column in ("Duration(us)", "Start Time(us)"):  # a spreadsheet converts the first alone
        for each in calls:
            each[column] = each[column].replace(".", ",")
        with decimal.localcontext(decimal.Context(prec=5)):
            assert read(tmp_path, calls, delimiter=";").timeline.idle_us == 0.029


@pytest.mark.parametrize(("digits", "has_order"), [(15, True), (6, False)])
def test_start_times_that_a_spreadsheet_rounded_give_no_wall_time(tmp_path, digits, has_order):
    calls = in_a_row("A", [7] * 20)
    for each in calls:
        each["Start Time(us)"] = f"{float(each['Start Time(us)']):.{digits - 1}E}"
    profile = read(tmp_path, calls)
    assert (profile.timeline, profile.order is not None) == (None, has_order)
    assert "as the profiler wrote it" in profile.notes[0]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9), st.booleans()), min_size=1, unique_by=lambda c: c[0]))
def test_the_timeline_equals_a_count_of_each_microsecond(tmp_path_factory, intervals):
    computing, communicating, calls = set(), set(), []
    for start, time, communicates in intervals:
        (communicating if communicates else computing).update(range(start, start + time))
        calls.append(collective(start, time) if communicates else call("A", start, time, stream=start))
    span = read(tmp_path_factory.mktemp("timeline"), calls).timeline
    busy = computing | communicating
    assert (span.wall_us, span.idle_us) == (max(busy) + 1 - min(busy), max(busy) + 1 - min(busy) - len(busy))
    assert (span.computing_us, span.communication_us) == (len(computing), len(communicating))
    assert span.exposed_communication_us == len(communicating - computing)


def test_each_step_has_its_own_span(tmp_path):
    calls = [call("A", 0, 5, step=7), collective(3, 4, step=7), call("A", 20, 5, step=8), call("A", 30, 5, step=8)]
    profile = read(tmp_path, calls)
    spans = [(span.step, span.wall_us, span.exposed_communication_us, span.idle_us) for span in profile.steps]
    assert spans == [(7, 7, 2, 0), (8, 15, 0, 5)]
    assert (profile.timeline.wall_us, profile.timeline.idle_us) == (35, 18)


@pytest.mark.parametrize("without", [[], ["Stream ID"]])
def test_a_collective_that_is_recorded_twice_counts_once(tmp_path, without):
    calls = [call("A", 0, 5)]
    for start in range(10, 130, 10):
        calls += [collective(start, 8), collective(start + 1, 6, stream=3, name="AivKernel", blocks=8)]
    calls.append(collective(200, 6, stream=3, name="AivKernel", blocks=8))  # with no row for its collective
    profile = read(tmp_path, calls, without)
    assert sum(kernel.total_us for kernel in profile.kernels if kernel.kind == "communication") == 12 * 8 + 6
    assert [(kernel.kind, kernel.calls) for kernel in profile.kernels if kernel.duplicate] == [("other", 12)]
    assert (profile.rows, profile.timeline.exposed_communication_us, profile.timeline.computing_us) == (26, 102, 5)


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ("MoeDistributeDispatch", "communication"),
        ("MoeDistributeCombineV2", "communication"),
        ("MoeDistributeCombineAddRmsNorm", "communication"),
        ("CamMoeDispatchNormal", "communication"),
        ("MoeLowLatencyCombineV2", "communication"),
        ("NotifyDispatch", "communication"),
        ("allgatherAicpuKernel", "communication"),
        ("MoeInitRoutingV2", "compute"),
        ("DispatchFFNCombine", "compute"),
        ("MatmulAllReduce", "compute"),
    ],
)
def test_what_is_communication(tmp_path, op, kind):
    assert read(tmp_path, [call(op, 0, 5, core="MIX_AIV")]).kernels[0].kind == kind


@pytest.mark.parametrize(
    ("times", "shape", "outliers"),
    [
        ([20_000, *[20] * 30], "8", [20_000]),
        ([20_000, 20], "8", [20_000]),
        ([*[20] * 15, 20_000, *[21] * 15, 3_000], "8", [20_000, 3_000]),
        ([20_000, *[20] * 30], "", [20_000]),
        ([20_000], "8", []),
        ([10 + 20 * step for step in range(200)], "8", []),  # attention over growing lengths
        ([*[20] * 100, 100, 600, 3_000], "8", []),  # a long tail
        ([*[60] * 30, 700], "8", []),  # a wait
        ([20, 20, 20_000] * 10, "8", []),  # a second behaviour
        ([*[10] * 50, 9_000] * 3, "", []),  # a large collective in every step
        ([0, 0, 0, 5], "8", []),
    ],
)
def test_outliers(tmp_path, times, shape, outliers):
    profile = read(tmp_path, [*in_a_row("A", times, shape=shape), call("B", 10**7, 1)])
    apart = [kernel for kernel in profile.kernels if kernel.kind == "outlier"]
    assert [(each.calls, each.total_us) for each in apart] == ([(len(outliers), sum(outliers))] if outliers else [])
    assert profile.kernels[0].total_us == sum(times) - sum(outliers)
    assert np.bincount(profile.order).tolist() == [kernel.calls for kernel in profile.kernels]
    assert (profile.timeline.outlier_us, profile.timeline.computing_us) == (
        sum(outliers),
        sum(times) - sum(outliers) + 1,
    )


@pytest.mark.parametrize(
    ("lone", "kind"),
    [
        (call("MoeDistributeDispatchV2", 100, 70_000), "outlier"),
        (call("MoeDistributeDispatchV2", 100, 700), "communication"),
        (collective(100, 70_000), "communication"),
        (call("MatMulV3", 100, 70_000), "compute"),
    ],
)
def test_a_call_with_no_sibling(tmp_path, lone, kind):
    assert read(tmp_path, [lone, *in_a_row("A", [20] * 4)]).kernels[0].kind == kind


def test_an_outliers_counters_are_not_its_kernels(tmp_path):
    calls = [call("A", 0, 9_000, mte2_us=8_000), *(call("A", 10_000 + 9 * i, 9, mte2_us=4) for i in range(3))]
    assert read(tmp_path, calls).kernels[0].pipes_us == {"MTE2": 4}


def test_counters_that_exceed_the_time_give_no_pipes_clock_or_cores(tmp_path):
    sound = call("A", 0, 10, core_us=10.01, cycles=round(10.01 * 48 * 1800), mte2_us=4)
    spoilt = call("B", 10, 90, blocks=96, core_us=7_000, cycles=7_000 * 96 * 300, mte2_us=60)
    profile = read(tmp_path, [sound, spoilt])
    assert [kernel.pipes_us for kernel in profile.kernels] == [{"MTE2": 4}, {}]
    assert (profile.clock_mhz, profile.vector_cores) == (1800, 48)
    assert "such as B" in profile.notes[0]


def test_the_serving_samples(shared):
    folder = shared / "samples" / "serving-profiles"
    rows = {kernel.type: kernel for kernel in read_profile(folder / "qwen3_30b_a3b_six_whole_rows.csv").kernels}
    assert (rows["MoeDistributeDispatchV2"].kind, rows["MoeDistributeDispatchV2"].work) == ("outlier", "communication")
    assert [name for name, kernel in rows.items() if kernel.counters_ignored] == ["MatMulV2"]
    layer = read_profile(folder / "qwen3_30b_a3b_decode_one_layer.csv").timeline
    assert (layer.wall_us, layer.exposed_communication_us, layer.idle_us) == (357.4, 118.48, 0)
    assert read_profile(folder / "deepseek_v3_decode_distinct_kernels.csv").order is None


def test_a_family_name_narrows_the_socs():
    socs = list(npuplan.default_registry().socs())
    if not {"1001", "2201"} <= {soc.npu_arch for soc in socs}:
        pytest.skip("needs arch.1001 and arch.2201")
    assert {soc.series for soc in named_socs("Ascend910B", socs)} == {"Atlas A2", "Atlas A3"}
    assert {soc.npu_arch for soc in named_socs("Ascend910A", socs)} == {"1001"}
    assert [soc.name for soc in named_socs("Ascend910B3", socs)] == ["Ascend910B3"]
    assert named_socs("Acme", socs) == named_socs(None, socs) == socs


def test_a_call_that_outlasts_a_batch_counts_once(tmp_path, monkeypatch):
    calls = [call("Long", 0, 100), *(call("Short", 10 * i, 5, stream=3) for i in range(1, 13))]
    monkeypatch.setattr("npuplan_profile.records.timeline._BATCH", 2)
    timeline = read(tmp_path, calls).timeline
    assert (timeline.wall_us, timeline.computing_us, timeline.idle_us) == (125, 115, 10)
