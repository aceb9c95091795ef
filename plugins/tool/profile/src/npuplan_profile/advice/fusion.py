"""Neighbouring kernels that one kernel would compute in less time."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import npuplan
from npuplan import Plan
from npuplan.errors import Error
from npuplan.fusion import as_formula, equal_calls, spelled_operator
from npuplan.graph import Family
from npuplan.planning import CacheState, OperatorSequence
from npuplan_profile.advice import chains
from npuplan_profile.advice.calls import Calls, Places
from npuplan_profile.advice.chains import Chain, Member
from npuplan_profile.advice.pricing import Pricer, error_ratio, time_us
from npuplan_profile.advice.record import FUSION, Advice

# Our own limits, which keep the search to seconds.
MAX_CHAIN_KERNELS = 12
MAX_FORMULAS = 32
# Our choice, well inside any prediction's error. Beside a far longer vector kernel, others are not worth a trace.
_LEAST_SHARE_OF_LONGEST = 0.05
# A rotary embedding computes both of one table of angles, so neither reads the other.
_SIBLINGS = frozenset({"Sin", "Cos"})


class _Prediction(NamedTuple):
    """A chain's time as separate kernels, each with its best tiling."""

    separate_us: float
    product_us: float  # of `separate_us`; a fused kernel has the same product, and the same error in it


class _Attempt(NamedTuple):
    """The next part to try, of the members `within` a chain that no advice has taken."""

    chain: Chain
    starts: Places
    within: range
    part: range

    @classmethod
    def whole(cls, chain: Chain, starts: Places, within: range) -> _Attempt:
        return cls(chain, starts, within, within)

    def following(self) -> _Attempt:
        """Parts are tried from the longest to the shortest, and those of one length from the first to the last."""
        if self.part.stop < self.within.stop:
            return self._replace(part=range(self.part.start + 1, self.part.stop + 1))
        return self._replace(part=self.within[: len(self.part) - 1])


def fusions(calls: Calls, pricer: Pricer, notes: list[str]) -> Iterator[Advice]:
    search = _Search(calls, pricer)
    # Chains take turns, so that the many parts of a long one cannot use up the formulas of the others.
    waiting = deque(_Attempt.whole(chain, starts, range(len(chain.members))) for chain, starts in search.chains())
    while waiting:
        attempt = waiting.popleft()
        advice, later = search.attempt(attempt)
        if advice:
            yield advice
        waiting.extend(each for each in later if len(each.part) > 1)
    if search.is_cut_short:
        notes.append(f"Only {MAX_FORMULAS} fusions were tried, those of the kernels that took longest.")


class _Search:
    def __init__(self, calls: Calls, pricer: Pricer) -> None:
        self.calls = calls
        self.pricer = pricer
        self.is_cut_short = False
        self._formulas_left = MAX_FORMULAS
        self._members: dict[int, Member | None] = {}

    def chains(self) -> list[tuple[Chain, Places]]:
        """Each distinct chain that is worth a formula, and the places at which it starts. The longest time first."""
        places: dict[tuple[int, ...], list[Places]] = defaultdict(list)
        found: dict[tuple[int, ...], Chain] = {}
        for rows, starts in self._linked_runs().items():
            if self._is_worth_trying(rows, len(starts)):
                for offset, chain in self._chains_in(rows):
                    key = rows[offset : offset + len(chain.members)]
                    found[key] = chain
                    places[key].append(np.array(starts) + offset)
        merged = {key: np.sort(np.concatenate(each)) for key, each in places.items()}
        longest_first = sorted(found, key=lambda key: -self._call_us(key) * len(merged[key]))
        return [(found[key], merged[key]) for key in longest_first]

    def _call_us(self, rows: Sequence[int]) -> float:
        return sum(self.calls.rows[index].call_us for index in rows)

    def _is_worth_trying(self, rows: Sequence[int], count: int) -> bool:
        return self._call_us(rows) * count > self.calls.least_saving_us

    def _linked_runs(self) -> dict[tuple[int, ...], list[int]]:
        """The starts of each distinct run of calls, in which each call may read an output of the one before."""
        calls = self.calls
        is_linked = calls.has_free_neighbour() & calls.may_feed_next()
        is_linked[is_linked] = calls.pairs_where(is_linked, self._may_pass)
        edges = np.diff(np.pad(is_linked.astype(np.int8), 1))
        runs = defaultdict(list)
        firsts = np.flatnonzero(edges > 0)
        lasts = np.flatnonzero(edges < 0)
        for first, last in zip(map(int, firsts), map(int, lasts), strict=True):
            for start in range(first, last, MAX_CHAIN_KERNELS):
                rows = calls.order[start : min(start + MAX_CHAIN_KERNELS, last + 1)]
                runs[tuple(rows.tolist())].append(start)
        return runs

    def _may_pass(self, first: int, second: int) -> bool:
        """A product can only begin a chain, since its kernel takes in only what follows it."""
        if self.calls.rows[first].written.isdisjoint(self.calls.rows[second].read):
            return False
        producer = self._member(first)
        consumer = self._member(second)
        if producer is None or consumer is None:
            return False
        return not consumer.has(Family.PRODUCT) and {producer.name, consumer.name} != _SIBLINGS

    def _member(self, index: int) -> Member | None:
        if index not in self._members:
            self._members[index] = chains.member(self.calls.rows[index], self.pricer.target)
        return self._members[index]

    def _chains_in(self, rows: Sequence[int]) -> Iterator[tuple[int, Chain]]:
        """With the offset of each."""
        members = [each for each in map(self._member, rows) if each]
        offset = 0
        while offset < len(members):
            chain = chains.chain_from(members[offset:])
            if len(chain.members) > 1:
                yield offset, chain
            offset += len(chain.members)

    def attempt(self, attempt: _Attempt) -> tuple[Advice | None, list[_Attempt]]:
        """The advice if the part is worth fusing, and what to try next: what is left on each side, or another part."""
        chain, starts, within, part = attempt
        advice = self._fused(chain, part, starts)
        if advice is None:
            return None, [attempt.following()]
        self.calls.take(starts + part.start, len(part))
        sides = (range(within.start, part.start), range(part.stop, within.stop))
        return advice, [_Attempt.whole(chain, starts, side) for side in sides]

    def _fused(self, chain: Chain, part: range, starts: Places) -> Advice | None:
        members = chain.members[part.start : part.stop]
        count = len(starts)
        measured_us = sum(each.row.call_us for each in members)
        if not self._may_gain(members, count):
            return None
        if not self._formulas_left:
            self.is_cut_short = True
            return None
        self._formulas_left -= 1
        try:
            sequence, assumed = chains.fusable(chain, part, self.calls, starts)
            before = self._separate(sequence, members)
        except Error:
            return None
        formula = self._formula_plan(sequence)
        stock = self._stock_plan(sequence)
        for plan in filter(None, (formula, stock)):
            saving_us = self._saving_us(members, before, plan) * count
            if saving_us > self.calls.least_saving_us:
                break
        else:
            return None
        stock_operator = stock.op if stock else spelled_operator(sequence)
        expr = plan.job.operator.summary if plan is formula else None
        inputs = tuple(f"{each.name}={each.tensor}" for each in sequence.inputs)
        kernels = tuple(each.row.kernel.type for each in members)
        return Advice(
            FUSION,
            kernels,
            inputs,
            count,
            _action(kernels, stock_operator, is_formula=plan is formula),
            measured_us,
            total_us=count * measured_us,
            saving_us=saving_us,
            predicted_us=plan.time_us,
            command=self.pricer.formula_command(expr, inputs) if expr else self.pricer.stock_command(plan),
            expr=expr,
            stock_operator=stock_operator,
            assumed=assumed,
            places=tuple(each.row.index for each in members),
        )

    def _may_gain(self, members: Sequence[Member], count: int) -> bool:
        """Judged by the measured times alone. A product can take in what follows it, but no reduction."""
        times_us = [each.row.call_us for each in members]
        if members[0].has(Family.PRODUCT):
            reduces = any(each.has(Family.REDUCTION) for each in members)
            return not reduces and sum(times_us[1:]) * count > self.calls.least_saving_us
        others_us = sum(times_us) - max(times_us)
        return others_us > _LEAST_SHARE_OF_LONGEST * max(times_us) and others_us * count > self.calls.least_saving_us

    def _separate(self, sequence: OperatorSequence, members: Sequence[Member]) -> _Prediction:
        """From a cold L2, as the fused kernel is planned. Each kernel finds there what the earlier ones left."""
        target = self.pricer.target

        def tiling_us(index: int, cache: CacheState) -> float:
            return time_us(sequence.calls[index].job(target).plans({}, cache)[0])

        timed = sequence.carry(target, tiling_us)
        times_us = [time or 0 for time in timed.times_us]
        product_us = times_us[0] if members[0].has(Family.PRODUCT) else 0
        return _Prediction(sum(times_us) + timed.write_back_us, product_us)

    def _formula_plan(self, sequence: OperatorSequence) -> Plan | None:
        """None unless the sequence is one kernel."""
        try:
            return as_formula(sequence).job(self.pricer.target).plans({})[0]
        except Error:
            return None

    def _stock_plan(self, sequence: OperatorSequence) -> Plan | None:
        target = self.pricer.target
        for call in equal_calls(sequence, target.registry):
            with contextlib.suppress(Error):
                tensors = [each.tensor for each in call.reads]
                return npuplan.plan(call.operator, tensors, attrs=call.attrs, stock=True, target=target)
        return None

    def _saving_us(self, members: Sequence[Member], before: _Prediction, after: Plan) -> float:
        """For one call. Zero if the prediction's error could explain it."""
        if after.band_us is None:
            return 0.0
        changed_us = max(time_us(after) - before.product_us, 0)
        if changed_us * error_ratio(after) >= before.separate_us - before.product_us:
            return 0.0
        saving_us = self.pricer.saving_us(sum(each.row.tiled_us for each in members), before.separate_us, after)
        # Fusing does not make a product faster.
        return min(saving_us, sum(each.row.tiled_us for each in members if not each.has(Family.PRODUCT)))


def _action(kernels: Sequence[str], stock_operator: str | None, is_formula: bool) -> str:
    chain = " + ".join(kernels)
    if not is_formula:
        return f"Call the vendor's {stock_operator} in place of {chain}."
    emit = "`npuplan emit` with the same --expr writes the kernel."
    if stock_operator:
        return f"Fuse {chain}: the vendor's {stock_operator} does the same, or {emit}"
    return f"Fuse {chain}: {emit}"
