"""`x[key]` in a graph, with numpy's meaning: at most a slice, a gather and a reshape."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

from npuplan.errors import InputError
from npuplan.ir import layout, promotion
from npuplan.ir.expr import Num
from npuplan.ir.primitives import table
from npuplan.ir.primitives.attrs import SliceAttrs, StridedSliceAttrs
from npuplan.ir.primitives.record import Shape

if TYPE_CHECKING:
    from npuplan.ir.graph import Value

_WHOLE = slice(None)
_INDEX_DTYPES = ("int32", "uint32", "int64")  # those that a gather reads


class _Cut(NamedTuple):
    """The indices that are taken from one axis."""

    start: int
    length: Num
    step: int = 1


def index(x: Value, key: Any) -> Value:
    written = tuple(map(_checked, key if isinstance(key, tuple) else (key,)))
    items = _for_every_axis(written, len(x.shape))
    by_axis = [item for item in items if item is not None]
    cuts = [_cut(item, axis, x.shape[axis]) for axis, item in enumerate(by_axis)]
    tensor_axes = [axis for axis, item in enumerate(by_axis) if _is_tensor(item)]
    if len(tensor_axes) > 1:
        raise InputError("only one index may be a tensor; for x[i, j], write reshape(x, -1)[i * columns + j]")
    picked = _gathered(x, cuts, tensor_axes[0], by_axis[tensor_axes[0]]) if tensor_axes else _sliced(x, cuts)
    extents = _extents_by_item(items, cuts)
    result = _reshaped(picked, tuple(extent for each in extents for extent in each))
    if tensor_axes and _indices_are_apart(written):
        place = next(i for i, item in enumerate(items) if _is_tensor(item))
        result = _moved_to_front(result, first=sum(map(len, extents[:place])), count=len(extents[place]))
    return result.written_as("index", x, *written)


def _is_tensor(item: Any) -> bool:
    """Whether it is a `Value`, whose module imports this one."""
    return hasattr(item, "written_as")


def _is_integer(item: Any) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _checked(item: Any) -> Any:
    """One item of a key, with Python's own integers."""
    if item is None or item is Ellipsis:
        return item
    if _is_integer(item):
        return int(item)
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        if not all(bound is None or _is_integer(bound) for bound in bounds):
            raise InputError(
                "the bounds and the step of a slice must be whole numbers that are known, as in x[:, 2:-1]"
            )
        if item.step == 0:
            raise InputError("the step of a slice cannot be 0")
        return slice(*(None if bound is None else int(bound) for bound in bounds))
    if not _is_tensor(item):
        raise InputError(
            f"cannot index with {item!r:.40}; use whole numbers, slices, ..., None or a tensor of integers"
        )
    if item.dtype == "bool":
        raise InputError("a mask as an index gives a shape that depends on the data; write where(mask, x, 0)")
    if not promotion.is_whole(item.dtype):
        raise InputError(f"an index must be an integer, not {item.dtype}; write cast(index, int32)")
    return item


def _for_every_axis(written: tuple[Any, ...], rank: int) -> list[Any]:
    """The items, with whole slices for `...` and for the axes that are left out."""
    ellipses = [place for place, item in enumerate(written) if item is Ellipsis]
    if len(ellipses) > 1:
        raise InputError("an index can hold only one ...")
    named = len([item for item in written if item is not None and item is not Ellipsis])
    if named > rank:
        raise InputError(f"{named} axes are indexed, but the tensor has {rank}")
    place = ellipses[0] if ellipses else len(written)
    return [*written[:place], *[_WHOLE] * (rank - named), *written[place + 1 :]]


def _cut(item: Any, axis: int, extent: Num) -> _Cut:
    if _is_tensor(item) or item == _WHOLE:
        return _Cut(0, extent)
    if not isinstance(extent, int):
        raise InputError(f"axis {axis} is cut, so its extent must be known; give it")
    if isinstance(item, int):
        if not -extent <= item < extent:
            raise InputError(f"index {item} is outside axis {axis}, which has {extent} elements")
        return _Cut(item % extent, 1)
    taken = range(extent)[item]
    if not taken:
        return _Cut(0, 0)
    return _Cut(taken.start, len(taken), taken.step if len(taken) > 1 else 1)


def _sliced(x: Value, cuts: list[_Cut]) -> Value:
    starts = tuple(cut.start for cut in cuts)
    shape = tuple(cut.length for cut in cuts)
    steps = tuple(cut.step for cut in cuts)
    if any(step != 1 for step in steps):
        return x.apply(table.STRIDED_SLICE, attrs=StridedSliceAttrs(starts, steps), shape=shape)
    return x if shape == x.shape else x.apply(table.SLICE, attrs=SliceAttrs(starts), shape=shape)


def _gathered(x: Value, cuts: list[_Cut], axis: int, indices: Value) -> Value:
    """Of the table and the rows that are picked from it, the smaller is sliced."""
    if indices.dtype not in _INDEX_DTYPES:
        indices = indices.astype("int64" if indices.dtype == "uint64" else "int32")
    count = math.prod(indices.shape)
    extent = x.shape[axis]
    if isinstance(count, int) and isinstance(extent, int) and count < extent:
        whole_indices = [_Cut(0, each) for each in indices.shape]
        return _sliced(layout.gather(x, indices, axis), [*cuts[:axis], *whole_indices, *cuts[axis + 1 :]])
    return layout.gather(_sliced(x, cuts), indices, axis)


def _extents_by_item(items: list[Any], cuts: list[_Cut]) -> list[Shape]:
    """The axes that each item gives the result."""
    remaining = iter(cuts)
    extents: list[Shape] = []
    for item in items:
        if item is None:
            extents.append((1,))
            continue
        cut = next(remaining)
        if _is_tensor(item):
            extents.append(item.shape)
        else:
            extents.append(() if isinstance(item, int) else (cut.length,))
    return extents


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else x.apply(table.RESHAPE, shape=shape)


def _indices_are_apart(written: tuple[Any, ...]) -> bool:
    """If anything stands between a tensor and an integer, numpy puts the tensor's axes first."""
    places = [place for place, item in enumerate(written) if _is_tensor(item) or isinstance(item, int)]
    return places[-1] - places[0] >= len(places)


def _moved_to_front(x: Value, first: int, count: int) -> Value:
    if not first or not count:
        return x
    return layout.transpose(x, [*range(first, first + count), *range(first), *range(first + count, len(x.shape))])
