import pytest

import npuplan
from npuplan.tensor import as_tensor

OPERATOR = npuplan.default_registry().operator("Transpose")


def tensors(*texts):
    return [text and as_tensor(text) for text in texts]


@pytest.mark.parametrize(
    ("x", "y", "perm"),
    [
        ("half:1024x12x512", "half:12x512x1024", [1, 2, 0]),
        ("half:8x64x8x128", "half:8x8x64x128", [0, 2, 1, 3]),
        ("half:3x512x512", "half:3x512x512", [0, 2, 1]),
        ("half:1x7x1", "half:1x7x1", [0, 1, 2]),
    ],
)
def test_a_profile_row_gives_its_permutation(x, y, perm):
    assert OPERATOR.read_row(tensors(x, "int32:3"), tensors(y)) == (tensors(x), {"perm": perm})


def test_a_row_that_is_no_transpose_is_refused():
    with pytest.raises(npuplan.InputError, match="no permutation"):
        OPERATOR.read_row(tensors("half:4x6"), tensors("half:3x8"))


def test_negative_axes_count_from_the_end():
    assert OPERATOR.graph(tensors("int8:2x3x4"), {"perm": (0, -1, -2)}).shapes[-1] == (2, 4, 3)


@pytest.mark.parametrize("perm", [(0, 0), (1,), (0, 2), (-3, 1)])
def test_perm_must_name_each_axis_once(perm):
    with pytest.raises(npuplan.InputError, match="each of the 2 axes"):
        OPERATOR.graph(tensors("int8:2x3"), {"perm": perm})
