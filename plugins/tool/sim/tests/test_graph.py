import json

import numpy as np
import pytest

import npuplan
from npuplan import InputError, TargetError
from npuplan_sim import Device, Graph

NEEDS = ("op.Add", "op.Gather", "arch.2201")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDS)), reason=f"needs {NEEDS}")
SOC = "Ascend910B2"


def lookup(table="float32:10x16", ids="int32:-1"):
    graph = Graph()
    x, ids = graph.input("table", table), graph.input("ids", ids)
    doubled = graph.add("Add", x, x, name="double")
    graph.output(doubled=doubled, rows=graph.add("Gather", doubled, ids, name="pick"))
    return graph


@pytest.mark.parametrize(
    ("table", "ids", "doubled", "rows", "static"),
    [
        ("float32:10x16", "int32:3", "float32:10x16", "float32:3x16", ["double", "pick"]),
        ("float32:10x16", "int32:-1", "float32:10x16", "float32:-1x16", ["double"]),
        ("float32:-1x16", "int32:3", "float32:-1x16", "float32:3x16", []),
        ("float32:-2", "int32:3", "float32:-2", "float32:-2", []),
    ],
)
def test_shapes_are_inferred_and_static_nodes_tiled_once(table, ids, doubled, rows, static):
    compiled = lookup(table, ids).compile(SOC)
    assert [*map(str, compiled.outputs.values())] == [doubled, rows]
    assert list(compiled.plans) == static
    x = np.arange(160, dtype=np.float32).reshape(10, 16)
    result = compiled.run({"table": x, "ids": np.int32([7, 0, 7])})
    assert result.ok and (result.outputs["rows"] == 2 * x[[7, 0, 7]]).all()
    assert json.loads(json.dumps(result.to_json()))["time_us"] == sum(n.plan.time_us for n in result.nodes.values())


def test_one_compiled_graph_serves_every_size():
    compiled, x = lookup().compile(SOC), np.ones((10, 16), np.float32)
    for count in (0, 1, 300):
        assert compiled.run({"table": x, "ids": np.zeros(count, np.int32)}).outputs["rows"].shape == (count, 16)


@pytest.mark.parametrize("ids", ["int32:1", "int32:-1"])
@pytest.mark.parametrize("index", [4, -5])
def test_an_index_outside_its_axis_is_refused(ids, index):
    graph = Graph()
    graph.add("Gather", graph.input("x", "float32:3x4x8"), graph.input("ids", ids), attrs={"axis": 1}, name="pick")
    with pytest.raises(InputError, match=r"test_graph.py:\d+: node pick: .* from -4 to 3"):
        graph.compile(SOC).run({"x": np.ones((3, 4, 8), np.float32), "ids": np.int32([index])})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph, x: graph.add("Gather", x, x, axis=1), "as dicts"),
        (lambda graph, x: graph.add("Add", x, x, attrs=5), "as dicts"),
        (lambda graph, x: graph.output(x), "name each output"),
        (lambda graph, x: graph.compile(SOC).run({}, SOC), "sim.Device"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    graph = Graph()
    with pytest.raises(InputError, match=message):
        mistake(graph, graph.input("x", "float32:8"))


def test_a_fault_stops_the_run():
    k = npuplan.Builder("past_the_end", SOC)
    k.DataCopy(k.buf("ub", "float32", 16), k.input("x", "float32", 8), 16)
    k.output("y", "float32", 8)
    graph = Graph()
    faulty = npuplan.plan(k.finish(), soc=SOC).job.operator
    graph.output(y=graph.add(faulty, graph.input("x", "float32:8")))
    result = graph.compile(SOC).run({"x": np.ones(8, np.float32)})
    assert not result.ok and not result.outputs and "FAILED" in str(result)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "table needs an array"),
        ({"tabel": 0}, "nearest: table"),
        ({"table": np.ones((10, 8), np.float32)}, "not float32:10x8"),
        ({"table": np.ones((10, 16, 1), np.float32)}, "not float32:10x16x1"),
        ({"table": np.ones((10, 16))}, "not float64"),
        ([1], "dict of arrays"),
    ],
)
def test_wrong_feeds(feeds, message):
    with pytest.raises(InputError, match=message):
        lookup().compile(SOC).run(feeds)


def test_mistakes_name_the_node_and_its_line():
    with pytest.raises(InputError, match=r"test_graph.py:\d+: node pick: .*cannot be float32"):
        lookup(ids="float32:-2").compile(SOC)
    graph = lookup()
    with pytest.raises(InputError, match="not in this graph"):
        graph.add("Add", lookup().nodes["table"])
    with pytest.raises(InputError, match="already has"):
        graph.input("ids", "int32")
    with pytest.raises(TargetError, match="another chip"):
        graph.compile(SOC).run({}, Device("Ascend910B4"))
    graph.output(second=graph.nodes["pick"][1])
    with pytest.raises(InputError, match="no output 1"):
        graph.compile(SOC)
