import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import dtypes

REGISTRY = npuplan.default_registry()
needs_sim = pytest.mark.skipif(not REGISTRY.has("tool.sim"), reason="needs the simulator")
pytestmark = pytest.mark.skipif(
    not all(map(REGISTRY.has, ("arch.2201", "arch.3510", "arch.2002", "op.Gelu"))), reason="needs the full set"
)
MAIN = ["Ascend910B2", "Ascend950PR_9589"]
NUMBERS = ["float16", "bfloat16", "float32", "int8", "uint8", "int16", "int32", "int64"]


def spec(dtype, shape):
    return str(npuplan.Tensor(dtype, tuple(shape)))


@st.composite
def broadcast_shapes(draw, most=40_000):
    shape = []
    for _ in range(draw(st.integers(0, 8))):
        room = most // max(int(np.prod(shape)), 1)
        shape.insert(0, min(draw(st.sampled_from([1, 2, 3, 7, 16, 33, 129, 1003, 9001])), max(room, 1)))
    kept = [draw(st.sampled_from([(1, 1), (1, 0), (0, 1)])) for _ in shape]
    first, second = ([n if keep[side] else 1 for n, keep in zip(shape, kept, strict=True)] for side in (0, 1))
    return first, second[draw(st.integers(0, len(shape))) :]


@needs_sim
@settings(max_examples=120)
@given(broadcast_shapes(), st.sampled_from(NUMBERS), st.sampled_from(NUMBERS), st.sampled_from(MAIN), st.data())
def test_every_schedule_broadcasts_rightly(shapes, first, second, soc, data):
    inputs = [spec(first, shapes[0]), spec(second, shapes[1])]
    plans = npuplan.top(data.draw(st.sampled_from(["Sub", "Maximum"])), inputs, 400, soc=soc)
    schedule = data.draw(st.sampled_from(sorted({plan.schedule for plan in plans})))
    result = npuplan.sim.run(data.draw(st.sampled_from([plan for plan in plans if plan.schedule == schedule])))
    assert result.ok, result


@needs_sim
@pytest.mark.parametrize(
    "shapes", [("33x1003", "1003"), ("33x1003", "33x1"), ("1001x3", "3"), ("4x5x37", "5x1"), ("99", "")]
)
def test_a_chip_without_padded_copies(shapes):
    result = npuplan.sim.run("Mul", [f"float32:{shape}" for shape in shapes], soc="Ascend310P3")
    assert result.ok, result


@needs_sim
@pytest.mark.parametrize("soc", MAIN)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    "formula",
    ["x + y", "x - y", "x * y", "maximum(x, y)", "abs(-x) + relu(y)", "where(x <= y, x, 3)", "(x == y, x > y)"],
)
def test_integers_are_exact_over_their_whole_range(soc, dtype, formula):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = np.array(
        [limits.min, limits.max, 0, 1, limits.max // 2 + 1, min(2**32 - 1, limits.max), min(2**31, limits.max)], dtype
    )
    x, y = (
        np.concatenate([grid.ravel(), rng.integers(limits.min, limits.max, 500, dtype)])
        for grid in np.meshgrid(edges, edges)
    )
    inputs = {"x": x, "y": y}
    result = npuplan.sim.run(None, inputs, expr=formula, soc=soc)
    assert result.ok, result
    known = {"maximum": np.maximum, "where": np.where, "abs": np.abs, "relu": lambda v: np.maximum(v, 0)}
    wanted = eval(formula, known, inputs)
    assert np.array_equal(result.outputs, wanted if isinstance(wanted, tuple) else [wanted])


@needs_sim
@pytest.mark.parametrize("soc", MAIN)
@pytest.mark.parametrize("source", [*NUMBERS, "bool"])
def test_every_cast(soc, source):
    x = np.concatenate([np.linspace(-300, 300, 777), [2.9999, -0.5, 0, 40000]]).astype("f4")
    x = (x if dtypes.is_float(source) else x.astype("i8")).astype(dtypes.numpy_dtype(source))
    for dtype in [*NUMBERS, "bool"]:
        result = npuplan.sim.run("Cast", [x], attrs={"dst_type": dtype}, soc=soc)
        assert result.ok, (dtype, result)


@needs_sim
@pytest.mark.parametrize("soc", MAIN)
@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Gelu", "Mish", "Sin", "Cos"])
def test_functions_hold_far_from_zero_and_near_it(soc, op):
    sizes = np.geomspace(1e-6, 1e5, 2000, dtype="f4")
    result = npuplan.sim.run(op, [np.concatenate([sizes, -sizes])], soc=soc)
    assert result.ok, result


@needs_sim
@pytest.mark.parametrize("inputs", [["float16:0", "float16"], ["float16:3x0x5", "float16:5"]])
def test_empty_tensors(inputs):
    result = npuplan.sim.run("Add", inputs, soc=MAIN[0])
    assert result.ok, result
    assert (result.outputs[0].size, result.plan.block_dim) == (0, 1)


def sizes(low, high):
    return st.floats(low, high).map(lambda power: int(2**power))


def check_against_brute_force(plan, brute_force):
    cycles, tiling = brute_force(plan)
    assert cycles * (1 - 1e-9) <= plan.cycles <= cycles * 1.005, tiling
    assert plan.buffers["UB"]["used"] <= plan.buffers["UB"]["capacity"]


SETTINGS = st.fixed_dictionaries(
    {"soc": st.sampled_from([*MAIN, "Ascend910B4"]), "cache": st.sampled_from(["cold", "warm"])}
)


@settings(max_examples=15)
@given(st.sampled_from(["Abs", "Gelu", "Sigmoid"]), st.sampled_from(NUMBERS[:3]), sizes(3, 25), SETTINGS)
def test_flat_search_matches_brute_force(brute_force, op, dtype, total, options):
    check_against_brute_force(npuplan.plan(op, [f"{dtype}:{total}"], **options), brute_force)


@settings(max_examples=15)
@given(sizes(1, 4), sizes(1, 8), sizes(1, 11), st.integers(0, 3), st.sampled_from(NUMBERS[:3]), SETTINGS)
def test_broadcast_search_matches_brute_force(brute_force, a, b, c, pattern, dtype, options):
    shapes = [((b, c), (c,)), ((b, c), (b, 1)), ((a, b, c), (b, 1)), ((a, 1, c), (b, 1))][pattern]
    check_against_brute_force(npuplan.plan("Add", [spec(dtype, shape) for shape in shapes], **options), brute_force)


@given(broadcast_shapes(most=2**46), st.sampled_from(NUMBERS), SETTINGS)
def test_the_best_plan_is_never_slower_than_stock(shapes, dtype, options):
    best, stock = (
        npuplan.plan("Mul", [spec(dtype, s) for s in shapes], stock=flag, **options) for flag in (False, True)
    )
    assert best.cycles <= (stock.cycles - stock.overhead_cycles) * (1 + 1e-9) + 1
    assert stock.overhead_cycles >= 0


def test_the_stock_tiling_is_the_published_example():
    plan = npuplan.plan("Add", ["float16:1000000"] * 2, soc="Ascend910B2", stock=True)
    assert (plan.block_dim, plan.tiling["tile"], plan.tiling["buffers"]) == (48, 16384, 2)
