import numpy as np
import pytest

import npuplan
from npuplan.tensor import as_tensor

operator = npuplan.default_registry().operator("FlashAttentionScore")


def read(query, key, more=(), statistics=None):
    inputs = [f"bfloat16:{query}", f"bfloat16:{key}", f"bfloat16:{key}", *more]
    outputs = [f"float32:{statistics}"] * 2 * bool(statistics) + ["bfloat16", f"bfloat16:{query}"]
    row = operator.read_row(*([as_tensor(each) for each in side] for side in (inputs, outputs)))
    assert [str(each) for each in row.inputs] == inputs[:3]
    return row.attrs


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


def reading(slots):
    """Of a row of FusedInferAttentionScore, from its tensors by slot."""
    return operator.read_row([as_tensor(slots[i]) if i in slots else None for i in range(31)], [])


def caches(shape):
    return dict.fromkeys((1, 2), f"bfloat16:{shape}")


@pytest.mark.parametrize(
    ("slots", "op", "query", "unknown"),
    [
        ({0: "bfloat16:12x32x128", **caches("99x128x512"), 14: "int32:12x8"}, "PagedAttention", (12, 32, 128), 1),
        ({0: "bfloat16:12x1x4096", **caches("99x128x512"), 13: "int32:12x8"}, "PagedAttention", (12, 32, 128), 1),
        ({0: "bfloat16:12x32x1x64", **caches("99x4x128x64"), 14: "int32:12x8"}, "PagedAttention", (12, 32, 64), 1),
        ({0: "bfloat16:300x32x128", **caches("99x128x512"), 14: "int32:12x8"}, "PagedAttention", (300, 32, 128), 2),
        ({0: "bfloat16:900x32x128", **caches("900x8x128"), 5: "int64:3", 6: "int64:3"}, None, (900, 32, 128), 2),
        ({0: "bfloat16:4x1x32x128", **caches("4x2048x8x128"), 5: "int64:4"}, None, (4, 1, 32, 128), 1),
        (
            {0: "bfloat16:5x16x1x512", **caches("92x1x128x512"), 14: "int32:5x8"}
            | {24: "bfloat16:5x16x1x64", 25: "bfloat16:92x1x128x64"},
            "MlaAttention",
            (5, 16, 512),
            1,
        ),
        (
            {0: "bfloat16:2x1x16x512", **caches("2x300x1x512"), 24: "bfloat16:2x1x16x64", 25: "bfloat16:2x300x1x64"},
            "MlaAttention",
            (2, 1, 16, 512),
            0,
        ),
    ],
)
def test_the_inputs_of_a_row_choose_its_operator(slots, op, query, unknown):
    row = reading(slots)
    assert (row.op, row.inputs[0].shape, len(row.unknown)) == (op, query, unknown)
    read_as, tensors = npuplan.default_registry().operator(op or "FlashAttention").called_with(row.inputs)
    graph = read_as.graph(tensors, read_as.attributes(row.attrs))
    assert graph.shapes[graph.outputs[0]] == query


@pytest.mark.parametrize(
    ("query", "key", "words"),
    [("900x32x128", "900x8x128", "no lengths"), ("4x1x32x128", "640x128x8x128", "no block table")],
)
def test_packed_and_paged_rows_need_their_indices(query, key, words):
    with pytest.raises(npuplan.InputError, match=words):
        read(query, key)


@pytest.mark.parametrize(("window", "expected"), [(None, [0, 2, 3]), (1, [0, 2, 4])])
def test_the_causal_mask_ends_at_the_last_key(window, expected):
    zeros, values = np.zeros((1, 3, 1, 1)), np.array([2.0, 4.0]).reshape(1, 2, 1, 1)
    attrs = operator.attributes({"causal": True, "window": window})
    assert operator.golden(zeros, zeros[:, :2], values, **attrs).ravel().tolist() == expected
