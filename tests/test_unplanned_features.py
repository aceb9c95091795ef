"""A profile's row that uses a feature which its operator lacks is not planned as if it did not."""

import pytest

import npuplan
from npuplan.tensor import as_tensor


def read_row(op, inputs):
    registry = npuplan.default_registry()
    if not registry.has(f"op.{op}"):
        pytest.skip(f"needs op.{op}")
    slots = [None if each == "-" else as_tensor(each) for each in inputs.split()]
    return registry.operator(op).read_row(slots, [])


@pytest.mark.parametrize(
    ("op", "inputs", "feature"),
    [
        ("ApplyAdamW", "float32:8 " * 3 + "float32:1 " * 7 + "float32:8 float32:8", "AMSGrad"),
        ("ApplyAdamW", "float32:8 " * 4 + "int64:1 float32:8", "AMSGrad"),
        ("DequantSwigluQuant", "int32:4x8 float32:8 float32:4 int32:8", "bias"),
        ("DequantSwigluQuant", "int32:4x8 float32:8 float32:4 - float32:4 float32:4", "quant_offset"),
    ],
)
def test_the_row_is_refused(op, inputs, feature):
    with pytest.raises(npuplan.InputError, match=feature):
        read_row(op, inputs)


def test_the_rows_that_groups_use_are_unknown():
    assert read_row("DequantSwigluQuant", "int32:4x8 float32:2x8 float32:4 - - - int64:2").unknown == ("group_index",)
