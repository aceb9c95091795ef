"""argmax, topk and sort in a formula."""

import numpy as np
import pytest

import npuplan
import npuplan_sim as sim

X = np.array([[3, 7, 7, 1]], np.float16)


@pytest.mark.parametrize(
    ("expr", "outputs"),
    [
        ("argmax(x)", [[[1]]]),
        ("topk(x, 2, largest=False)", [[[1, 3]], [[3, 0]]]),
        ("sort(x)", [[[1, 3, 7, 7]]]),
        ("v, i = topk(x, 2); v * 2, x[0][i]", [[[14, 14]], [[7, 7]]]),
        ("argsort(x, descending=True)", [[[1, 2, 0, 3]]]),
    ],
)
def test_results(expr, outputs):
    result = sim.run(expr=expr, inputs={"x": X}, soc="Ascend910B2")
    assert result.ok
    assert [each.tolist() for each in result.outputs] == outputs


@pytest.mark.parametrize(("expr", "message"), [("sort(x * 2)", "must be an input"), ("topk(x, 1.5)", "write topk")])
def test_refusals(expr, message):
    with pytest.raises(npuplan.Error, match=message):
        npuplan.plan(expr=expr, inputs={"x": X}, soc="Ascend910B2")
