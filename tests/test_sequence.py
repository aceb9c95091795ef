"""A sequence carries L2 from kernel to kernel, and pays for every byte that is written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan import Tensor, sim
from npuplan.planning import Carried, L2Contents, Operand, OperatorCall, OperatorSequence

MB = 2**20
TARGET = npuplan.resolve_target("Ascend910B2")
L2_BYTES = TARGET.soc.memories["L2"]
BYTES_PER_US = TARGET.soc.bandwidth_gbps * 1e3


def operand(name, size):
    return Operand(name, Tensor("float16", (size // 2,)))


def call(op, reads, writes, **attrs):
    return OperatorCall(TARGET.registry.operator(op), tuple(reads), tuple(writes), attrs)


def chain(size, length):
    tensors = [operand(f"t{i}", size) for i in range(length + 1)]
    calls = tuple(call("Abs", [tensors[i]], [tensors[i + 1]]) for i in range(length))
    return OperatorSequence((tensors[0],), calls, (tensors[-1],))


def planned(sequence, start):
    plans = []

    def time_us(index, state):
        plans.extend(sequence.calls[index].job(TARGET).plans({}, state))
        return plans[-1].time_us

    return sequence.carry(TARGET, time_us, start), plans


def test_a_kernel_finds_the_last_output_in_l2():
    timed, (first, second) = planned(chain(16 * MB, 2), "cold")
    assert timed.states == ("cold", Carried(fetched=0, flushed=0))
    assert first.traffic["memory"] == 16 * MB
    assert second.traffic["memory"] == 0
    assert second.time_us < first.time_us


def test_an_output_is_lost_once_other_kernels_have_filled_l2():
    l2 = L2Contents(L2_BYTES)
    early = operand("early", 8 * MB)
    l2.run([], [early])
    assert l2.run([operand("weight", L2_BYTES)], []) == Carried(fetched=L2_BYTES, flushed=8 * MB)
    assert l2.run([early], []) == Carried(fetched=8 * MB, flushed=0)


def test_a_repeated_layer_reads_its_weight_from_memory_in_any_layout():
    x = Operand("x", Tensor("float16", (16, 4096)))
    weight = Operand("weight", Tensor("float16", (4096, 4096)))
    y = x._replace(name="y")
    timed, (plan,) = planned(OperatorSequence((x,), (call("MatMul", [x, weight], [y]),), (y,)), "repeated")
    assert timed.states == (Carried(fetched=weight.bytes, flushed=0),)
    assert plan.time_us > weight.bytes / BYTES_PER_US


@pytest.mark.parametrize("start", ["cold", "warm", "repeated"])
@pytest.mark.parametrize("size", [MB, 32 * MB, 80 * MB, 400 * MB])
def test_no_chain_writes_faster_than_the_memory(size, start):
    timed, _ = planned(chain(size, 24), start)
    assert sum(timed.times_us) + timed.write_back_us >= 24 * size / BYTES_PER_US * (1 - 1e-9)


def test_a_kernel_waits_for_the_dirty_bytes_that_it_evicts():
    job = chain(32 * MB, 1).calls[0].job(TARGET)
    (free,) = job.plans({}, Carried(fetched=0, flushed=0))
    (waiting,) = job.plans({}, Carried(fetched=0, flushed=32 * MB))
    assert free.time_us < 32 * MB / BYTES_PER_US < waiting.time_us


def test_a_call_touches_only_the_rows_of_a_table_that_its_plan_reads():
    table = Operand("table", Tensor("float16", (150_000, 4096)))
    indices = Operand("indices", Tensor("int32", (8,)))
    rows = Operand("rows", Tensor("float16", (8, 4096)))
    whole = call("Gather", [table, indices], [rows])
    cut = whole.within(whole.job(TARGET).plans({})[0].traffic)
    assert cut.reads[0].bytes == pytest.approx(rows.bytes, rel=0.1)
    assert (cut.reads[1], cut.writes) == (indices, (rows,))


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 400), st.integers(0, 300)), max_size=30))
def test_every_written_byte_is_evicted_cleaned_or_still_dirty(steps):
    l2 = L2Contents(1000)
    paid = 0
    last = []
    for i, (read, written, idle) in enumerate(steps):
        output = operand(f"y{i}", 2 * written)
        paid += l2.run([*last, operand(f"w{i}", 2 * read)], [output]).flushed
        paid += idle - l2.clean(idle)
        last = [output]
        assert l2.dirty_bytes <= 1000 + 1e-6
    assert paid + l2.dirty_bytes == pytest.approx(sum(2 * written for _, written, _ in steps))


@pytest.mark.parametrize("declared", ["float16:512x1024", "float16:-1x1024"])
def test_a_graph_carries_l2_between_its_nodes(declared):
    graph = sim.Graph()
    first = graph.add("Abs", graph.input("x", declared), name="first")
    graph.output(y=graph.add("Abs", first, name="second"))
    result = graph.compile(target=TARGET).run({"x": np.ones((512, 1024), np.float16)})
    assert result.ok
    assert [node.plan.traffic["memory"] for node in result.nodes.values()] == [MB, 0]
    assert result.time_us == sum(node.plan.time_us for node in result.nodes.values())
