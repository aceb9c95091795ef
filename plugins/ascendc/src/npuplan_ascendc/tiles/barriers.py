"""Gives a paradigm's kernel the barriers and flags that the compiler's auto-sync would, so that it needs no auto-sync.

Those are a PipeBarrier between dependent vector calls, and a flag between the scalar unit's access to UB and another
pipe's. Dependences are found by buffer, not by byte. The schedule itself orders everything else, mostly with queues.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from npuplan.expr import Num, total
from npuplan.hardware import FETCH, QueueLimit, SyncRules
from npuplan.program import Block, Buffer, Call, Kernel, Loop, QueueOp, Section, Statement, View, When, walk

if TYPE_CHECKING:
    from npuplan import Target

_SCALAR_EVENTS = ("V_S", "MTE2_S", "MTE3_S", "S_V", "S_MTE2", "S_MTE3")
_VECTOR_BARRIER = "V_V"


class Access(NamedTuple):
    """One use of a buffer, as one end of an event."""

    event: str
    buffer: Buffer
    handle: str  # which of a queue's buffers, where the queue keeps those apart; else empty
    writes: bool

    def conflicts(self) -> list[Access]:
        """The earlier uses that this one must wait for: a write and, if it is a write itself, a read."""
        earlier_writes = (True, False) if self.writes else (True,)
        return [Access(self.event, self.buffer, self.handle, writes) for writes in earlier_writes]


@dataclass(frozen=True)
class Effects:
    """What some statements mean to those around them."""

    entering: frozenset[Access] = frozenset()  # on an event's second pipe, with no such event before them
    leaving: frozenset[Access] = frozenset()  # on an event's first pipe, with no such event after them
    events: frozenset[str] = frozenset()  # those that are certainly set and waited for

    def then(self, later: Effects) -> Effects:
        if later is _NO_EFFECTS:
            return self
        entering = {each for each in later.entering if each.event not in self.events}
        leaving = {each for each in self.leaving if each.event not in later.events}
        return Effects(self.entering | entering, later.leaving | leaving, self.events | later.events)

    def needs(self, later: Effects) -> list[str]:
        """The events that must stand between these statements and the later ones."""
        found = {use.event for use in later.entering if not self.leaving.isdisjoint(use.conflicts())}
        return sorted(found)


_NO_EFFECTS = Effects()


class _Pass:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.records = target.registry.instructions()
        self.rules = target.arch.facts.sync
        self.events = frozenset(
            _SCALAR_EVENTS if self.rules.ordered_vector_pipe else (*_SCALAR_EVENTS, _VECTOR_BARRIER)
        )
        self.has_sections = kernel.core == "mix" and target.arch.facts.split_cores
        self.queued_handles = self._queued_handles()

    def _operands(self, call: Call) -> Iterator[tuple[View, bool]]:
        """Each tensor in UB that the call or its body uses, and whether it may be written."""
        for each in (call, *walk(call.body)):
            if isinstance(each, Call):
                for name, argument in each.args.items():
                    views = argument if isinstance(argument, tuple | list) else [argument]  # MrgSort takes several
                    for view in views:
                        if isinstance(view, View) and view.buffer.memory == "UB":
                            yield view, self.records[each.name].may_write(name)

    def _queued_handles(self) -> set[str]:
        """The handles that the vector pipe gets only after a wait, of queues whose other handles it never uses.

        A queue's flags then order the vector calls on one handle after those on the buffer's earlier handles.
        """
        waited = set()
        others = set()
        for each in walk(self.kernel.body):
            if isinstance(each, QueueOp) and each.action in ("AllocTensor", "DeQue"):
                ends = self.rules.queue_ends(each.view.buffer.position)
                waiting = ends.producer if each.action == "AllocTensor" else ends.consumer
                if waiting == "V" and ends.producer != ends.consumer:
                    waited.add((each.view.buffer, each.view.name))
            elif isinstance(each, Call) and self.records[each.name].pipe(each) == "V":
                others |= {view.buffer for view, _ in self._operands(each) if (view.buffer, view.name) not in waited}
        return {name for buffer, name in waited if buffer not in others}

    def _call(self, call: Call) -> Effects:
        if call.name == "SyncAll" or (call.name == "PipeBarrier" and call.args["pipe"] == "ALL"):
            return Effects(events=self.events)
        if call.name == "PipeBarrier" and call.args["pipe"] == "V":
            return Effects(events=frozenset({_VECTOR_BARRIER}))
        pipe = self.records[call.name].pipe(call)
        operands = list(self._operands(call))
        if not operands:
            return _NO_EFFECTS
        waiting = [event for event in self.events if event.endswith(f"_{pipe}")]
        setting = [event for event in self.events if event.startswith(f"{pipe}_")]
        return Effects(frozenset(self._accesses(waiting, operands)), frozenset(self._accesses(setting, operands)))

    def _accesses(self, events: Iterable[str], operands: Sequence[tuple[View, bool]]) -> Iterator[Access]:
        for event in events:
            for view, writes in operands:
                by_handle = event == _VECTOR_BARRIER and view.name in self.queued_handles
                yield Access(event, view.buffer, view.name if by_handle else "", writes)

    def _fences(self, events: Sequence[str], on_vector_core: bool) -> tuple[Block, Effects]:
        if not events:
            return (), _NO_EFFECTS
        calls: list[Statement] = []
        covered = set(events)
        # The scalar unit issues every call, so once it has waited for the vector pipe, no barrier is needed.
        for event in sorted(covered - {_VECTOR_BARRIER} if "V_S" in covered else covered):
            if event == _VECTOR_BARRIER:
                calls.append(Call("PipeBarrier", {"pipe": "V"}, __file__))
            else:
                calls += [Call(name, {"event": event, "id": FETCH}, __file__) for name in ("SetFlag", "WaitFlag")]
        if "V_S" in covered:
            covered.add(_VECTOR_BARRIER)
        if calls and not on_vector_core:
            calls = [Section("vector", tuple(calls))]
        return tuple(calls), Effects(events=frozenset(covered))

    def _statement(self, statement: Statement, on_vector_core: bool) -> tuple[Statement, Effects]:
        if isinstance(statement, Call):
            return statement, self._call(statement)
        if isinstance(statement, Section) and self.has_sections:
            if statement.core != "vector":
                return statement, _NO_EFFECTS
            body, effects = self.block(statement.body, on_vector_core=True)
            return replace(statement, body=body), effects
        if isinstance(statement, Loop | When | Section):
            body, effects = self.block(statement.body, on_vector_core)
            if isinstance(statement, Loop):  # one iteration follows another
                fences, fenced = self._fences(effects.needs(effects), on_vector_core)
                body = (*fences, *body)
                effects = fenced.then(effects)
            # The body may not run at all, so its events order nothing around it.
            return replace(statement, body=body), replace(effects, events=frozenset())
        return statement, _NO_EFFECTS

    def block(self, block: Block, on_vector_core: bool) -> tuple[Block, Effects]:
        statements: list[Statement] = []
        so_far = _NO_EFFECTS
        for statement in block:
            statement, effects = self._statement(statement, on_vector_core)
            fences, fenced = self._fences(so_far.needs(effects), on_vector_core)
            statements += [*fences, statement]
            so_far = _without_returned(so_far.then(fenced).then(effects), statement)
        return tuple(statements), so_far


def _without_returned(effects: Effects, statement: Statement) -> Effects:
    """Once the vector pipe has handed a buffer on, the queue orders its next use."""
    if not isinstance(statement, QueueOp) or statement.action not in ("EnQue", "FreeTensor"):
        return effects
    return replace(effects, leaving=frozenset(each for each in effects.leaving if each.handle != statement.view.name))


def _queue_limits(kernel: Kernel, rules: SyncRules) -> Iterator[tuple[Num, str]]:
    """The conditions that event ids put on the numbers of buffers. A flag with a fetched id needs one id spare."""
    flags = (each for each in walk(kernel.body) if isinstance(each, Call) and each.name == "SetFlag")
    fetched = {flag.args["event"] for flag in flags if flag.args["id"] == FETCH}
    buffers: dict[QueueLimit, list[Num]] = {}
    for queue in (buffer for buffer in kernel.buffers if buffer.kind == "queue"):
        if limit := rules.queue_limit(queue.position):
            if rules.queue_takes_ids(queue.position) and rules.queue_ends(queue.position).freed in fetched:
                limit = limit._replace(available=limit.available - 1)
            buffers.setdefault(limit, []).append(queue.copies)
    for limit, copies in buffers.items():
        yield total(copies) <= limit.available, f"no more queue buffers than the {limit.available} {limit.resource}"


def synchronised(kernel: Kernel, target: Target) -> Kernel:
    """The kernel with its own barriers and flags, and with the limits that its queues' event ids put on a tiling."""
    inserter = _Pass(kernel, target)
    body, _ = inserter.block(kernel.body, on_vector_core=not inserter.has_sections)
    kernel = replace(kernel, body=body)
    limits = [(met, meaning) for met, meaning in _queue_limits(kernel, inserter.rules) if met is not True]
    return replace(kernel, requires=(*kernel.requires, *limits))
