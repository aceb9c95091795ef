"""Axes that step through the source and the output at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan.expr import Num, total, var


class StridedAxis(NamedTuple):
    """Strides count elements."""

    extent: Num
    src_stride: Num
    dst_stride: Num


class Offsets(NamedTuple):
    """Elements from the start of the source, and of the output."""

    src: Num
    dst: Num


def offsets(index: Num, axes: Sequence[StridedAxis], backwards: Sequence[StridedAxis] = ()) -> Offsets:
    """Where item `index` of `axes`, given innermost first, lies. The output has some of them `backwards`."""
    src = []
    dst = []
    for number, axis in enumerate(axes, 1):
        position = index if number == len(axes) else index % axis.extent
        src.append(position * axis.src_stride)
        dst_position = axis.extent - 1 - position if axis in backwards else position
        dst.append(dst_position * axis.dst_stride)
        index = index // axis.extent
    return Offsets(total(src), total(dst))


def symbolic_axes(prefix: str, count: int) -> list[StridedAxis]:
    """Axes as a kernel sees them: variables, to which `axis_sizes` gives values."""
    return [StridedAxis(*(var(f"{prefix}{i}_{field}") for field in StridedAxis._fields)) for i in range(count)]


def axis_sizes(prefix: str, axes: Sequence[StridedAxis]) -> dict[str, Num]:
    return {
        f"{prefix}{i}_{field}": size
        for i, axis in enumerate(axes)
        for field, size in zip(StridedAxis._fields, axis, strict=True)
    }
