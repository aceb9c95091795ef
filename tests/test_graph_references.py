"""Each operator's graph, run by its primitives' references, gives what its golden gives."""

import numpy as np
import pytest

import npuplan
from npuplan import dtypes
from npuplan.graph import interpret

OPERATORS = [each for each in npuplan.default_registry().operators() if "ControlFlow" not in each.labels]


def sample(operator, tensors, attrs):
    rng = np.random.default_rng(0)
    if operator.sample:
        arrays = [each for each in operator.sample(rng, operator.with_gaps(tensors), attrs) if each is not None]
    else:
        arrays = [rng.uniform(0.5, 3, each.shape).astype(dtypes.numpy_dtype(each.dtype)) for each in tensors]
    return [array if array.dtype.kind in "iub" else array.astype(np.float64) for array in arrays]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)
def test_the_graph_gives_the_golden(operator):
    for example in operator.spec["examples"]:
        operator, tensors = operator.called_with(example["inputs"])
        attrs = operator.attributes(example.get("attrs", {}))
        arrays = sample(operator, tensors, attrs)
        graph = operator.graph(tensors, attrs)
        golden = operator.golden(*operator.with_gaps(array.copy() for array in arrays), **attrs)
        wanted = golden if isinstance(golden, tuple) else (golden,)
        for output, found, right in zip(graph.outputs, interpret(graph, arrays), wanted, strict=True):
            assert found.shape == graph.shapes[output] == right.shape
            # The graph's casts round to bfloat16 at the coarsest, which has 8 bits.
            np.testing.assert_allclose(found, right, rtol=2**-7, atol=1e-6)
