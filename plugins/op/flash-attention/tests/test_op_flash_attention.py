import numpy as np
import pytest

import npuplan
from npuplan.tensor import as_tensor

operator = npuplan.default_registry().operator("FlashAttentionScore")


def read(query, key, more=(), statistics=None):
    inputs = [f"bfloat16:{query}", f"bfloat16:{key}", f"bfloat16:{key}", *more]
    outputs = [f"float32:{statistics}"] * 2 * bool(statistics) + ["bfloat16", f"bfloat16:{query}"]
    tensors, attrs = operator.read_row(*([as_tensor(each) for each in side] for side in (inputs, outputs)))
    assert [str(each) for each in tensors] == inputs[:3]
    return attrs


def test_a_training_row_gives_heads_layout_and_mask():
    attrs = read("4096x1x2048", "4096x1x1024", ["bfloat16", "uint8", "bfloat16", "bool:2048x2048"], "1x16x4096x8")
    assert attrs == {"layout": "SBH", "num_heads": 16, "causal": True}


@pytest.mark.parametrize(
    ("query", "key", "expected"),
    [
        ("4x1x32x128", "4x2048x8x128", {"layout": "BSND"}),
        ("4x32x1x128", "4x8x2048x128", {"layout": "BNSD"}),
        ("2x32x512x128", "2x32x512x128", {"layout": "BNSD"}),
        ("2x512x4096", "2x512x1024", {"layout": "BSH", "num_heads": 32}),
    ],
)
def test_an_inference_row_takes_the_longer_axis_as_the_sequence(query, key, expected):
    assert read(query, key, ["bool"]) == {**expected, "causal": False}


@pytest.mark.parametrize(("query", "key"), [("900x32x128", "900x8x128"), ("4x1x32x128", "640x128x8x128")])
def test_packed_and_paged_rows_are_refused(query, key):
    with pytest.raises(npuplan.InputError, match="TND"):
        read(query, key)


def test_the_causal_mask_ends_at_the_last_key():
    zeros, values = np.zeros((1, 3, 1, 1)), np.array([2.0, 4.0]).reshape(1, 2, 1, 1)
    assert operator.golden(zeros, zeros[:, :2], values, "BSND", True, None, None).ravel().tolist() == [0, 2, 3]
