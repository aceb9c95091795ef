"""Random formulas with slices, concats, gathers and products, simulated and held against numpy's own evaluation."""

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


@pytest.mark.parametrize("seed", range(8))
def test_random_formulas_agree_with_numpy(seed):
    check(seed, "Ascend950PR_9589" if seed % 2 else "Ascend910B2", "float16" if seed % 4 else "float32")
