"""Formulas take the calls that a kernel author would write, and still give numpy's values at the edges of float32."""

import itertools

import numpy as np
import pytest

import npuplan
from npuplan.program import Call, walk

REGISTRY = npuplan.default_registry()
pytestmark = pytest.mark.skipif(
    not all(map(REGISTRY.has, ("arch.2201", "arch.3510", "tool.sim"))), reason="needs the full set"
)
ARITHMETIC = {"Add", "Adds", "Sub", "Mul", "Muls", "Div", "Exp", "Sqrt", "Duplicate"}
EDGES = [0.0, -0.0, 1.0, -3.0, 0.3, 80.0, -80.0, -200.0, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
# The formula, its calls, and numpy's float32 evaluation in the order of the text.
CASES = [
    ("silu(a) * b", "Muls Exp Adds Div Mul", lambda a, b: a * (1 / (1 + np.exp(-a))) * b),
    ("b * sigmoid(-a)", "Exp Adds Div", lambda a, b: b * (1 / (1 + np.exp(a)))),
    ("rsqrt(a) * b", "Sqrt Div", lambda a, b: 1 / np.sqrt(a) * b),
    ("a * 2 * 3 + -b", "Muls Sub", lambda a, b: a * 2 * 3 + -b),
    ("a * b - -(b * a)", "Mul Add", lambda a, b: a * b - -(b * a)),
    # The first product overflows, or the two constants together would.
    ("a * 1e20 * 1e-20 + b", "Muls Muls Add", lambda a, b: a * 1e20 * 1e-20 + b),
    ("a * 1e20 * 1e20 + b", "Muls Muls Add", lambda a, b: a * 1e20 * 1e20 + b),
]


def planned(formula, soc="Ascend910B2"):
    inputs = dict.fromkeys("ab", f"float32:{len(EDGES) ** 2}")
    return npuplan.plan(expr=formula, inputs=inputs, soc=soc)


def calls(plan):
    names = [each.name for each in walk(plan.kernel.body) if isinstance(each, Call)]
    return " ".join(name for name in names if name in ARITHMETIC)


@pytest.mark.parametrize("soc", ["Ascend910B2", "Ascend950PR_9589"])
@pytest.mark.parametrize(("formula", "expected", "evaluate"), CASES, ids=[case[0] for case in CASES])
def test_the_fewest_calls_give_the_same_values(soc, formula, expected, evaluate):
    plan = planned(formula, soc)
    assert calls(plan) == expected
    a, b = np.array([*itertools.product(EDGES, EDGES)], np.float32).T.copy()
    with np.errstate(all="ignore"):
        wanted = evaluate(a, b)
    (result,) = npuplan.sim.run(None, {"a": a, "b": b}, expr=formula, soc=soc).outputs
    np.testing.assert_allclose(result, wanted, rtol=1e-6, atol=1e-37)


def test_a_comparison_sees_every_rounding_of_the_formula():
    assert calls(planned("a * (1 / b) * 3 * 5 > 1")).startswith("Duplicate Div Mul Muls Muls")
