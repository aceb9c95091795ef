"""Formulas with slices, concats, gathers and products: how they are split, and their results against numpy's."""

import pickle
import random

import numpy as np
import pytest

import npuplan

SHAPES = {"x": (6, 16), "y": (16, 6), "z": (2, 6, 16), "v": (16,)}
INDICES = np.array([1, 0, -1, 0], np.int32)
IN_NUMPY = {
    "concat": np.concatenate,
    "transpose": np.transpose,
    "split": np.split,
    "tanh": np.tanh,
    "maximum": np.maximum,
    "relu": lambda x: np.maximum(x, 0),
    "sum": lambda x, axis, keepdims=True: np.sum(x, axis, keepdims=keepdims),
    "mean": lambda x, axis, keepdims=True: np.mean(x, axis, keepdims=keepdims),
    "max": lambda x, axis, keepdims=True: np.max(x, axis, keepdims=keepdims),
}
KEYS = [":", ":", "1:", ":-1", "2:5", "-3:", "::2", "1::3", "::-1", "-2::-2", "0", "-1", "None", "...", "i"]
MOST_ELEMENTS = 1500


def random_term(rng, names):
    a, b = rng.choice(names[-2:]), rng.choice(names)
    axis = rng.choice([0, 1, -1])
    key = ", ".join(rng.choices(KEYS, k=rng.randint(1, 3)))
    return rng.choice(
        [
            f"{a}[{key}]",
            f"{a}[{key}]",
            f"{a} {rng.choice('+-*')} {b}",
            f"{a} {rng.choice('+-*')} {b}",
            f"maximum({b}, {a} * 0.5)",
            f"{rng.choice(['tanh', 'relu', '-'])}({a})",
            f"{rng.choice(['sum', 'mean', 'max'])}({a}, axis={axis}, keepdims={rng.random() < 0.7})",
            f"concat([{b}, {a}], axis={axis})",
            f"split({a}, 2, axis={axis})[{rng.randint(0, 1)}]",
            f"{a}.reshape({rng.choice(['-1, 2', '4, -1', '-1', '2, -1, 3', '16, 6'])})",
            f"transpose({a})",
            f"{a} @ {b}",
            f"{b} @ transpose({a})",
        ]
    )


def random_formula(rng, arrays):
    """Its text, and its results as numpy computes that text in float64."""
    known = {name: array.astype(np.float64) for name, array in arrays.items()} | {"i": INDICES}
    names = rng.sample(list(arrays), len(arrays))
    statements = []
    length = rng.randint(2, 7)
    while len(statements) < length:
        term = random_term(rng, names)
        if term.count("i,") + term.count("i]") > 1:
            continue
        try:
            value = eval(term, IN_NUMPY, known)
        except (ValueError, IndexError):
            continue
        multiplies_vectors = "@" in term and any(known[name].ndim < 2 for name in names if name in term)
        if 0 < value.size <= MOST_ELEMENTS and 0 < value.ndim < 6 and not multiplies_vectors:
            names.append(f"h{len(statements)}")
            known[names[-1]] = value
            statements.append(f"{names[-1]} = {term}")
    results = [names[-1], *rng.sample(names, rng.choice([0, 0, 1, 2]))]
    return "; ".join([*statements, ", ".join(results)]), [known[name] for name in results]


def check(seed, soc, dtype):
    values = np.random.default_rng(seed)
    arrays = {name: values.uniform(-1, 1, shape).astype(dtype) for name, shape in SHAPES.items()}
    text, expected = random_formula(random.Random(seed), arrays)
    mentioned = compile(text, "formula", "exec").co_names
    inputs = {name: array for name, array in (arrays | {"i": INDICES}).items() if name in mentioned}
    result = npuplan.sim.run(expr=text, inputs=inputs, soc=soc, auto_sync=False)
    assert result.ok, f"{text}\n{result}"
    share = 1e-2 if dtype == "float16" else 1e-5
    for actual, wanted in zip(result.outputs, expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, dtype), text
        np.testing.assert_allclose(actual, wanted, atol=share * max(np.abs(wanted).max(), 1), err_msg=text)
    return result


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_agree_with_numpy(seed):
    check(seed, "Ascend950PR_9589" if seed % 2 else "Ascend910B2", "float16" if seed % 4 else "float32")


A2 = "Ascend910B2"
SQUARE = "float16:32x32"


def plan_of(text, spec=SQUARE, **options):
    inputs = {name: spec for name in "xyz" if name in compile(text, "formula", "exec").co_names}
    return npuplan.plan(expr=text, inputs=inputs, soc=A2, **options)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("(x + 1) @ y", ["x + 1.0", "t1 @ y"]),
        ("relu(x @ y.T) @ z", ["relu(x @ y.mT)", "t1 @ z"]),
        ("exp(x).T + y", ["cast(exp(x), float32)", "t1.mT", "cast(t2 + y, float16)"]),
        ("cast(exp(x), float16).T + y", ["exp(x)", "t1.mT", "t2 + y"]),
        ("exp(x).T, -x", ["exp(x), -x", "t1.mT"]),
    ],
)
def test_the_kernels_of_a_formula(text, parts):
    assert [each["expr"] for each in plan_of(text).to_json()["kernels"]] == parts


def test_attention_stays_one_kernel_within_a_larger_formula():
    plan = plan_of("cast(softmax(x @ y.mT / 8) @ z, float16) + 1", "float16:1x1x32x32")
    assert [each.paradigm for each in plan.kernels] == ["FA", "Broadcast"]


def test_a_value_between_kernels_keeps_the_range_of_its_float32_chain():
    x = np.full((32, 32), 300, np.float16)
    result = npuplan.sim.run(expr="sqrt((x * x).T)", inputs={"x": x}, soc=A2)
    np.testing.assert_array_equal(result.outputs[0], x)


def test_a_reshape_before_a_reduction_regroups_the_rows():
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    result = npuplan.sim.run(expr="sum(x.reshape(6, 4))", inputs={"x": x}, soc=A2)
    np.testing.assert_array_equal(result.outputs[0], x.reshape(6, 4).sum(-1, keepdims=True))


def test_the_total_is_shown_with_each_kernel_and_its_tiling_pins_it():
    plan = plan_of("(x + 1) @ y")
    first, second = plan.kernels
    assert pickle.loads(pickle.dumps(plan)).to_json() == plan.to_json()
    assert plan.cycles == first.cycles + second.cycles
    assert 'Kernel 2 of 2: --expr "t1 @ y" t1=float16:32x32 y=float16:32x32' in str(plan)
    assert {event["pid"] for event in npuplan.report.chrome_trace(plan)["traceEvents"]} == {1, 2}
    assert plan_of("(x + 1) @ y", tiling={"schedule": plan.schedule, **plan.tiling}) == plan
    assert plan_of("(x + 1) @ y", tiling={"1.buffers": 1}).kernels[0].tiling["buffers"] == 1
    with pytest.raises(npuplan.TilingError, match=r"from 1\.buffers to 2\.buffers"):
        plan_of("(x + 1) @ y", tiling={"buffers": 1})
    (row,) = npuplan.sweep([{"expr": "(x + 1) @ y", "inputs": {"x": SQUARE, "y": SQUARE}}], A2)
    assert row.cycles == plan.cycles


def test_random_indices_are_in_range_and_given_ones_are_checked():
    assert npuplan.sim.run(expr="x[i]", inputs={"x": SQUARE, "i": "int32:9"}, soc=A2).verdict == "passed"
    with pytest.raises(npuplan.InputError, match="index 32 is out of bounds"):
        npuplan.sim.run(expr="x[i]", inputs={"x": SQUARE, "i": np.array([32], np.int32)}, soc=A2)
