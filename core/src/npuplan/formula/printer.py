"""Some of a formula's steps as a formula of their own: the `--expr` of one kernel."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from npuplan.errors import UnsupportedError
from npuplan.formula.dataflow import WIDE, Dataflow
from npuplan.formula.functions import FUNCTIONS
from npuplan.ir import dtypes
from npuplan.ir.operations import bracketed
from npuplan.ir.primitives.attrs import UNROUNDED
from npuplan.ir.primitives.record import Family
from npuplan.ir.promotion import NARROW_FLOATS
from npuplan.ir.ranking import TAKE_ALONG, TOP_INDICES, RankAttrs
from npuplan.ir.step import Step, needed

_COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(5)  # Python's precedences, the lowest first
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON),
    "gt": (">", _COMPARISON),
    "ge": (">=", _COMPARISON),
    "eq": ("==", _COMPARISON),
    "ne": ("!=", _COMPARISON),
}
_FUNCTION_NAMES = {"max": "maximum", "min": "minimum", "rint": "round"}
_MOVES = frozenset({"reshape", "concat", "transpose", "gather", "split", "slice", "strided_slice"})
_SPELLED = frozenset({"const", "cast", "matmul", "neg", *_INFIX, *_FUNCTION_NAMES, *_MOVES, *FUNCTIONS})
_LONGEST_TERM = 80  # characters; our choice. A longer term gets a name, which also keeps the nesting low


class _Term(NamedTuple):
    text: str
    dtype: str  # that the text has. It is float32 for a 16-bit step that follows a float32 value
    precedence: int = _ATOM

    def at(self, precedence: int) -> str:
        """As an operand that must bind at least this tightly."""
        return bracketed(self.text, self.precedence, precedence)

    def cast(self, dtype: str) -> _Term:
        return _Term(f"cast({self.text}, {dtype})", dtype)


class Call(NamedTuple):
    """A function of the language, which is printed in place of the several steps that it stands for."""

    name: str
    operand: int


def formula_text(
    flow: Dataflow, names: Mapping[int, str], results: Sequence[int], calls: Mapping[int, Call] | None = None
) -> str:
    """What computes `results` from the steps that have `names`. Both are tensors as `flow.stored` gives them.

    `calls` are by the last of their steps.
    """
    calls = calls or {}
    steps = [step._replace(inputs=(calls[i].operand,)) if i in calls else step for i, step in enumerate(flow.steps)]
    own = [i for i in needed(steps, results, names) if i not in names]
    uses = Counter([*results, *(operand for i in own for operand in steps[i].inputs)])
    free_names = (name for name in (f"h{i}" for i in itertools.count(1)) if name not in names.values())
    terms = {index: _Term(name, flow.stored(index).dtype) for index, name in names.items()}
    statements = []
    for index in own:
        step = steps[index]
        is_only_stored = index in results and uses[index] == 1
        operands = [terms[i] for i in step.inputs]
        if index in calls:
            term = _Term(f"{calls[index].name}({operands[0].text})", operands[0].dtype)
        else:
            term = _term(flow, index, operands, is_only_stored)
        is_repeated = uses[index] > 1 and step.kind != "const" and not term.text.isidentifier()
        if is_repeated or (len(term.text) > _LONGEST_TERM and not is_only_stored):
            name = next(free_names)
            statements.append(f"{name} = {term.text}")
            term = _Term(name, term.dtype)
        terms[index] = term
    stored = [_as(terms[i], flow.stored(i).dtype) for i in results]
    return "; ".join([*statements, ", ".join(term.text for term in stored)])


def _as(term: _Term, dtype: str) -> _Term:
    return term if term.dtype == dtype else term.cast(dtype)


def _term(flow: Dataflow, index: int, operands: Sequence[_Term], is_only_stored: bool) -> _Term:
    step = flow.steps[index]
    family = step.primitive.family
    if step.primitive is TOP_INDICES and step.dtype == "int64":
        return _Term(_ranking(step.attrs, operands[0], wants_values=False), step.dtype)
    if step.primitive is TAKE_ALONG:
        indices = flow.steps[step.inputs[1]]
        if indices.primitive is TOP_INDICES and indices.inputs == step.inputs[:1]:
            return _Term(_ranking(indices.attrs, operands[0], wants_values=True), operands[0].dtype)
    if step.custom or step.kind.removeprefix("reduce_") not in _SPELLED:
        raise UnsupportedError(f"a function with the step {step.kind} cannot be split; plan its kernels one by one")
    if step.kind == "const":
        text = repr(bool(step.attrs.value) if step.dtype == "bool" else step.attrs.value)
        return _Term(text, step.dtype, _SIGN if text.startswith("-") else _ATOM)
    if step.kind == "cast":
        return _cast(step, operands[0], is_only_stored)
    if family is Family.PRODUCT:
        return _product(step, *operands)
    follows_wide = step.dtype in NARROW_FLOATS and any(operand.dtype == WIDE for operand in operands)
    dtype = WIDE if follows_wide else step.dtype
    if family is Family.POINTWISE:
        return _pointwise(flow, step, operands, dtype)
    if family is Family.REDUCTION:
        return _Term(f"{step.kind.removeprefix('reduce_')}({operands[0].text}, axis={_axes(step.attrs.axes)})", dtype)
    return _Term(_move(step, flow.shapes[step.inputs[0]], flow.shapes[index], operands), dtype)


def _cast(step: Step, operand: _Term, is_only_stored: bool) -> _Term:
    if step.attrs == UNROUNDED:
        return operand if dtypes.is_float(operand.dtype) else operand.cast(WIDE)
    if is_only_stored or step.dtype not in NARROW_FLOATS:  # a store rounds by itself
        return _as(operand, step.dtype)
    return operand.cast(step.dtype)


def _product(step: Step, a: _Term, b: _Term) -> _Term:
    """The text `a @ b` has its factors' dtype in name, and the step has that of the sums."""
    left = f"{a.at(_ATOM)}.mT" if step.attrs.transpose_a else a.at(_PRODUCT)
    right = f"{b.at(_ATOM)}.mT" if step.attrs.transpose_b else b.at(_SIGN)
    return _Term(f"{left} @ {right}", a.dtype if a.dtype in NARROW_FLOATS else step.dtype, _PRODUCT)


def _pointwise(flow: Dataflow, step: Step, operands: Sequence[_Term], dtype: str) -> _Term:
    if step.dtype == WIDE:  # the sums of `product`
        operands = [_as(each, WIDE) if each.dtype in NARROW_FLOATS else each for each in operands]
    if step.kind == "neg":
        return _Term(f"-{operands[0].at(_ATOM)}", dtype, _SIGN)
    if step.kind in _INFIX:
        sign, precedence = _INFIX[step.kind]
        left, right = operands
        return _Term(f"{left.at(max(precedence, _SUM))} {sign} {right.at(precedence + 1)}", dtype, precedence)
    call = _Term(f"{_FUNCTION_NAMES.get(step.kind, step.kind)}({', '.join(each.text for each in operands)})", dtype)
    chooses_constants = step.kind == "where" and all(flow.steps[i].kind == "const" for i in step.inputs[1:])
    return call.cast(step.dtype) if chooses_constants and step.dtype in NARROW_FLOATS else call


def _ranking(attrs: RankAttrs, x: _Term, wants_values: bool) -> str:
    if attrs.kept is None:
        return f"{'sort' if wants_values else 'argsort'}({x.text}, axis={attrs.axis}, descending={attrs.descending})"
    return f"topk({x.text}, {attrs.kept}, axis={attrs.axis}, largest={attrs.descending})[{0 if wants_values else 1}]"


def _axes(axes: tuple[int, ...]) -> str:
    return str(axes[0] if len(axes) == 1 else axes)


def _move(step: Step, source: Sequence[Any], shape: Sequence[Any], operands: Sequence[_Term]) -> str:
    x = operands[0]
    attrs = step.attrs
    if step.kind == "reshape":
        return f"reshape({x.text}, {tuple(shape)})"
    if step.kind == "concat":
        return f"concat([{', '.join(each.text for each in operands)}], axis={attrs.axis})"
    if step.kind == "transpose":
        rank = len(shape)
        swaps_last_axes = attrs.perm == (*range(rank - 2), rank - 1, rank - 2)
        return f"{x.at(_ATOM)}.mT" if swaps_last_axes else f"transpose({x.text}, {attrs.perm})"
    if step.kind == "gather":
        return f"{x.at(_ATOM)}[{':, ' * attrs.axis}{operands[1].text}]"
    if step.kind == "split":
        return f"split({x.text}, {attrs.parts}, axis={attrs.axis})[{attrs.part}]"
    steps = attrs.steps if step.kind == "strided_slice" else (1,) * len(shape)
    cuts = map(_slice, source, attrs.starts, shape, steps)
    return f"{x.at(_ATOM)}[{', '.join(cuts) or '...'}]"


def _slice(extent: int, start: int, length: int, step: int) -> str:
    stop = start + length * step
    bounds = f"{start if start or step < 0 else ''}:{stop if 0 <= stop < extent else ''}"
    return bounds if step == 1 else f"{bounds}:{step}"
