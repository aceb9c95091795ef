"""A pass must be able to fail: spoiled results of every operator, outputs of any scale, and runs that show nothing."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import npuplan
from npuplan import Builder, Operator, Tensor, dtypes, sim
from npuplan.cli import main
from npuplan.registry import Registry
from npuplan.tensor import as_tensor

pytestmark = pytest.mark.usefixtures("needs_chips")
SOC = "Ascend910B2"
FLOATS = ["float16", "bfloat16", "float32"]
OPERATORS = {operator.name: operator for operator in npuplan.default_registry().operators()}
WITH_VALUES = [name for name, op in OPERATORS.items() if name != "ZerosLike" and "ControlFlow" not in op.labels]


def zeros(y):
    y[...] = 0


def doubled(y):
    y *= y.dtype.type(2)


def one_element(y):
    """Zero in place of an element of middling size."""
    flat = y.reshape(-1)
    sizes = np.abs(flat.astype(float))
    places = np.flatnonzero(sizes)
    flat[places[np.argsort(sizes[places])[places.size // 2]]] = 0


def tail(y):
    y.reshape(-1)[-16:] = 0


def last_row(y):
    doubled(y.reshape(-1, y.shape[-1])[-1] if y.ndim else y)


def last_flipped(mask):
    flat = mask.reshape(-1)
    flat[-1] = not flat[-1]


MUTATIONS = [zeros, doubled, one_element, tail, last_row]
MASK_MUTATIONS = [zeros, one_element, last_flipped]  # doubling leaves a mask as it is


@pytest.fixture
def spoil(monkeypatch):
    """Makes every launch apply a mutation to one output, as a wrong kernel would."""
    launch = sim.Device.launch

    def install(mutation, index=0):
        def spoiled(*arguments, **options):
            result = launch(*arguments, **options)
            outputs = [np.array(each) for each in result.outputs]
            with np.errstate(all="ignore"):
                mutation(outputs[index])
            return replace(result, outputs=tuple(outputs))

        monkeypatch.setattr(sim.Device, "launch", spoiled)

    return install


# With every extent 1, these are refused: they halve an axis, choose several values, or have sizes in attributes.
REFUSE_ONES = {
    "ApplyRotaryPosEmb",
    "DequantSwigluQuant",
    "FlashAttentionGrad",
    "GroupedMatmul",
    "GroupedMatmulSwigluQuant",
    "InterleaveRope",
    "KvRmsNormRopeCache",
    "MoeGatingTopK",
    "MoeGatingTopKSoftmax",
    "RotaryPositionEmbedding",
    "RotaryPositionEmbeddingGrad",
    "Slice",
    "SwiGlu",
    "SwiGluGrad",
    "TopK",
}
# With every extent 1, these have an output that is zero, which no mutation changes.
ZERO_FOR_ONES = {"ArgMax", "ArgMaxWithValue", "CrossEntropyLoss", "LogSoftmax", "MoeTokenPermute", "Sort"}
COMPARISONS = {"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"}


def plans_of(name):
    """The operator's first example in each dtype, and with every extent 1."""
    spec = OPERATORS[name].spec
    example = spec["examples"][-1 if name == "Muls" else 0]  # its last value suits integers too
    soc = "Ascend950PR_9589" if name == "DynamicMxQuant" else SOC
    tensors = [as_tensor(each) for each in example["inputs"]]
    alike = [each for each, tensor in zip(spec["inputs"], tensors, strict=False) if tensor.dtype == tensors[0].dtype]
    tried = {*FLOATS} if name == "Pow" else {*FLOATS, "int8", "int32"}  # Pow takes at most one integer tensor
    for dtype in tried.intersection(*(each["dtypes"] for each in alike)):
        typed = [Tensor(dtype, each.shape) if each.dtype == tensors[0].dtype else each for each in tensors]
        yield npuplan.plan(name, typed, attrs=example.get("attrs", {}), soc=soc)
    if name not in REFUSE_ONES | ZERO_FOR_ONES | COMPARISONS:
        ones = [Tensor(each.dtype, (1,) * len(each.shape)) for each in tensors]
        yield npuplan.plan(name, ones, attrs=example.get("attrs", {}), soc=soc)


@pytest.mark.parametrize("name", WITH_VALUES)
def test_every_spoiled_result_fails(name, spoil, monkeypatch):
    launch, launched = sim.Device.launch, {}

    def once(device, plan, arrays, **options):
        key = (id(plan), *(each.tobytes() for each in arrays))
        if key not in launched:
            launched[key] = launch(device, plan, arrays, **options)
        return launched[key]

    for plan in list(plans_of(name)):
        monkeypatch.setattr(sim.Device, "launch", once)
        assert sim.run(plan).verdict == "passed", plan
        for index in range(len(plan.outputs)):
            for mutation in MASK_MUTATIONS if name in COMPARISONS else MUTATIONS:
                spoil(mutation, index)
                assert sim.run(plan).verdict == "failed", (plan.inputs, index, mutation.__name__)


@pytest.mark.parametrize("name", ["ZerosLike", "NPUAllocFloatStatus", "NPUGetFloatStatusV2"])
def test_operators_that_give_zeros_fail_on_anything_else(name, spoil):
    inputs = OPERATORS[name].spec["examples"][0]["inputs"]
    assert sim.run(name, inputs, soc=SOC).verdict == "passed"
    spoil(lambda y: y.reshape(-1).put(-1, 1))
    assert sim.run(name, inputs, soc=SOC).verdict == "failed"


def test_a_raised_overflow_flag_must_be_reported(spoil):
    device = sim.Device(SOC)
    sim.run("Add", [np.full(8, 60000, np.float16)] * 2, device=device)
    assert sim.run("NPUGetFloatStatusV2", device=device).verdict == "passed"
    spoil(zeros)
    assert sim.run("NPUGetFloatStatusV2", device=device).verdict == "failed"


def test_the_status_in_addr_is_compared(monkeypatch):
    device = sim.Device("Ascend310P3")
    sim.run("Add", [np.full(16, 60000, np.float16)] * 2, device=device)
    addr, launch = np.zeros(8, np.float32), sim.Device.launch
    assert sim.run("NPUGetFloatStatus", [addr], device=device).verdict == "passed"
    monkeypatch.setattr(sim.Device, "launch", lambda *a, **k: replace(launch(*a, **k), inputs=(addr,)))
    assert "addr: MISMATCH" in str(sim.run("NPUGetFloatStatus", [addr], device=device))


@pytest.mark.parametrize("mutation", [zeros, doubled, one_element])
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Softmax", ["float16:8192"], {}),
        ("Softmax", ["bfloat16:2x100000"], {}),
        ("Muls", ["float32:70001"], {"value": 1e-12}),  # judged piece by piece
        ("Muls", ["float16:100"], {"value": 1e-6}),  # subnormal
        ("ReduceMean", ["float16:1000000"], {"axes": [0]}),
        ("Sigmoid", [np.full(100, -30, np.float32)], {}),
        ("Gelu", [np.full(100, 1e-8, np.float32)], {}),
        ("Sub", [np.full(9, 1 + 2**-23, np.float32), np.ones(9, np.float32)], {}),
    ],
)
def test_small_outputs_are_judged_by_their_own_scale(op, inputs, attrs, mutation, spoil):
    assert sim.run(op, inputs, attrs=attrs, soc=SOC).verdict == "passed"
    spoil(mutation)
    assert not sim.run(op, inputs, attrs=attrs, soc=SOC).ok


@pytest.mark.parametrize("mutation", [zeros, doubled])
@pytest.mark.parametrize("seed", range(6))
def test_one_random_element_is_never_a_zero_by_chance(seed, mutation, spoil):
    spoil(mutation)
    assert not sim.run("Relu", ["int8:1"], soc=SOC, seed=seed).ok
    assert not sim.run("Gelu", ["float16:1"], soc=SOC, seed=seed).ok


def rows_of_many_scales(shape, dtype):
    """Each row is smaller than the one before, down to a millionth in the last."""
    scales = np.geomspace(100, 1e-4, shape[0])[:, None]
    return (np.random.default_rng(0).uniform(1, 5, shape) * scales).astype(dtypes.numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(500, 100), (500, 8)])
@pytest.mark.parametrize("op", ["Abs", "ReduceSum", "Gelu"])
def test_a_small_row_does_not_hide_among_large_ones(op, shape, dtype, spoil):
    x, attrs = rows_of_many_scales(shape, dtype), {"axes": [1], "keep_dims": True} if op == "ReduceSum" else {}
    assert sim.run(op, [x], attrs=attrs, soc=SOC).verdict == "passed"
    spoil(last_row)
    assert not sim.run(op, [x], attrs=attrs, soc=SOC).ok


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("arrange", [np.asarray, np.transpose, np.ravel], ids=["row", "column", "flat"])
def test_compare_sees_a_small_wrong_line(arrange, dtype):
    right = rows_of_many_scales((500, 100), dtype)
    wrong = right.copy()
    wrong[-1] = 0
    assert sim.compare(arrange(right), arrange(right).astype(float)).ok
    assert not sim.compare(arrange(wrong), arrange(right).astype(float)).ok


@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("size", [1, 5, 1000])
def test_compare_at_every_magnitude(size, dtype):
    import ml_dtypes

    kind = dtypes.numpy_dtype(dtype)
    info = ml_dtypes.finfo(kind)
    for magnitude in np.geomspace(float(info.smallest_subnormal), float(info.max) / 4, 40):
        golden = np.random.default_rng(0).uniform(1, 1.5, size) * magnitude
        assert sim.compare(golden.astype(kind), golden).ok, magnitude
        assert not sim.compare(np.zeros(size, kind), golden).ok, magnitude
        assert not sim.compare(golden.astype(kind) * kind.type(2), golden).ok, magnitude


def test_the_vendors_one_percent_does_not_cover_a_whole_row():
    golden = np.ones((1000, 64))
    actual = golden.astype(np.float32)
    actual[:, 0][:64] = 1.005
    assert sim.compare(actual, golden).ok
    actual = golden.astype(np.float32)
    actual[500] = 1.005
    assert not sim.compare(actual, golden).ok


def test_quantised_outputs_of_zeros_and_ones():
    sparse = np.zeros(1000)
    sparse[::200] = 1
    for golden in (sparse, np.ones(1)):
        assert not sim.compare(np.zeros(golden.size, np.int8), golden, standard="quantised").ok
        assert not sim.compare((2 * golden).astype(np.int8), golden, standard="quantised").ok


@pytest.mark.parametrize("soc", [SOC, "Ascend950PR_9589", "Ascend310P3"])
def test_cancellation_is_no_mismatch(soc):
    tail = np.random.default_rng(0).normal(-8, 1, (33, 256)).astype(np.float32)
    assert sim.run("Gelu", [tail], soc=soc).ok and sim.run(None, {"x": tail}, expr="gelu(x)", soc=soc).ok
    x = np.random.default_rng(0).uniform(-5, 5, (40, 512)).astype(np.float32)
    centred = x - x.mean(1, keepdims=True)
    assert sim.run("ReduceMean", [centred], attrs={"axes": [1]}, soc=soc).ok
    assert sim.run("LayerNorm", [centred, "float32:512"], soc=soc).ok
    assert sim.run(None, {"x": np.full((4, 96), 0.1, np.float32)}, expr="x - mean(x)", soc=soc).ok


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "what",
    ["Gelu", "Mish", "Sigmoid", "Tanh", "gelu(x)", "1 - tanh(x)", "1 - sigmoid(x)", "exp(x) - 1", "x * (1 + erf(x))"],
)
def test_sorted_inputs_whose_tail_rounds_away_pass(what, dtype):
    x = np.linspace(-30, 9, 6400).reshape(100, 64).astype(dtypes.numpy_dtype(dtype))
    result = sim.run(what, [x], soc=SOC) if what in OPERATORS else sim.run(None, {"x": x}, expr=what, soc=SOC)
    assert result.verdict == "passed", result


@pytest.mark.parametrize("expr", ["exp(x) - 1", "1 - cos(x)", "sqrt(x * x + 1) - 1"])
@pytest.mark.parametrize("size", [1e-2, 1e-4, 1e-20])
def test_a_formula_may_lose_what_its_own_steps_lose(size, expr):
    x = np.random.default_rng(0).normal(0, size, (33, 256)).astype(np.float32)
    result = sim.run(None, {"x": x}, expr=expr, soc=SOC)
    assert result.ok and (size > 1e-20 or result.verdict == "inconclusive"), result


@pytest.mark.parametrize("mutation", [zeros, doubled, one_element, tail])
@pytest.mark.parametrize("expr", ["(x + 1) * 1e-9", "softmax(x)", "gelu(x) * 1e-8", "x - mean(x)", "sum(x) * 1e-9"])
def test_spoiled_formulas_fail(expr, mutation, spoil):
    spoil(mutation)
    assert not sim.run(None, {"x": "float32:40x1000"}, expr=expr, soc=SOC).ok


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_attention_may_round_its_weights(dtype):
    """Each column of `value` sums to nearly 0 under nearly equal weights, so its outputs are mostly rounding."""
    rng, kind = np.random.default_rng(0), dtypes.numpy_dtype(dtype)
    query, key = rng.uniform(-0.1, 0.1, (2, 1, 64, 1, 64)).astype(kind)
    value = rng.uniform(-1, 1, (1, 64, 1, 64))
    value[..., ::2] -= value[..., ::2].mean(1, keepdims=True)
    assert sim.run("FlashAttention", [query, key, value.astype(kind)], soc=SOC).verdict == "passed"


def fill_kernel():
    k = Builder("fill", npuplan.resolve_target(SOC))
    k.input("x", "float32", 8)
    ub = k.buf("ub", "float32", 8)
    k.Duplicate(ub, 0, 8)
    k.PipeBarrier("ALL")
    k.DataCopy(k.output("y", "float32", 8), ub, 8)
    return k.finish()


@pytest.mark.parametrize(
    "run",
    [
        lambda: sim.run(fill_kernel(), soc=SOC),
        lambda: sim.Device(SOC).launch(fill_kernel(), [np.ones(8, np.float32)]),
        lambda: sim.run("Abs", ["float32:0x7"], soc=SOC),
        lambda: sim.run("NPUClearFloatStatusV2", soc=SOC),
    ],
    ids=["no golden", "launch", "empty", "no output"],
)
def test_a_run_that_compared_nothing_says_so(run):
    result = run()
    assert result.ok and result.to_json()["verdict"] == "not compared" and result.to_json()["compared"] is False
    assert "no output was compared" in str(result)
    assert "passed" not in str(result) and "matches" not in str(result)


@pytest.mark.parametrize(("op", "value"), [("Relu", -1), ("Log", -1), ("Exp", 100)], ids=["zero", "nan", "inf"])
def test_inputs_that_cannot_tell_are_inconclusive(op, value):
    result = sim.run(op, [np.full(50, value, np.float16)], soc=SOC)
    assert result.ok and result.verdict == "inconclusive"
    assert "passed" not in str(result) and "matches" not in str(result)


def test_wide_inputs_decide_what_the_first_cannot(spoil):
    assert sim.run(None, {"x": "float16:100"}, expr="relu(x - 10)", soc=SOC).verdict == "passed"
    spoil(zeros)
    assert not sim.run(None, {"x": "float16:100"}, expr="relu(x - 10)", soc=SOC).ok


def test_graph_nodes_are_compared(spoil):
    graph = sim.Graph()
    graph.output(y=graph.add("Softmax", graph.input("x", "float16:8192"), name="soft"))
    compiled, feeds = graph.compile(SOC), {"x": np.linspace(-1, 1, 8192).astype(np.float16)}
    assert compiled.run(feeds).verdict == "passed"
    spoil(zeros)
    result = compiled.run(feeds)
    assert not result.ok and "node soft: y: MISMATCH" in str(result) and result.to_json()["verdict"] == "failed"


def test_a_graph_with_no_golden_does_not_pass():
    graph = sim.Graph()
    graph.output(y=graph.add(npuplan.plan(fill_kernel(), soc=SOC).job.operator, graph.input("x", "float32:8")))
    result = graph.compile(SOC).run({"x": np.ones(8, np.float32)})
    assert result.ok and result.verdict == "not compared" and "passed" not in str(result)


def broken(*_):
    raise KeyError("gone")


@pytest.mark.parametrize("shape", ["8", "40000"])
@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"golden": broken}, "the golden of Abs raised KeyError"),
        ({"sample": broken}, "the sample function of Abs raised KeyError"),
        ({"sample": lambda *_: []}, "one array for each"),
        ({"golden": lambda x: None}, "gives 0 outputs"),
        ({"golden": lambda x: x[:3]}, "gives shape"),
        ({"golden": lambda x: x.astype(str)}, "must give numbers"),
    ],
)
def test_a_broken_plugin_is_a_refusal(part, message, shape, monkeypatch):
    operator: Operator = replace(OPERATORS["Abs"], **part)
    monkeypatch.setattr(Registry, "operator", lambda *_: operator)
    result = CliRunner().invoke(main, ["run", "Abs", f"float32:{shape}", "--soc", SOC])
    assert result.exit_code == 2 and message in result.stderr and "Traceback" not in result.output


def test_the_verdict_is_in_the_json():
    result = CliRunner().invoke(main, ["run", "Exp", "float16:64", "--soc", SOC, "--json"])
    report = json.loads(result.stdout)
    assert report["verdict"] == "passed" and report["compared"] and report["wide_inputs"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("expr", ["tanh(x)", "erf(x)"])
def test_tanh_and_erf_keep_tiny_values(expr, dtype):
    sizes = np.geomspace(1e-30, 20, 3200)
    x = np.concatenate([sizes, -sizes]).reshape(100, 64).astype(dtypes.numpy_dtype(dtype))
    result = sim.run(None, {"x": x}, expr=expr, soc=SOC)
    assert result.verdict == "passed", result
    assert np.allclose(result.outputs[0][:20].astype(float), x[:20].astype(float), rtol=0.14, atol=0)
