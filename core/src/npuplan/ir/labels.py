"""Names for the reader of an emitted kernel. Each is a comment to whatever prices, runs or rewrites the program."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan.ir.kernel import Comment


@dataclass(frozen=True)
class Label(Comment):
    """`text` is the name that it gives."""


@dataclass(frozen=True)
class StageStart(Label):
    """The statements from here to the matching `StageEnd`, in the same block, are emitted as one function."""


@dataclass(frozen=True)
class StageEnd(Label):
    pass


@dataclass(frozen=True)
class FlagName(Label):
    """Of the cross-core flag with this id."""

    id: int


@dataclass(frozen=True)
class ConstantName(Label):
    """Of this float, wherever it is an operand."""

    value: float
