import pytest

import npuplan
from npuplan.tensor import as_tensor

OPERATOR = npuplan.default_registry().operator("Slice")


def tensors(*texts):
    return [text and as_tensor(text) for text in texts]


def test_a_profile_row_gives_its_size():
    row = OPERATOR.read_row(tensors("float:16666x3", "int64:2", "int64:2"), tensors("float:10000x1"))
    assert row == (tensors("float:16666x3"), {"offsets": [0, 0], "size": [10000, 1]})


def test_minus_one_takes_the_rest():
    assert OPERATOR.graph(tensors("int8:9x7"), {"offsets": (2, 3), "size": (-1, 4)}).shapes[-1] == (7, 4)


@pytest.mark.parametrize(("offsets", "size"), [((0,), (1, 1)), ((0, 4), (1, 4)), ((-1, 0), (1, 1)), ((10, 0), (-1, 1))])
def test_a_box_outside_the_tensor_is_refused(offsets, size):
    with pytest.raises(npuplan.InputError, match="ax[ie]s"):
        OPERATOR.graph(tensors("int8:9x7"), {"offsets": offsets, "size": size})
