import pytest

import npuplan
from npuplan.tensor import as_tensor

OPERATOR = npuplan.default_registry().operator("Concat")


def tensors(*texts):
    return [text and as_tensor(text) for text in texts]


@pytest.mark.parametrize(
    ("slots", "y", "kept", "axis"),
    [
        (("half:9x1x256", "half:9x1x128", None), "half:9x1x384", slice(2), 2),
        (("int32", "half:4x8", "half:5x8"), "half:9x8", slice(1, 3), 0),
        (("int32:4", "int32:5", "int32:1"), "int32:9", slice(2), 0),
    ],
)
def test_a_profile_row_gives_its_axis_and_loses_its_constant(slots, y, kept, axis):
    assert OPERATOR.read_row(tensors(*slots), tensors(y)) == (tensors(*slots)[kept], {"axis": axis})


def test_a_row_that_does_not_add_up_is_refused():
    with pytest.raises(npuplan.InputError, match="do not add up"):
        OPERATOR.read_row(tensors("half:4x8", "half:4x8"), tensors("half:9x8"))


@pytest.mark.parametrize(
    ("other", "axis", "words"),
    [
        ("float:4x8", 0, "one dtype"),
        ("half:5x9", 0, "only axis 0"),
        ("half:4", 0, "only axis"),
        ("half:4x8", 2, "rank"),
    ],
)
def test_inputs_that_cannot_be_joined_are_refused(other, axis, words):
    with pytest.raises(npuplan.InputError, match=words):
        OPERATOR.graph(tensors("half:4x8", other), {"axis": axis})
