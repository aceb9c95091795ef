"""Reduction kernels against their goldens, over shapes, dtypes, schedules and legal tilings."""

import functools
import math
import random

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import Operator, graph
from npuplan.expr import substitute

sim = pytest.importorskip("npuplan_sim")
REGISTRY = npuplan.default_registry()
SOCS = {
    "2201": "Ascend910B4", "3510": "Ascend950PR_9579", "2002": "Ascend310P3", "3002": "Ascend310B1",
    "3003": "KirinX90", "3113": "Kirin9030", "1001": "Ascend910A",
}  # fmt: skip
MAIN = ("2201", "3510")
UNPADDED = ("2002", "1001")


def need(*plugins):
    for name in plugins:
        if not REGISTRY.has(name):
            pytest.skip(f"needs {name}")


def where(arch):
    need(f"arch.{arch}")
    return {"soc": SOCS[arch]}


def tensor(dtype, *shape):
    return npuplan.Tensor(dtype, shape)


def check(plan, arrays=None):
    result = sim.run(plan, arrays)
    assert result.ok, f"{plan.inputs} {dict(plan.attrs)} {plan.schedule} {dict(plan.tiling)}\n{result}"
    return result


def every_schedule(op, inputs, seed, **options):
    """The best plan, and one of each schedule that has a legal tiling, with its choices drawn at random."""
    rng, best = random.Random(seed), npuplan.plan(op, inputs, **options)
    yield best
    for kernel in best.job.kernels:
        for _ in range(4):
            tiling = {"schedule": kernel.name}
            for knob in kernel.knobs:
                high = min(
                    substitute(knob.high, best.job.problem.sizes), 5 if knob.name in ("cores", "groups") else 2**16
                )
                tiling[knob.name] = rng.randrange(
                    max(knob.low, high // 6 // knob.multiple * knob.multiple), high + 1, knob.multiple
                )
            try:
                yield npuplan.plan(op, inputs, tiling=tiling, **options)
                break
            except npuplan.TilingError:
                continue


def operands(op, dtype, rows, columns):
    x, vector = tensor(dtype, rows, columns), tensor(dtype, columns)
    more = {
        "RmsNorm": [vector],
        "AddRmsNorm": [x, vector],
        "LayerNorm": [vector, vector],
        "DynamicQuant": [vector] * (rows % 2),
    }
    return [x, *more.get(op, [])]


@pytest.mark.parametrize("arch", SOCS)
@pytest.mark.parametrize("op", ["Softmax", "RmsNorm", "AddRmsNorm", "LayerNorm", "DynamicQuant"])
def test_row_operators(op, arch):
    need(f"op.{op}")
    if arch == "1001" and op in ("Softmax", "DynamicQuant"):
        with pytest.raises(npuplan.UnsupportedError, match="1001 has no"):
            npuplan.plan(op, operands(op, "float16", 8, 64), **where(arch))
        return

    @settings(max_examples=4 if arch in MAIN else 1)
    @given(st.integers(0, 2**16))
    def holds(seed):
        rng = random.Random(f"{op}{arch}{seed}")
        dtype = rng.choice(["float16", "float32", "bfloat16"][: 3 if arch in (*MAIN, "3002") else 2])
        columns = rng.choice([rng.randint(2, 20), rng.randint(60, 200), rng.randint(1900, 2300)])
        columns = math.ceil(columns / 32) * 32 if arch in UNPADDED else columns
        for plan in every_schedule(op, operands(op, dtype, rng.randint(1, 19), columns), seed, **where(arch)):
            check(plan)

    holds()


@pytest.mark.parametrize("arch", [arch for arch in SOCS if arch != "1001"])
@settings(max_examples=6)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 5, 17]), min_size=1, max_size=5),
    last=st.integers(1, 70),
    seed=st.integers(0, 999),
)
@example(shape=[2, 2, 2, 2, 2, 2, 2], last=3, seed=-1)
def test_any_axes(arch, shape, last, seed):
    need("op.ReduceSum", "op.ReduceMax", "op.ReduceMean", "op.Softmax")
    rng = random.Random(seed)
    while math.prod(shape) > 200:
        shape = shape[1:]
    shape = [*shape, math.ceil(last / 16) * 16 if arch in UNPADDED else last]
    op = rng.choice(["ReduceSum", "ReduceMax", "ReduceMean", "Softmax"]) if seed >= 0 else "ReduceSum"
    axes = [axis for axis in range(len(shape)) if (rng.random() < 0.5 if seed >= 0 else axis % 2 == 0)]
    attrs = {"axis": rng.randrange(len(shape))} if op == "Softmax" else {"axes": axes, "keep_dims": seed % 2 == 0}
    try:
        plans = list(
            every_schedule(op, [tensor(rng.choice(["float16", "float32"]), *shape)], seed, attrs=attrs, **where(arch))
        )
    except npuplan.UnsupportedError as error:
        assert arch in UNPADDED
        assert "DataCopyPad" in str(error)
        return
    for plan in plans:
        check(plan)


@pytest.mark.parametrize(
    ("arch", "dtype"), [("2201", "int32"), ("3510", "int32"), ("3510", "int64"), ("3002", "int32")]
)
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax"])
def test_integers_are_exact(op, arch, dtype):
    need(f"op.{op}")
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    problems = [((9, 3), [1]), ((11, 45), [1]), ((3, 2100), [1]), ((777,), []), ((37, 21), [0]), ((4, 0), [1])]
    for shape, axes in [*problems, ((3, 5, 13), [0, 2])]:
        x = rng.integers(limits.min, 0, shape, dtype)  # sums wrap, and no maximum is as high as zeroed padding
        along = tuple(axes) or None
        expected = x.sum(along, dtype) if op == "ReduceSum" else x.max(along, initial=limits.min)
        for plan in every_schedule(op, [x], 0, attrs={"axes": axes}, **where(arch)):
            np.testing.assert_array_equal(check(plan, [x]).outputs[0], expected)


def formula(build, golden, count):
    inputs = [{"name": f"x{i}"} for i in range(count)]
    return Operator({"name": "Formula", "paradigms": ["Reduction"], "inputs": inputs, "outputs": []}, build, golden)


def total(x, axes=-1, keepdims=True):
    return graph.reduce("sum", x, axes, keepdims)


def deviation(x, axes):
    centred = x - graph.reduce("mean", x, axes)
    return centred * graph.rsqrt(graph.reduce("mean", centred * centred, axes) + 1e-5)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def top(x, axes=-1):
    return x.max(axes, keepdims=True)


FORMULAS = {
    "product over two axes": (
        lambda x, y: total(x * y, (0, 2), False),
        lambda x, y: (x * y).sum((0, 2)),
        "float16:5x37x70 float32:5x37x70",
    ),
    "broadcast product": (
        lambda x, y: total(x * y, (0, 2), False),
        lambda x, y: (x * y).sum((0, 2)),
        "float32:5x9x70 float16:9x1",
    ),
    "outer product": (lambda x, y: total(x * y, -1, False), lambda x, y: (x * y).sum(-1), "float32:21x1 float32:75"),
    "row and column inputs": (
        lambda x, s, g: deviation(x * s, -1) * g + s,
        lambda x, s, g: standardised(x * s, -1) * g + s,
        "float16:19x13 float16:19x1 float32:13",
    ),
    "channels first": (
        lambda x, g: deviation(x, 1) * g,
        lambda x, g: standardised(x, 1) * g,
        "float16:3x11x45 float16:11x1",
    ),
    "group norm": (
        lambda x, g: deviation(x, (2, 3)) * g,
        lambda x, g: standardised(x, (2, 3)) * g,
        "float32:2x3x4x50 float32:3x4x1",
    ),
    "batch norm": (
        lambda x, g: deviation(x, (0, 2)) * g,
        lambda x, g: standardised(x, (0, 2)) * g,
        "float32:4x9x50 float32:9x1",
    ),
    "range": (
        lambda x: (graph.reduce("max", x) - graph.reduce("min", x), x - graph.reduce("min", x), total(x, -1, False)),
        lambda x: (top(x) + top(-x), x + top(-x), x.sum(-1)),
        "float32:23x131",
    ),
    "bias after dropping the axis": (
        lambda x, b: total(x, 1, False) + b,
        lambda x, b: x.sum(1) + b,
        "float32:4x30x21 float32:4x1",
    ),
    "scaled by another's norm": (
        lambda x, y: y / total(x * x),
        lambda x, y: y / (x * x).sum(-1, keepdims=True),
        "float32:9x77 float32:9x77",
    ),
    "scalar and unused inputs": (
        lambda x, s, _: total(x * s, 0) + s,
        lambda x, s, _: (x * s).sum(0)[None] + s,
        "float32:33x21 float32 float16:21",
    ),
    "weights alone": (lambda x, g: x / total(g * g), lambda x, g: x / (g * g).sum(), "float32:7x90 float32:90"),
    "masked": (
        lambda x, m: graph.reduce("max", graph.where(m, x, -9.0)),
        lambda x, m: top(np.where(m, x, -9.0)),
        "float32:11x70 bool:70",
    ),
    "ties": (lambda x: x >= graph.reduce("max", x), lambda x: x >= top(x), "float32:11x70"),
    "rms of tanh": (
        lambda x: graph.tanh(x) * total(graph.sigmoid(x)),
        lambda x: np.tanh(x) * (1 / (1 + np.exp(-x))).sum(-1, keepdims=True),
        "float32:6x150",
    ),
    "unused reduction": (lambda x: (total(x, 0), total(x))[1], lambda x: x.sum(-1, keepdims=True), "float32:5x9"),
    "axis of one": (lambda x, y: total(x) * y, lambda x, y: x * y, "float32:5x1x1 float32:5x9x1"),
}


@pytest.mark.parametrize("arch", MAIN)
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name, arch):
    build, golden, inputs = FORMULAS[name]
    for plan in every_schedule(formula(build, golden, len(inputs.split())), inputs.split(), 0, **where(arch)):
        check(plan)


@pytest.mark.parametrize("arch", MAIN)
@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "schedule"),
    [
        ("Softmax", "float16:1000003x2", {}, "packed"),
        ("ReduceSum", "float32:16777216", {}, "split_row"),
        ("Softmax", "float16:1048583", {}, "split_row"),
        ("RmsNorm", "float16:97x30011 float16:30011", {}, "streamed_row"),
        ("ReduceMax", "float16:100003x7", {"axes": [0]}, "split_columns"),
        ("ReduceSum", "float32:5x0", {"axes": [1]}, "pointwise"),
        ("ReduceMax", "float16:0x3x5", {"axes": [0]}, "pointwise"),
        ("ReduceMean", "float32:0", {}, "pointwise"),
        ("ReduceSum", "float16", {}, "pointwise"),
        ("Softmax", "float16:7x1", {}, "pointwise"),
        ("ReduceMean", "float32:0x5", {"axes": [1]}, "empty"),
        ("Softmax", "float32:5x0", {}, "empty"),
    ],
)
def test_awkward_shapes(op, inputs, attrs, schedule, arch):
    need(f"op.{op}")
    plan = npuplan.plan(op, inputs.split(), attrs=attrs, **where(arch))
    assert plan.schedule.removesuffix("s") == schedule.removesuffix("s")  # registers take long rows as tiles of rows
    check(plan)


def test_the_cache_tree_keeps_small_terms():
    need("op.ReduceSum")
    x = np.full(8 * 4100, 2.0**-4, np.float32)
    x[0] = 2**24  # one float32 accumulator would drop every later chunk, whose sum is 0.5
    plan = npuplan.plan("ReduceSum", [x], tiling={"schedule": "streamed_row", "columns": 8}, **where("2201"))
    assert abs(float(check(plan, [x]).outputs[0]) - x.sum(dtype=np.float64)) < 10


@pytest.mark.parametrize("arch", MAIN)
def test_extreme_values(arch):
    need("op.Softmax", "op.DynamicQuant", "op.RmsNorm")
    x = np.zeros((4, 70), np.float16)
    x[1], x[2, ::2], x[3, 5] = 60000, -np.inf, -60000
    check(npuplan.plan("Softmax", [x], **where(arch)), [x])
    x[2] = 1e-7
    check(npuplan.plan("DynamicQuant", [x], **where(arch)), [x])
    check(npuplan.plan("RmsNorm", [x, x[1] / 60000], **where(arch)), [x, x[1] / 60000])


@pytest.mark.parametrize(
    ("build", "inputs", "cause"),
    [
        (lambda x: x - total(x, 0) - total(x, 1), "float32:4x5", "different axes"),
        (lambda x: x - total(x, -1, False), "float32:5x5", "keepdims"),
        (lambda x, y: total(x) * y, "float32:4x5 float32:4x6", "differ in length"),
        (lambda x, g: (total(x * g), g * 2), "float32:4x5 float32:5", "neither"),
        (total, "int16:4x5", "cast it to int32"),
        (lambda x: graph.reduce("mean", x), "int32:4x5", "cast it to float32"),
        (lambda x: (total(x), total(x.astype("float32"))), "int32:4x5", "different dtypes"),
        (total, "int64:4x5", "2201 has no Add on int64"),
    ],
)
def test_refusals_name_the_cause(build, inputs, cause):
    with pytest.raises(npuplan.UnsupportedError, match=cause):
        npuplan.plan(formula(build, None, len(inputs.split())), inputs.split(), **where("2201"))


def test_ragged_rows_need_padded_copies():
    need("op.RmsNorm")
    with pytest.raises(npuplan.UnsupportedError, match="no DataCopyPad"):
        npuplan.plan("RmsNorm", ["float16:64x4097", "float16:4097"], **where("2002"))


def test_a_refusal_names_the_cause_that_every_schedule_shares():
    need("op.ReduceSum")
    with pytest.raises(npuplan.UnsupportedError, match="no DataCopyPad"):
        npuplan.plan("ReduceSum", ["float32:64x20001"], attrs={"axes": [1]}, **where("2002"))


def many_inputs(reduce, *tensors):
    """Tiles, weights and per-row values in; two passes that read different tiles; both kinds of output."""
    weighted = tensors[0]
    for each in tensors[1:-1]:
        weighted = weighted + each
    largest = reduce(weighted)
    return tensors[-1] - largest, largest


@pytest.mark.parametrize(("arch", "tiles"), [("2201", 7), ("3510", 27), ("3003", 3)])
def test_inputs_share_a_queue_where_the_chip_has_too_few(arch, tiles):
    inputs = ["float32:16x1", "float32:96", "float16:96", *["float32:16x96"] * tiles]
    build = functools.partial(many_inputs, lambda x: graph.reduce("max", x))
    operator = formula(build, functools.partial(many_inputs, top), len(inputs))
    plans = list(every_schedule(operator, inputs, 0, **where(arch)))
    assert {"rows", "streamed_rows"} <= {plan.schedule for plan in plans}
    for plan in plans:
        assert any(buffer.name.startswith("inputs_queue") for buffer in plan.kernel.buffers)
        check(plan)


def test_outputs_share_a_queue_where_the_chip_has_too_few():
    def outputs(largest, x):
        return (*(x * factor - largest for factor in range(2, 7)), *(largest * factor for factor in range(2, 6)))

    operator = formula(lambda x: outputs(graph.reduce("max", x), x), lambda x: outputs(top(x), x), 1)
    for plan in every_schedule(operator, ["float32:19x77"], 0, **where("2201")):
        assert any(buffer.name.startswith("outputs_queue") for buffer in plan.kernel.buffers)
        check(plan)


@pytest.mark.parametrize(("offset", "found"), [(8, {"race"}), (128, set())])
def test_a_tile_function_may_not_store_where_it_loads(offset, found):
    soc = where("3510")["soc"]
    k = npuplan.Builder("kernel", soc)
    ub = k.buf("ub", "float32", 256)
    k.Duplicate(ub, 1.0, 256)
    register = k.declare("reg", "register", "REG", "float32", 128)
    rows, columns, pitch = 2, 64, 64
    with k.region("TileFunction", rows, columns, pitch):
        k.Muls(register, ub, 2.0, rows * pitch)
        k.StoreReduced(ub[offset], register, "sum", True, rows, columns, pitch)
    assert {finding.check for finding in sim.run(k.finish(), soc=soc).findings} == found


@pytest.mark.parametrize(("op", "more"), [("LogSoftmax", []), ("CrossEntropyLoss", [np.array([0, 3])])])
def test_a_row_that_is_all_masked_with_the_least_float_is_uniform(op, more):
    need(f"op.{op}")
    x = np.zeros((2, 8), np.float32)
    x[1] = np.finfo(np.float32).min
    result = check(npuplan.plan(op, [x, *more], **where("2201")), [x, *more])
    np.testing.assert_allclose(result.outputs[-1], -math.log(8), rtol=1e-6)


@pytest.mark.parametrize(("op", "weights"), [("Softmax", 0), ("LayerNorm", 2)])
def test_the_padding_of_whole_rows_does_not_raise_the_overflow_flag(op, weights):
    need(f"op.{op}")
    rng = np.random.default_rng(0)
    x = rng.uniform(99, 101, (40, 197)).astype(np.float16)
    inputs = [x, *[np.ones(197, np.float16)] * weights]
    plan = npuplan.plan(op, inputs, tiling={"schedule": "rows", "cores": 1, "rows": 20}, **where("2201"))
    assert not check(plan, inputs).overflowed
