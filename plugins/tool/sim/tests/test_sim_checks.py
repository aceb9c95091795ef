"""For each check, a small faulty kernel and its mended twin. The faulty line ends in `# here`."""

import linecache

import numpy as np
import pytest

from npuplan import Builder, sim
from npuplan.program import BLOCK_IDX

pytestmark = pytest.mark.usefixtures("needs_chips")
N = 64
TWINS = []


def twin(check, soc="Ascend910B2", core="vector"):
    def register(kernel):
        TWINS.append(pytest.param(kernel, check, soc, core, id=kernel.__name__))
        return kernel

    return register


def tensors(k, dtype="float32", n=N):
    return k.input("x", dtype, n), k.output("y", dtype, n)


def order(k, event):
    k.SetFlag(event)
    k.WaitFlag(event)


def load(k, x, n=N):
    ub = k.buf("ub", x.dtype, 4 * N)
    k.DataCopy(ub, x, n)
    order(k, "MTE2_V")
    return ub


def store(k, y, ub, n=N):
    order(k, "V_MTE3")
    k.DataCopy(y, ub, n)


def ones(k):
    ub = k.buf("ones", "float32", N)
    k.Duplicate(ub, 1, N)
    order(k, "V_MTE3")
    return ub


@twin("overflow")
def too_much_ub(k, faulty):
    y, ub = k.output("y", "float32", N), k.buf("big", "float32", 49152 + 8 * faulty)  # here
    k.Duplicate(ub, 1, N)
    store(k, y, ub)


@twin("overflow")
def too_many_queue_buffers(k, faulty):
    k.free(k.alloc(k.queue("q", "VECIN", "float32", N, buffers=8 + faulty)))  # here


@twin("overflow")
def select_with_no_room(k, faulty):
    ub, bits = k.buf("ub", "float32", 48000 if faulty else N), k.buf("bits", "uint8", 32)
    k.Duplicate(ub, 1, N)
    k.Compares(bits, ub, 0, "GT", N)
    k.Select(ub, bits, ub, 0, N)  # here


@twin("uninitialised")
def comparison_with_garbage(k, faulty):
    ub, bits = k.buf("ub", "float32", N), k.buf("bits", "uint8", 32)
    k.Duplicate(ub, 1, N // 2 if faulty else N)
    k.Compares(bits, ub, 1e9, "GT", N)  # here
    k.GetValue(bits[7])


@twin("bounds")
def past_a_gm_tensor(k, faulty):
    x, y = tensors(k)
    ub = k.buf("ub", "float32", N)
    k.DataCopyPad(ub, x[int(faulty)], N)  # here
    order(k, "MTE2_MTE3")
    k.DataCopy(y, ub, N)


@twin("bounds", "Ascend310P3")
def past_the_allocators_spare_block(k, faulty):
    k.DataCopy(k.buf("ub", "float32", N), k.input("x", "float32", 5)[8 + faulty], 8)  # here


@twin("uninitialised", "Ascend310P3")
def rounded_up_load_brings_garbage(k, faulty):
    x, y, ub = k.input("x", "float32", 8 - faulty), k.output("y", "float32", 8), k.buf("ub", "float32", 8)
    k.DataCopy(ub, x, 8)  # here
    order(k, "MTE2_MTE3")
    k.DataCopy(y, ub, 8)


@twin("bounds")
def past_a_local_tensor(k, faulty):
    ub, _ = k.buf("ub", "float32", N), k.buf("next", "float32", N)
    k.Duplicate(ub, 0, N + faulty)  # here


@twin("bounds")
def past_the_end_deep_in_a_loop(k, faulty):
    x, ub = k.input("x", "float32", 100 * N), k.buf("ub", "float32", N)
    with k.loop("i", 100 + 100 * faulty) as i:
        k.DataCopy(ub, x[i * N], N)  # here
        k.PipeBarrier("MTE2")


@twin("misaligned")
def vector_operand_off_a_block(k, faulty):
    k.Duplicate(k.buf("ub", "float32", N)[4 if faulty else 8], 0, 8)  # here


@twin("misaligned")
def ub_rows_off_a_block(k, faulty):
    x, ub = k.input("x", "float32", N), k.buf("ub", "float32", N)
    k.DataCopyPad(ub, x, 5, rows=3, dst_pitch=10 if faulty else 16)  # here


@twin("rounded")
def copy_of_a_partial_block(k, faulty):
    x, ub = k.input("x", "float16", 100), k.buf("ub", "float16", 112)
    (k.DataCopy if faulty else k.DataCopyPad)(ub, x, 100)  # here


@twin("uninitialised")
def sum_into_an_unset_buffer(k, faulty):
    x, y = tensors(k)
    ub, total = load(k, x), k.buf("total", "float32", N)
    k.Duplicate(total, 0, N - faulty)
    k.Add(total, total, ub, N)  # here
    k.Muls(ub, total, 2, N)
    store(k, y, ub)


@twin("uninitialised")
def padding_reaches_a_reduction(k, faulty):
    x, y = k.input("x", "float32", 40), k.output("y", "float32", 1)
    ub, out, tmp = load(k, x, 40), k.buf("out", "float32", 8), k.buf("tmp", "float32", 8)
    k.Exp(ub, ub, N)  # here
    k.ReduceSum(out, ub, tmp, N if faulty else 40)
    order(k, "V_MTE3")
    k.DataCopyPad(y, out, 1)


@twin("uninitialised")
def padding_is_followed_through_compare_bits(k, faulty):
    y = k.output("y", "float32", 13 + faulty)
    ub, out, bits = k.buf("ub", "float32", N), k.buf("out", "float32", N), k.buf("bits", "uint8", 32)
    k.Duplicate(ub, 3, 13)
    k.Duplicate(out, 5, N)
    k.Compares(bits, ub, 0, "GT", N)  # here
    k.Select(out, bits, out, 0, N)
    order(k, "V_MTE3")
    k.DataCopyPad(y, out, 13 + faulty)


@twin("uninitialised")
def sign_of_garbage(k, faulty):
    y, ub, bits = k.output("y", "uint8", 8), k.buf("ub", "float32", N), k.buf("bits", "uint8", 32)
    k.Duplicate(ub, 3, N - faulty)
    k.Compares(bits, ub, 0, "LT", N)  # here
    order(k, "V_MTE3")
    k.DataCopyPad(y, bits, 8)


@twin("uninitialised")
def scalar_from_an_unset_buffer(k, faulty):
    ub = k.buf("ub", "int32", 8)
    k.SetValue(ub, 7)
    k.GetValue(ub[int(faulty)])  # here


@twin("uninitialised")
def workspace_never_written(k, faulty):
    y, work, ub = k.output("y", "float32", N), k.workspace("work", "float32", 2 * N), k.buf("ub", "float32", N)
    k.DataCopy(work, ones(k), N)
    order(k, "MTE3_MTE2")
    k.DataCopy(ub, work[8 * faulty], N)  # here
    order(k, "MTE2_MTE3")
    k.DataCopy(y, ub, N)


@twin("uninitialised")
def atomic_add_with_no_zeroing(k, faulty):
    y, ub = k.output("y", "float32", N), ones(k)
    if not faulty:
        k.DataCopy(y, ub, N)
        k.PipeBarrier("MTE3")
    k.SetAtomicAdd("float32")
    k.DataCopy(y, ub, N)  # here
    k.DisableDmaAtomic()


@twin("unwritten")
def tail_left_out(k, faulty):
    k.DataCopy(k.output("y", "float32", N + 3 * faulty), ones(k), N)  # here


@twin("use-after-free")
def used_after_free(k, faulty):
    tile = k.alloc(k.queue("q", "VECOUT", "float32", N))
    if faulty:
        k.free(tile)
    k.Duplicate(tile, 0, N)  # here
    if not faulty:
        k.free(tile)


@twin("use-after-free")
def freed_twice(k, faulty):
    tile = k.alloc(k.queue("q", "VECOUT", "float32", N))
    for _ in range(1 + faulty):
        k.free(tile)  # here


@twin("leak")
def never_freed(k, faulty):
    tile = k.alloc(k.queue("q", "VECIN", "float32", N))  # here
    if not faulty:
        k.free(tile)


@twin("leak")
def queue_runs_dry(k, faulty):
    queue = k.queue("q", "VECIN", "float32", N, buffers=2)
    with k.loop("i", 3):
        tile = k.alloc(queue)  # here
        if not faulty:
            k.free(tile)


@twin("queue")
def deque_before_enque(k, faulty):
    queue = k.queue("q", "VECIN", "float32", N)
    tile = k.alloc(queue)
    if not faulty:
        k.enque(tile)
    k.free(k.deque(queue))  # here


@twin("flag")
def flag_left_set(k, faulty):
    k.SetFlag("V_MTE2", 1)  # here
    if not faulty:
        k.WaitFlag("V_MTE2", 1)


@twin("flag")
def flag_set_twice(k, faulty):
    ids = (0, 0 if faulty else 1)
    for each in ids:
        k.SetFlag("V_MTE2", each)  # here
    for each in ids:
        k.WaitFlag("V_MTE2", each)


@twin("deadlock")
def wait_on_another_id(k, faulty):
    k.SetFlag("MTE2_V", 0)
    k.WaitFlag("MTE2_V", int(faulty))  # here


@twin("deadlock")
def one_core_skips_the_barrier(k, faulty):
    k.block_dim = 4
    with k.when(4 - faulty > BLOCK_IDX):
        k.SyncAll()  # here


@twin("deadlock")
def barrier_over_more_blocks_than_cores(k, faulty):
    k.block_dim = 48 + faulty
    k.SyncAll()  # here


@twin("race")
def read_before_the_copy_lands(k, faulty):
    x, ub = k.input("x", "float32", N), k.buf("ub", "float32", N)
    k.DataCopy(ub, x, N)
    order(k, "V_MTE2" if faulty else "MTE2_V")
    k.Abs(ub, ub, N)  # here


@twin("race")
def flag_set_too_early(k, faulty):
    x, ub = k.input("x", "float32", N), k.buf("ub", "float32", N)
    if faulty:
        k.SetFlag("MTE2_V")
    k.DataCopy(ub, x, N)
    if not faulty:
        k.SetFlag("MTE2_V")
    k.WaitFlag("MTE2_V")
    k.Abs(ub, ub, N)  # here


@twin("race")
def next_copy_overwrites_a_tile_in_use(k, faulty):
    x, ub, out = k.input("x", "float32", 50 * N), k.buf("ub", "float32", N), k.buf("out", "float32", N)
    with k.loop("i", 50) as i:
        k.DataCopy(ub, x[i * N], N)  # here
        order(k, "MTE2_V")
        k.Abs(out, ub, N)
        if not faulty:
            order(k, "V_MTE2")


@twin("race")
def two_copies_into_one_place(k, faulty):
    x, ub = k.input("x", "float32", N), k.buf("ub", "float32", N)
    k.DataCopy(ub, x, N)
    if not faulty:
        k.PipeBarrier("MTE2")
    k.DataCopy(ub[8], x, 8)  # here


@twin("race")
def interleaved_rows_that_meet(k, faulty):
    x, ub = k.input("x", "float32", N), k.buf("ub", "float32", N)
    k.DataCopy(ub, x, 8, rows=2, dst_pitch=32)
    k.Duplicate(ub[16 if faulty else 8], 0, 8, repeats=2, rep=(2,))  # here


@twin("race")
def input_queue_used_for_a_store(k, faulty):
    x, y = tensors(k)
    queue = k.queue("q", "VECIN" if faulty else "VECIN_VECOUT", "float32", N)
    k.DataCopy(tile := k.alloc(queue), x, N)
    k.enque(tile)
    k.DataCopy(y, tile := k.deque(queue), N)  # here
    k.free(tile)


@twin("race")
def static_tensors_that_alias(k, faulty):
    x, a, b = k.input("x", "float32", N), k.static("a", "float32", N, 0), k.static("b", "float32", N, 256 - 32 * faulty)
    k.InitSocState()
    k.DataCopy(a, x, N)
    k.Duplicate(b, 0, N)  # here
    k.PipeBarrier("ALL")


@twin("race")
def another_cores_workspace(k, faulty):
    k.block_dim = 2
    work, ub = k.workspace("work", "float32", N), k.buf("ub", "float32", N)
    with k.when(BLOCK_IDX < 1):
        k.DataCopy(work, ones(k), N)
    k.PipeBarrier("ALL") if faulty else k.SyncAll()
    k.DataCopy(ub, work, N)  # here


@twin("race")
def overwriting_what_another_core_reads(k, faulty):
    k.block_dim = 3
    x, ub, one = k.input("x", "float32", N), k.buf("ub", "float32", N), ones(k)
    k.DataCopy(ub, x, N)
    k.PipeBarrier("ALL") if faulty else k.SyncAll()
    with k.when(BLOCK_IDX > 1):
        k.DataCopy(x, one, N)  # here


@twin("conflict")
def cores_write_different_bytes_to_one_place(k, faulty):
    k.block_dim = 3
    y, ub = k.output("y", "float32", N), k.buf("ub", "float32", N)
    k.Duplicate(ub, BLOCK_IDX * faulty, N)
    order(k, "V_MTE3")
    k.DataCopy(y, ub, N)  # here


@twin("conflict")
def overlap_deep_in_a_loop(k, faulty):
    k.block_dim, step = 2, 50 - 20 * faulty
    y, ub = k.output("y", "float32", (step + 50) * N), k.buf("ub", "float32", N)
    k.Duplicate(ub, BLOCK_IDX, N)
    order(k, "V_MTE3")
    with k.loop("i", 50) as i:
        k.DataCopy(y[((1 - BLOCK_IDX) * step + i) * N], ub, N)  # here


@twin("conflict")
def scalar_stores_share_a_cache_line(k, faulty):
    k.block_dim = 2
    work = k.workspace("work", "float32", N)
    k.SetValue(work[BLOCK_IDX * (8 if faulty else 16)], 1.5)  # here


@twin("cache")
def scalar_store_is_not_flushed(k, faulty):
    k.block_dim = 2
    work = k.workspace("work", "int32", 16)
    with k.when(BLOCK_IDX < 1):
        k.SetValue(work, 3)
        if not faulty:
            k.DataCacheCleanAndInvalid(work)
    k.SyncAll()
    k.GetValue(work)  # here


@twin("dtype")
def bfloat16_arithmetic(k, faulty):
    ub = load(k, k.input("x", "bfloat16" if faulty else "float16", N))
    k.Add(ub, ub, ub, N)  # here


@twin("dtype", "Ascend950PR_9589")
def count_only_dtype_in_repeat_form(k, faulty):
    ub = load(k, k.input("x", "int64", N))
    k.Add(ub, ub, ub, 32, repeats=1 if faulty else None)  # here


@twin("dtype")
def cast_mode_that_the_chip_lacks(k, faulty):
    ub = load(k, k.input("x", "float32", N))
    k.Cast(k.buf("out", "bfloat16", N), ub, "NONE" if faulty else "RINT", N)  # here


@twin("operand")
def too_many_repeats(k, faulty):
    k.Duplicate(k.buf("ub", "float32", 256 * 64), 0, 64, repeats=255 + faulty)  # here


@twin("operand")
def compare_of_a_partial_repeat(k, faulty):
    ub = load(k, k.input("x", "float32", N))
    k.Compares(k.buf("bits", "uint8", 32), ub, 0, "LT", 40, round_up=not faulty)  # here


@twin("overlap")
def widening_in_place(k, faulty):
    ub = load(k, k.input("x", "float16", 2 * N), 2 * N)
    k.Cast(ub.reinterpret("float32") if faulty else k.buf("out", "float32", 2 * N), ub, "NONE", 2 * N)  # here


@twin("overlap")
def repeat_reads_an_earlier_result(k, faulty):
    ub = load(k, k.input("x", "float32", 3 * N), 3 * N)
    k.Abs(ub[N * faulty], ub[N * (not faulty)], N, repeats=2)  # here


@twin("path", "Ascend950PR_9589", "cube")
def l1_to_gm(k, faulty):
    x, work, l1 = k.input("x", "float16", N), k.workspace("work", "float16", N), k.buf("l1", "float16", N, "A1")
    k.DataCopy(l1, x, N)
    k.PipeBarrier("ALL")
    if faulty:
        k.DataCopy(work, l1, N)  # here


@twin("path", "Ascend310P3")
def padded_copy_on_an_older_chip(k, faulty):
    (k.DataCopyPad if faulty else k.DataCopy)(k.buf("ub", "float32", N), k.input("x", "float32", N), N)  # here


@twin("path", core="mix")
def vector_call_on_a_cube_core(k, faulty):
    with k.section("cube" if faulty else "vector"):
        k.Duplicate(k.buf("ub", "float32", N), 0, N)  # here


@twin("state")
def static_tensors_without_init(k, faulty):
    if not faulty:
        k.InitSocState()
    k.Duplicate(k.static("ub", "float32", N, 0), 0, N)  # here
    k.PipeBarrier("ALL")


@twin("unsupported")
def loop_mode_before_3510(k, faulty):
    if faulty:
        k.ResetLoopModePara("OUT_TO_UB")  # here


def simulate(kernel, soc, core, faulty):
    device = sim.Device(soc)
    k = Builder(kernel.__name__, device.target, core)
    kernel(k, faulty)
    return sim.run(k.finish(), device=device)


@pytest.mark.parametrize(("kernel", "check", "soc", "core"), TWINS)
def test_faulty_kernel_is_reported_at_its_line(kernel, check, soc, core):
    result = simulate(kernel, soc, core, faulty=True)
    assert not result.ok
    assert [each.check for each in result.findings] == [check], result
    path, _, line = result.findings[0].source.rpartition(":")
    assert linecache.getline(path, int(line)).endswith("# here\n"), result


@pytest.mark.parametrize(("kernel", "check", "soc", "core"), TWINS)
def test_mended_twin_is_clean(kernel, check, soc, core):
    result = simulate(kernel, soc, core, faulty=False)
    assert result.ok and result.completed, result


def test_rounded_down_copy_really_drops_the_tail():
    device = sim.Device("Ascend910B2")
    k = Builder("rounded", device.target)
    x, y = tensors(k, n=20)
    ub = k.buf("ub", "float32", 24)
    k.Duplicate(ub, -1, 24)
    order(k, "V_MTE2")
    k.DataCopy(ub, x, 20)
    order(k, "MTE2_MTE3")
    k.DataCopyPad(y, ub, 20)
    result = device.launch(k.finish(), [np.arange(20, dtype=np.float32)])
    assert result.outputs[0].tolist() == [*range(16), -1, -1, -1, -1]
    assert "drops the last 4 elements" in str(result)
