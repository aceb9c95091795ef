"""Formulas with awkward constants, hoisted steps, shared queues and products, built by g++ and compared with numpy."""

import numpy as np
import pytest

import npuplan
from npuplan import codegen

RNG = np.random.default_rng(0)
X = RNG.integers(-4, 5, (37, 200)).astype("float32")
HALF, ROW, COLUMN, ONE = (X / 10).astype("float16"), X[0] / 3, X[:, :1] / 7, np.float32([0.3])
LONG = X.astype("int64") + 2**62
MANY = {f"x{i}": (X, HALF, ROW)[i % 3] for i in range(12)}
# Small whole numbers, so that float16 holds every result exactly.
A, B, BIAS, RESIDUAL = (RNG.integers(-3, 4, shape).astype("float16") for shape in [(37, 48), (48, 70), 70, (37, 70)])
CASES = [
    ("relu(a @ b)", {"a": A, "b": B}, np.maximum(A @ B, 0)),
    ("a @ b.T * 0.5", {"a": A, "b": B.T.copy()}, A @ B * 0.5),
    ("bias + a @ b", {"bias": BIAS, "a": A, "b": B}, BIAS + A @ B),
    ("a @ b + residual", {"a": A, "b": B, "residual": RESIDUAL}, A @ B + RESIDUAL),
    ("x + (x > 0) * 5 + where(x < 0, -10000, 0)", {"x": X}, X + (X > 0) * 5 + np.where(X < 0, -10000, 0)),
    ("where(x >= 0.1, x - 0.1, -1e9)", {"x": HALF}, np.where(HALF >= 0.1, HALF - 0.1, -np.inf)),
    ("where(x > 0, nan, 1 / (abs(x) * -0.0))", {"x": X}, np.where(X > 0, np.nan, -np.inf)),
    ("(x > 2 ** 62 + 1) * (x + -2 ** 63)", {"x": LONG}, (LONG > 2**62 + 1) * (LONG + -(2**63))),
    ("x * sin(y * s) + exp(z)", {"x": X, "y": ROW, "s": ONE, "z": COLUMN}, X * np.sin(ROW * ONE) + np.exp(COLUMN)),
    ("sum(x > 0)", {"x": X}, np.sum(X > 0, -1, keepdims=True)),
    ("x[-2::-3, 5:190:2]", {"x": X}, X[-2::-3, 5:190:2]),
    (" + ".join(MANY), MANY, 4 * (X + HALF + ROW)),
]


@pytest.mark.parametrize("soc", ["Ascend910B2", pytest.param("Ascend950PR_9589", marks=pytest.mark.emitted)])
def test_emitted_formulas_give_numpys_values(build, soc):
    target = npuplan.resolve_target(soc)
    packages = [
        codegen.emit(expr=formula, inputs=inputs, target=target, name=f"Formula{number}")
        for number, (formula, inputs, _) in enumerate(CASES)
    ]
    for (formula, inputs, wanted), program in zip(CASES, build(packages), strict=True):
        arrays = list(inputs.values())
        for result in (program.run(target.soc, arrays).arrays[0], program.golden(arrays)[0]):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5, err_msg=formula)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=formula)
