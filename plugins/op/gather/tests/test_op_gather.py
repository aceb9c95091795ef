import pytest

import npuplan
from npuplan.tensor import as_tensor

GATHER = npuplan.default_registry().operator("GatherV2")


def row(*tensors):
    *inputs, output = map(as_tensor, tensors)
    return GATHER.read_row(inputs, [output])


@pytest.mark.parametrize(
    ("x", "indices", "y", "axis", "read"),
    [
        ("half:6400x128", "int32:4x1024", "half:4x1024x128", 0, "int32:4x1024"),
        ("half:8x50x16", "int64:7", "half:8x7x16", 1, "int64:7"),
        ("half:8x50", "int64:1", "half:8", 1, "int64"),
    ],
)
def test_a_profile_row_gives_its_axis_away(x, indices, y, axis, read):
    assert row(x, indices, "int64:1", y) == ([as_tensor(x), as_tensor(read)], {"axis": axis})


def test_batch_dimensions_are_refused():
    with pytest.raises(npuplan.InputError, match="batch"):
        row("half:8x50", "int32:8x3", "int64:1", "half:8x3x1")


@pytest.mark.parametrize(
    ("x", "axis", "message"), [("half", 0, "scalar"), ("half:0x4", 0, "empty"), ("half:4", 1, "axis 1")]
)
def test_an_axis_that_cannot_be_indexed(x, axis, message):
    with pytest.raises(npuplan.InputError, match=message):
        GATHER.graph([as_tensor(x), as_tensor("int32:3")], {"axis": axis})
