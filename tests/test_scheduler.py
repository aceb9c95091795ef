"""The event scheduler: against sums worked out by hand, and against the closed form."""

import json
import statistics
from dataclasses import replace

import numpy as np
import pytest

import npuplan
import npuplan_report
from npuplan.instruction import Instruction, Ordering, Reach, Signal, Wait
from npuplan.pricing import Price
from npuplan.program import Buffer, Call, View
from npuplan.timing import CoreCalls, LaunchCalls, time_calls, unroll
from npuplan_ascendc.cost.chip import DefaultChipModel

SOC = "Ascend910B2"
TARGET = npuplan.resolve_target(SOC)
CHIP = TARGET.params.chip
TILE = 4096


def core_cycles(kernel, *inputs):
    return npuplan.plan(kernel, *inputs, soc=SOC).parts["core"]


def stream(tiles, sync, buffers=2, tile=TILE, offset=0):
    """Load, take six square roots and store, with the pipes ordered by "flags" or by "queues"."""
    k = npuplan.Builder("stream", SOC)
    x = k.input("x", "float32", tiles * tile + offset)
    y = k.output("y", "float32", tiles * tile)

    def compute(dst, src):
        for _ in range(6):
            k.Sqrt(dst, src, tile)

    if sync == "queues":
        sources = k.queue("sources", "VECIN", "float32", tile, buffers)
        roots = k.queue("roots", "VECOUT", "float32", tile, buffers)
        with k.loop("i", tiles) as i:
            source = k.alloc(sources)
            k.DataCopy(source, x[i * tile + offset], tile)
            k.enque(source)
            source = k.deque(sources)
            root = k.alloc(roots)
            compute(root, source)
            k.enque(root)
            k.free(source)
            root = k.deque(roots)
            k.DataCopy(y[i * tile], root, tile)
            k.free(root)
        return k.finish()

    sources = k.buf("sources", "float32", buffers * tile)
    roots = k.buf("roots", "float32", buffers * tile)
    with k.loop("i", tiles) as i:
        copy = i % buffers
        with k.when(i >= buffers):
            k.WaitFlag("V_MTE2", copy)
            k.WaitFlag("MTE3_V", copy)
        k.DataCopy(sources[copy * tile], x[i * tile], tile)
        k.SetFlag("MTE2_V", copy)
        k.WaitFlag("MTE2_V", copy)
        compute(roots[copy * tile], sources[copy * tile])
        k.SetFlag("V_MTE3", copy)
        k.WaitFlag("V_MTE3", copy)
        k.DataCopy(y[i * tile], roots[copy * tile], tile)
        with k.when(i < tiles - buffers):
            k.SetFlag("V_MTE2", copy)
            k.SetFlag("MTE3_V", copy)
    return k.finish()


def test_flags_overlap_the_pipes_as_queues_do():
    times = {}
    for buffers in (1, 2):
        flags, queues = (stream(48, sync, buffers) for sync in ("flags", "queues"))
        assert npuplan.sim.run(flags, soc=SOC).ok
        times[buffers] = npuplan.plan(flags, soc=SOC).time_us
        assert times[buffers] == pytest.approx(npuplan.plan(queues, soc=SOC).time_us, rel=0.02)
    assert times[2] < 0.8 * times[1]


def test_one_tile_takes_the_sum_of_its_calls_and_latencies():
    plan = npuplan.plan(stream(1, "queues"), soc=SOC)
    work = sum(plan.pipes[pipe] for pipe in ("MTE2", "V", "MTE3"))
    latencies = CHIP["load_latency_cycles"] + CHIP["store_latency_cycles"]
    assert plan.parts["core"] == pytest.approx(CHIP["issue_cycles"] + work + latencies)


def repeated(count, blocks=1):
    """Each block makes `count(k, lengths)` vector calls."""
    k = npuplan.Builder("repeated", SOC)
    k.block_dim = blocks
    lengths = k.input("lengths", "int32", 8)
    tile = k.buf("tile", "float32", TILE)
    with k.loop("i", count(k, lengths)):
        k.Duplicate(tile, 1.0, TILE)
    return k.finish()


def from_gm(k, lengths):
    return k.GetValue(lengths[k.block_idx])


def doubled_in_ub(k, lengths):
    local = k.buf("local", "int32", 8)
    k.DataCopy(local, lengths, 8)
    k.SetFlag("MTE2_V", 0)
    k.WaitFlag("MTE2_V", 0)
    k.Muls(local, local, 2, 8)
    return k.GetValue(local[k.block_idx])


@pytest.mark.parametrize(("count", "longest"), [(from_gm, 700), (doubled_in_ub, 1400)])
def test_loaded_trip_counts_come_from_the_arrays(count, longest):
    lengths = np.array([10, 20, 700, 0, 5, 5, 5, 5], np.int32)
    plan = npuplan.plan(repeated(count, 8), [lengths], soc=SOC)
    assert plan.parts["core"] == pytest.approx(core_cycles(repeated(lambda *_: longest)), rel=0.02)
    assert plan.timing.block == 2
    assert plan.timing.cores.busy_share < 0.2
    with pytest.raises(npuplan.CostError, match="give the inputs as arrays"):
        npuplan.plan(repeated(count, 8), soc=SOC)


def test_a_stated_mean_stands_for_the_data_until_arrays_are_given():
    kernel = repeated(lambda k, lengths: k.let("count", from_gm(k, lengths), mean=300, most=900))
    assert core_cycles(kernel) == pytest.approx(core_cycles(repeated(lambda *_: 300)), rel=0.01)
    assert core_cycles(kernel, [np.full(8, 900, np.int32)]) == pytest.approx(3 * core_cycles(kernel), rel=0.01)


def test_a_load_past_the_array_is_refused_at_its_line():
    with pytest.raises(npuplan.InputError, match=r"test_scheduler.py:\d+: GetValue reads element 8 of lengths"):
        npuplan.plan(repeated(from_gm, 9), [np.ones(8, np.int32)], soc=SOC)


def test_the_longest_block_sets_the_time():
    rising = repeated(lambda k, _: 100 * k.block_idx, 4)
    assert core_cycles(rising) == pytest.approx(core_cycles(repeated(lambda *_: 300)))
    assert "45 of 48 cores get no work" in str(npuplan.plan(rising, soc=SOC))


def test_blocks_beyond_the_cores_run_in_waves():
    one, two = (core_cycles(repeated(lambda *_: 100, blocks)) for blocks in (48, 49))
    assert two == pytest.approx(2 * one)


def test_a_branch_on_the_loop_index_costs_only_when_it_is_taken():
    k = npuplan.Builder("sometimes", SOC)
    tile = k.buf("tile", "float32", TILE)
    with k.loop("i", 1000) as i, k.when(i < 100):
        k.Duplicate(tile, 1.0, TILE)
    assert core_cycles(k.finish()) == pytest.approx(core_cycles(repeated(lambda *_: 100)))


def taking_turns(blocks):
    """Block 0 works before a SyncAll of the vector cores, and block 1 after it."""
    k = npuplan.Builder("taking_turns", SOC, core="mix")
    k.block_dim = blocks
    tile = k.buf("tile", "float32", TILE)
    with k.section("vector"):
        for block in range(2):
            with k.when(npuplan.expr.eq(k.block_idx, block)), k.loop("i", 100):
                k.Duplicate(tile, 1.0, TILE)
            k.SyncAll()
    return k.finish()


def test_sync_all_in_a_section_waits_for_the_slowest_core():
    expected = 2 * (core_cycles(repeated(lambda *_: 100)) + CHIP["sync_cycles"])
    assert core_cycles(taking_turns(2)) == pytest.approx(expected)
    with pytest.raises(npuplan.CostError, match="25 blocks cannot all run at once on 24 cores"):
        core_cycles(taking_turns(25))


def test_reads_before_a_sync_all_do_not_overlap_the_work_after_it():
    def plan(tiles, calls):
        k = npuplan.Builder("phases", SOC)
        k.block_dim = 48
        x = k.input("x", "float32", 48 * 100 * TILE)
        tile = k.buf("tile", "float32", TILE)
        with k.loop("i", tiles) as i:
            k.DataCopy(tile, x[(i * 48 + k.block_idx) * TILE], TILE)
        k.SyncAll()
        with k.loop("j", calls):
            k.Duplicate(tile, 1.0, TILE)
        return npuplan.plan(k.finish(), soc=SOC)

    apart = plan(100, 0).cycles + plan(0, 1000).cycles - plan(0, 0).cycles
    assert plan(100, 1000).cycles == pytest.approx(apart, rel=0.05)


def test_a_chip_model_that_changes_only_the_closed_form_keeps_its_time(monkeypatch):
    class Slower(DefaultChipModel):
        def estimate(self, *arguments):
            usual = super().estimate(*arguments)
            return replace(usual, cycles=usual.cycles + 10**6)

    monkeypatch.setattr(type(TARGET), "chip_model", Slower())
    plan = npuplan.plan(stream(4, "queues"), soc=SOC)
    assert plan.cycles > 10**6
    assert plan.timing.events
    assert "no time_calls of its own" in reading(1 << 24, 1).why_untimed


def test_a_wait_that_never_ends_leaves_no_time():
    k = npuplan.Builder("stuck", SOC)
    k.WaitFlag("MTE2_V", 1)
    plan = npuplan.plan(k.finish(), soc=SOC, needs_time=False)
    assert plan.time_us is None
    assert "WaitFlag waits forever" in plan.why_untimed


def test_auto_sync_makes_the_scalar_unit_wait_for_the_buffers_writer():
    k = npuplan.Builder("read_back", SOC)
    tile = k.buf("tile", "float32", TILE)
    with k.loop("i", 50):
        k.Duplicate(tile, 1.0, TILE)
        k.GetValue(tile)
    launch = unroll(k.finish(), TARGET, {})
    on, off = (time_calls(replace(launch, auto_sync=each), TARGET) for each in (True, False))
    assert on.parts["core"] == pytest.approx(on.pipes["V"] + on.pipes["S"])
    assert off.parts["core"] == pytest.approx(off.pipes["V"], rel=0.01)
    assert (on.waits[0].call, on.waits[0].for_call, on.waits[0].count) == ("GetValue", "Duplicate", 50)


def test_the_report_names_the_waits_and_the_slow_copies():
    timing = npuplan.plan(stream(20, "queues", buffers=1, tile=256, offset=8), soc=SOC).timing
    assert timing.bound == "latency"
    assert {(each.tensor, each.problem) for each in timing.copies} == {
        ("x", "short"),
        ("y", "short"),
        ("x", "misaligned"),
    }
    (load,) = {each.source for each in timing.copies if each.tensor == "x"}
    assert ("DeQue", "V", load) in {(each.call, each.pipe, each.for_source) for each in timing.waits}
    assert all(words in str(timing) for words in ("Longest waits", load, "47 of 48 cores"))
    assert json.loads(json.dumps(timing.to_json(), allow_nan=False))["copies"][0]["count"] == 20
    assert not npuplan.plan(stream(20, "queues"), soc=SOC).timing.copies


def reading(tensor_bytes, sweeps, bypass=0):
    """Calls as a source gives them: 48 cores read their parts of one tensor, `sweeps` times over."""
    piece = 1 << 17
    tensor = Buffer("x", "input", "GM", "uint8", tensor_bytes, bypass=bypass)
    local = Buffer("local", "buf", "UB", "uint8", piece)
    args = {"dst": View(local, "local", "float16"), "src": View(tensor, "x", "float16"), "count": piece // 2}
    copy = Call("DataCopy", {**TARGET.registry.instructions()["DataCopy"].defaults, **args}, "read.asc:7")
    cores = [CoreCalls("vector", block) for block in range(48)]
    for core in cores:
        core.addresses.extend(sweeps * list(range(core.block * piece, tensor_bytes, 48 * piece)))
        core.calls.extend([copy] * len(core.addresses))
    return time_calls(LaunchCalls("read", 48, cores), TARGET)


HALF_LOST = CHIP["l2_resident_share"] * (1 + CHIP["l2_miss_span"] / 2)  # of L2's size


@pytest.mark.parametrize(("share_of_l2", "bypass", "fetches"), [(0.5, 0, 1), (0.5, 1, 3), (HALF_LOST, 0, 2), (3, 0, 3)])
def test_rereads_reach_memory_only_when_l2_has_lost_them(share_of_l2, bypass, fetches):
    size = int(share_of_l2 * TARGET.soc.memories["L2"])
    assert reading(size, 3, bypass).traffic["memory"] == pytest.approx(fetches * size, rel=0.03)


def stated(*rules, busy=0):
    """A record of a plugin's own, which works on the vector pipe after `rules`."""
    return lambda name: Instruction(
        name, (), lambda _: "V", lambda *_: Price(busy), print, print, ordering=lambda *_: Ordering(rules)
    )


@pytest.mark.parametrize(
    ("signal", "held"),
    [
        (Signal("go", "V", Reach.PEERS), {"cube 0"}),
        (Signal("go", "V", Reach.SIBLINGS), {"vector 0"}),
        (Signal("go", "V", Reach.KIND), {"vector 0", "vector 1"}),
        (Signal("go", "V", Reach.PEERS, sub_block=0), set()),
    ],
)
@pytest.mark.parametrize("waiter", ["cube", "vector"])
@pytest.mark.parametrize("block", [0, 1])
def test_a_new_record_states_whom_its_signal_reaches(signal, held, waiter, block, monkeypatch):
    """The second vector core of block 0 signals late. A core that it holds starts its own work only then."""
    makers = {"Long": stated(busy=1000), "Set": stated(signal), "Wait": stated(Wait("go"), busy=1000)}
    records = {name: make(name) for name, make in makers.items()}
    monkeypatch.setattr(TARGET.registry, "instructions", lambda: records)
    long, post, wait = (Call(name, {}, "own.asc:1") for name in records)
    cores = {
        (kind, i, sub): CoreCalls(kind, i, sub)
        for i in (0, 1)
        for kind, sub in [("cube", 0), ("vector", 0), ("vector", 1)]
    }
    cores["vector", 0, 1].calls.append(long)
    for (kind, _, sub_block), core in cores.items():
        if kind == "vector" and signal.sub_block in (None, sub_block):
            core.calls.append(post)
    cores[waiter, block, 0].calls.append(wait)
    timing = time_calls(LaunchCalls("own", 2, list(cores.values())), TARGET)
    if (waiter == "cube") != (signal.reach is Reach.PEERS):
        assert "waits forever" in timing.why_untimed
    else:
        assert timing.parts["core"] == (2000 if f"{waiter} {block}" in held else 1000)


@pytest.mark.parametrize("soc", [SOC, "Ascend950PR_9579", "Ascend310P3"])
def test_the_scheduler_agrees_with_the_closed_form_on_the_built_in_kernels(soc):
    problems = [(each, each.spec["examples"][0]) for each in TARGET.registry.operators()]
    problems += [(op, {"inputs": ["float16:2048x2048"]}) for op in ("Gelu", "Softmax", "ReduceMax")]
    problems += [(op, {"inputs": ["float16:1024x1024"] * 2}) for op in ("Add", "MatMul")]
    errors = []
    for op, arguments in problems:
        try:
            plan = npuplan.plan(op, **arguments, soc=soc)
        except npuplan.UnsupportedError:
            continue
        timing = time_calls(unroll(plan.kernel, plan.job.target, plan.values), plan.job.target)
        assert timing.why_untimed is None
        # The launch is the same in both, and would hide a difference in a small kernel.
        launch = plan.parts["launch"]
        errors.append(abs(timing.cycles - plan.cycles) / max(plan.cycles - launch, 1))
    assert len(errors) > 30
    assert statistics.median(errors) < 0.05


def busy_share(events, pipe, begin, end):
    bars = [each for each in events if each.pipe == pipe and begin <= each.start < end]
    return sum(each.length for each in bars) / (end - begin)


@pytest.mark.parametrize(
    "make",
    [
        lambda: npuplan.plan(stream(5000, "queues", buffers=1), soc=SOC),
        lambda: npuplan.plan("Abs", [f"float32:{2**30}"], soc=SOC, tiling={"cores": 1, "tile": 1024, "buffers": 1}),
    ],
)
def test_a_summarised_tail_keeps_each_pipes_share(make):
    plan = make()
    events = plan.timing.events
    assert len(events) < 4000
    for pipe in ("V", "MTE3"):
        share = busy_share(events, pipe, plan.cycles / 2, plan.cycles)
        assert share == pytest.approx(plan.pipes[pipe] / plan.cycles, rel=0.1)
        assert share < 0.8


def test_launches_with_no_plan_get_a_page_and_a_trace():
    timing = reading(1 << 26, 1)
    untimed = timing.untimed("<threads>", 1, TARGET, "its threads are not priced")
    page = npuplan_report.html([timing, untimed])
    assert all(words in page for words in ("<svg", "&lt;threads&gt;", "its threads are not priced"))
    spans = [each for each in npuplan_report.chrome_trace([timing, timing])["traceEvents"] if each["ph"] == "X"]
    assert max(each["ts"] + each["dur"] for each in spans) == pytest.approx(2 * timing.time_us, abs=2e-3)
    assert {"source": "read.asc:7"} in [each.get("args") for each in spans]
    with pytest.raises(npuplan.CostError, match="its threads are not priced"):
        npuplan_report.chrome_trace(untimed)
