import numpy as np
import pytest

import npuplan
from npuplan.tensor import as_tensor

registry = npuplan.default_registry()
pytestmark = pytest.mark.skipif(not registry.has("paradigm.Contraction"), reason="needs npuplan-ascendc")


@pytest.mark.parametrize(
    ("slots", "expected"),
    [
        (["uint64:4", None, None, None], ["float32:4"]),
        (["bfloat16:4", "float32", "int32", "float32:8"], ["bfloat16:4", "float32:8"]),
        (["float32:4", None, "int32:4", None], ["float32:4", "None", "int32:4"]),
        (["float32:4", "int32:4"], ["float32:4", "None", "int32:4"]),
        (["float32:4", "float32:8"], ["float32:4", "float32:8"]),
        (["float32:4", "bfloat16:4", "float32:8"], ["float32:4", "float32:8", "bfloat16:4"]),
    ],
)
def test_a_profiles_slots_become_inputs(slots, expected):
    inputs = [each and as_tensor(each) for each in ["int8:8x6", "int8:4x6", *slots]]
    tensors, attrs = registry.operator("QuantBatchMatmulV3").read_row(inputs, [as_tensor("bfloat16:8x4")])
    assert [str(each) for each in tensors[2:]] == expected
    assert attrs == {"transpose_a": False, "transpose_b": True, "dst_type": "bfloat16"}


def test_only_a_whole_number_bias_is_scaled():
    golden, x = registry.operator("QuantBatchMatmul").golden, np.array([[3]], np.int8)
    biased = (
        golden(x, x, np.array([2.0]), np.array([1.0]), np.array([b]), transpose_a=0, transpose_b=0) for b in (1, 1.0)
    )
    assert [each.item() for each in biased] == [20, 19]
