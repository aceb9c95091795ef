import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import graph
from npuplan.program import Call, walk

REGISTRY = npuplan.default_registry()
pytestmark = pytest.mark.skipif(
    not all(map(REGISTRY.has, ("arch.2201", "arch.3510", "tool.sim"))), reason="needs the full set"
)
V2, V35 = "Ascend910B2", "Ascend950PR_9589"


def grow(terms):
    # Every form keeps values in a range where float32 is well conditioned, so a mismatch is a fault.
    forms = [
        "({} + {})",
        "({} - {})",
        "(tanh({}) * {})",
        "({} / (abs({}) + 2))",
        "maximum({}, {})",
        "where(x > 0, {}, {})",
    ]
    forms += ["sigmoid({})", "relu({})", "erf({})", "cos({})", "sqrt({} ** 2 + 1)", "log(abs({}) + 1)", "(2.5 - {})"]
    forms += ["(x - mean({} + x))", "(x + max({} + x))", "softmax({} + x)"]
    return st.builds(lambda form, a, b: form.format(a, b), st.sampled_from(forms), terms, terms)


FORMULAS = st.recursive(st.sampled_from(["x", "y", "z"]), grow, max_leaves=8)


@settings(max_examples=80)
@given(
    FORMULAS,
    st.sampled_from(["float16", "bfloat16", "float32"]),
    st.sampled_from([(37, 131), (1009, 2), (3, 20011), (64, 256)]),
    st.sampled_from([V2, V35]),
)
def test_random_formulas_match_their_goldens(formula, dtype, shape, soc):
    inputs = {"x": f"{dtype}:{shape[0]}x{shape[1]}", "y": f"{dtype}:{shape[1]}", "z": f"{dtype}:{shape[0]}x1"}
    result = npuplan.sim.run(None, inputs, expr=f"{formula} + x * y - z", soc=soc)
    assert result.ok, result


def test_a_formula_means_what_numpy_means():
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 5, 64)).astype("f4")
    result = npuplan.sim.run(None, {"y": y, "x": x}, expr="-x ** 2.5 / (1 / 4 + y ** -3) + 2 * pi", soc=V2)
    np.testing.assert_allclose(result.outputs[0], -(x**2.5) / (1 / 4 + y**-3) + 2 * np.pi, rtol=1e-4, atol=1e-5)


def test_a_function_plans_like_its_formula():
    inputs = {"x": "float16:4096x4096", "y": "float16:4096"}
    by_function = npuplan.plan(lambda x, y: x * graph.sigmoid(x) + y, list(inputs.values()), soc=V2)
    assert by_function == npuplan.plan(expr="x * sigmoid(x) + y", inputs=inputs, soc=V2)
    assert by_function.fusion["kernels"] == 3
    assert by_function.fusion["saved_cycles"] > by_function.cycles / 2


def test_buffers_are_reused_and_v35_keeps_values_in_registers():
    chain = "x"
    for _ in range(12):
        chain = f"exp(-abs({chain}))"
    v2, v35 = (npuplan.plan(expr=chain, inputs={"x": "float32:1000000"}, soc=soc) for soc in (V2, V35))
    assert len(v2.buffers["UB"]["buffers"]) == 3
    regions = [each for each in walk(v35.kernel.body) if isinstance(each, Call) and each.body]
    assert sum(len(region.body) for region in regions) == 36
    assert v35.pipes["V"] < v2.pipes["V"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("__import__('os').system('true')", "cannot use the Call"),
        ("x.real", "cannot use the Attribute"),
        ("sigmod(x)", "nearest: sigmoid"),
        ("x ^ 2", "write \\*\\* for a power"),
        ("x +", "cannot read the expression"),
        ("max(x, 0)", "ambiguous"),
        ("exp(x, x)", "exp takes"),
        ("x ** x", "constant multiple of 0.5"),
        ("x + y", "give x=DTYPE:SHAPE y=DTYPE:SHAPE"),
        ("sum(x, axis=4)", "outside rank 2"),
        ("1 + 2", "mentions no tensor"),
        ("-" * 200 + "x", "nests deeper"),
        ("-" * 4000 + "x", "nests deeper"),
        ("x+" * 3000 + "x", "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(formula, cause):
    with pytest.raises(npuplan.InputError, match=cause):
        npuplan.plan(expr=formula, inputs={"x": "float32:4x8"}, soc=V2)


WORDS = [
    "x",
    "x",
    "x",
    "1",
    "0",
    "2.5",
    "1e999",
    "9**99",
    "None",
    "True",
    "'a'",
    "int8",
    "bool",
    "(x, x)",
    "()",
    "inf",
    "-1",
]
SHAPES = [
    "{} + {}",
    "{} / {}",
    "{} ** {}",
    "-{}",
    "({} < {})",
    "sum({}, {})",
    "max({}, axis={})",
    "cast({}, {})",
    "gelu({})",
]
SHAPES += [
    "where({}, {}, 1)",
    "clip({}, {}, x)",
    "softmax({}, {})",
    "round({})",
    "({}) * ({})",
    "mean({}, keepdims={})",
]


@settings(max_examples=400)
@given(
    st.text(max_size=12)
    | st.recursive(
        st.sampled_from(WORDS), lambda s: st.builds(str.format, st.sampled_from(SHAPES), s, s), max_leaves=5
    ),
    st.sampled_from(["float16:4x8", "int64:9", "bool"]),
)
def test_only_our_errors_come_out(formula, tensor):
    with contextlib.suppress(npuplan.Error):
        assert npuplan.plan(expr=formula, inputs={"x": tensor}, soc=V2).cycles > 0
