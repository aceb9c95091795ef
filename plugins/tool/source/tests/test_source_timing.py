"""The time of a source: against the Builder's, and `plan` against `run`."""

from pathlib import Path

import pytest

import npuplan
from npuplan_source import planning

TILE = 4096
MAX_TILES = 12
# Its arguments: how the kernel learns its number of tiles, that number, the buffers of each queue, and the blocks.
PROGRAM = """
#include <stdio.h>
#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC;

constexpr int TILE = 4096, MAX_TILES = 12;
enum How { ARGUMENT, POINTER, GM_VALUE, COPIED, COMPUTED, UB_POINTER, STORED, STORED_POINTER, PEER, EARLIER, BYPASS };

__aicore__ int Tiles(int how, int given, GM_ADDR counts, GM_ADDR scratch, TPipe& pipe)
{
    GlobalTensor<int32_t> countsGm, scratchGm;
    countsGm.SetGlobalBuffer((__gm__ int32_t*)counts);
    scratchGm.SetGlobalBuffer((__gm__ int32_t*)scratch);
    if (how == ARGUMENT || how == BYPASS) return given;
    if (how == POINTER) return *(__gm__ int32_t*)counts;
    if (how == GM_VALUE) return countsGm.GetValue(0);
    if (how == EARLIER) return *(__gm__ int32_t*)scratch;
    TBuf<> first, second;
    pipe.InitBuffer(first, 32);
    pipe.InitBuffer(second, 32);
    LocalTensor<int32_t> loaded = first.Get<int32_t>(), halved = second.Get<int32_t>();
    DataCopy(loaded, countsGm, 8);
    PipeBarrier<PIPE_ALL>();
    if (how == COPIED) return loaded.GetValue(0);
    if (how == UB_POINTER) return *(__ubuf__ int32_t*)loaded.GetPhyAddr();
    if (how == COMPUTED) {
        Adds(halved, loaded, 5, 8);
        PipeBarrier<PIPE_ALL>();
        return halved.GetValue(0) - 5;
    }
    if (GetBlockIdx() == GetBlockNum() - 1) DataCopy(scratchGm, loaded, 8);
    PipeBarrier<PIPE_ALL>();
    if (how == PEER) {
        SyncAll();
        return GetBlockIdx() == 0 ? *(__gm__ int32_t*)scratch : 1;
    }
    return how == STORED ? scratchGm.GetValue(0) : *(__gm__ int32_t*)scratch;
}

__global__ __vector__ void square(GM_ADDR x, GM_ADDR y, GM_ADDR counts, GM_ADDR scratch, int how, int given, int copies)
{
    TPipe pipe;
    TQue<TPosition::VECIN, 1> loads;
    TQue<TPosition::VECOUT, 1> stores;
    pipe.InitBuffer(loads, copies, TILE * sizeof(float));
    pipe.InitBuffer(stores, copies, TILE * sizeof(float));
    GlobalTensor<float> xGm, yGm;
    xGm.SetGlobalBuffer((__gm__ float*)x + GetBlockIdx() * MAX_TILES * TILE);
    yGm.SetGlobalBuffer((__gm__ float*)y + GetBlockIdx() * MAX_TILES * TILE);
    if (how == BYPASS) yGm.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    const int tiles = Tiles(how, given, counts, scratch, pipe);
    for (int i = 0; i < tiles; ++i) {
        LocalTensor<float> a = loads.AllocTensor<float>();
        DataCopy(a, xGm[i * TILE], TILE);  // the load
        loads.EnQue(a);
        a = loads.DeQue<float>();
        LocalTensor<float> b = stores.AllocTensor<float>();
        Mul(b, a, a, TILE);
        loads.FreeTensor(a);
        stores.EnQue(b);
        b = stores.DeQue<float>();
        DataCopy(yGm[i * TILE], b, TILE);
        stores.FreeTensor(b);
    }
}

__global__ __vector__ void prepare(GM_ADDR counts, GM_ADDR scratch)
{
    GlobalTensor<int32_t> countsGm, scratchGm;
    countsGm.SetGlobalBuffer((__gm__ int32_t*)counts);
    scratchGm.SetGlobalBuffer((__gm__ int32_t*)scratch);
    InitSocState();
    LocalTensor<int32_t> loaded(TPosition::VECCALC, 0, 8);
    DataCopy(loaded, countsGm, 8);
    PipeBarrier<PIPE_ALL>();
    DataCopy(scratchGm, loaded, 8);
    PipeBarrier<PIPE_ALL>();
}

int main(int, char** argv)
{
    const int how = atoi(argv[1]), tiles = atoi(argv[2]), copies = atoi(argv[3]), blocks = atoi(argv[4]);
    const size_t bytes = blocks * MAX_TILES * TILE * sizeof(float);
    uint8_t *x, *y, *counts, *scratch;
    aclrtMalloc((void**)&x, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&y, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&counts, 32, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&scratch, 32, ACL_MEM_MALLOC_HUGE_FIRST);
    float* values = (float*)calloc(bytes, 1);
    values[0] = 3;
    const int32_t numbers[8] = {tiles};
    aclrtMemcpy(x, bytes, values, bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    aclrtMemcpy(counts, 32, numbers, 32, ACL_MEMCPY_HOST_TO_DEVICE);
    if (how == EARLIER) prepare<<<1, nullptr, nullptr>>>(counts, scratch);
    square<<<blocks, nullptr, nullptr>>>(x, y, counts, scratch, how, tiles, copies);
    aclrtMemcpy(values, 4, y, 4, ACL_MEMCPY_DEVICE_TO_HOST);  // the check
    fclose(fopen("verified", "w"));
    return values[0] == 9 ? 0 : 1;
}
"""
WAYS = PROGRAM.partition("enum How { ")[2].partition(" }")[0].split(", ")


@pytest.fixture
def square(run_source):
    def run(how="ARGUMENT", tiles=MAX_TILES, buffers=2, blocks=1, **options):
        return run_source(PROGRAM, arguments=[WAYS.index(how), tiles, buffers, blocks], **options)

    return run


@pytest.fixture
def every_launch_is_large(monkeypatch):
    monkeypatch.setattr(planning, "MAX_COMPUTED_CALLS", 0)


def built(buffers, blocks):
    k = npuplan.Builder("square", npuplan.resolve_target("910B2"))
    k.block_dim = blocks
    x = k.input("x", "float32", blocks * MAX_TILES * TILE)
    y = k.output("y", "float32", blocks * MAX_TILES * TILE)
    loads = k.queue("loads", "VECIN", "float32", TILE, buffers=buffers)
    stores = k.queue("stores", "VECOUT", "float32", TILE, buffers=buffers)
    with k.loop("i", MAX_TILES) as i:
        start = (k.block_idx * MAX_TILES + i) * TILE
        a = k.alloc(loads)
        k.DataCopy(a, x[start], TILE)
        k.enque(a)
        a = k.deque(loads)
        b = k.alloc(stores)
        k.Mul(b, a, a, TILE)
        k.free(a)
        k.enque(b)
        b = k.deque(stores)
        k.DataCopy(y[start], b, TILE)
        k.free(b)
    return k.finish()


@pytest.mark.parametrize(("buffers", "blocks"), [(1, 1), (2, 1), (2, 40)])
def test_a_source_takes_as_long_as_the_same_kernel_in_the_builder(square, buffers, blocks):
    (launch,) = square(buffers=buffers, blocks=blocks).result.launches
    plan = npuplan.plan(built(buffers, blocks), soc="910B2")
    assert launch.time_us == pytest.approx(plan.time_us, rel=1e-9)
    assert launch.bound == plan.bound


def test_double_buffering_is_faster_and_a_single_buffer_waits_for_its_load(square):
    single = square(buffers=1)
    assert square(buffers=2).result.time_us < 0.9 * single.result.time_us
    timing = single.result.launches[0].timing
    assert f"kernel.asc:{single.line('the load')}" in [wait.for_source for wait in timing.waits]
    assert (timing.cores.working, timing.cores.available) == (1, 48)


def test_a_cache_hint_sends_the_stores_to_memory(square):
    cached, bypassing = (square(how).result.launches[0].timing.traffic for how in ("ARGUMENT", "BYPASS"))
    assert bypassing["memory"] - cached["memory"] == MAX_TILES * TILE * 4


@pytest.mark.usefixtures("every_launch_is_large")
@pytest.mark.parametrize(
    ("how", "blocks", "is_computed"),
    [
        *((how, 2, False) for how in ("ARGUMENT", "BYPASS", "POINTER", "GM_VALUE", "COPIED", "COMPUTED")),
        *((how, 1, True) for how in ("UB_POINTER", "STORED", "STORED_POINTER")),
        ("PEER", 2, True),
    ],
)
def test_plan_follows_loaded_trip_counts_and_computes_results_only_if_it_must(square, how, blocks, is_computed):
    planned = square(how, 12, blocks=blocks, time_only=True).result
    assert planned.ok, planned
    assert Path("verified").exists() == is_computed
    assert planned.launches[0].timing.to_json() == square(how, 12, blocks=blocks).result.launches[0].timing.to_json()
    assert square(how, 2, blocks=blocks, time_only=True).result.time_us < 0.7 * planned.time_us


@pytest.mark.usefixtures("every_launch_is_large")
def test_plan_ends_the_program_where_it_reads_results_that_were_not_computed(square):
    planned = square(time_only=True)
    (note,) = planned.result.notes
    assert f"kernel.asc:{planned.line('the check')}" in note


def test_plan_runs_small_launches_in_full_so_that_one_can_feed_the_next(square):
    planned = square("EARLIER", time_only=True).result
    assert (planned.ok, planned.notes) == (True, ())
    assert Path("verified").exists()
    assert planned.time_us == square("EARLIER").result.time_us


@pytest.mark.usefixtures("every_launch_is_large")
def test_plan_gives_no_time_to_a_launch_that_depends_on_results_that_were_not_computed(square):
    planned = square("EARLIER", time_only=True).result
    first, second = planned.launches
    assert planned.ok
    assert first.time_us > 0
    assert second.time_us is None
    assert "results of prepare" in second.why_untimed


@pytest.mark.parametrize("time_only", [False, True])
def test_a_launch_that_a_fault_stops_has_no_time(square, time_only):
    (launch,) = square(buffers=7, time_only=time_only).result.launches
    assert launch.findings
    assert launch.time_us is None
    assert "fault" in launch.why_untimed


TIMED_BY_EVENTS = """
#include <stdio.h>
#include "acl/acl.h"
#include "kernel_operator.h"

__schedmode__(1) __global__ __mix__(0, 1) void meet(int times)
{
    for (int i = 0; i < times; ++i) AscendC::SyncAll();
}

int main()
{
    aclrtEvent start, end;
    aclrtCreateEvent(&start);
    aclrtCreateEvent(&end);
    float milliseconds = 0;
    meet<<<2, nullptr, nullptr>>>(1);
    aclrtRecordEvent(start, nullptr);
    meet<<<2, nullptr, nullptr>>>(2);
    meet<<<2, nullptr, nullptr>>>(3);
    if (aclrtEventElapsedTime(&milliseconds, start, end) == ACL_SUCCESS) return 1;  // `end` is not recorded yet
    aclrtRecordEvent(end, nullptr);
    meet<<<2, nullptr, nullptr>>>(4);
    const aclError status = aclrtEventElapsedTime(&milliseconds, start, end);
    printf("%s %g", aclrtGetSocName(), milliseconds);
    return status;
}
"""


def test_events_time_the_launches_between_them(run_source, capfd):
    result = run_source(TIMED_BY_EVENTS).result
    assert result.ok, result
    soc, milliseconds = capfd.readouterr().out.split()
    assert soc == "Ascend910B2"
    assert float(milliseconds) * 1000 == pytest.approx(sum(each.time_us for each in result.launches[1:3]), rel=1e-4)
