"""The core level of cost: how far one core's pipes overlap, given the buffers between them.

In a steady loop each iteration takes the longest of: one pipe's work, and the time a buffer is held over its copies.
The first iteration overlaps with nothing, which is the fill and the drain.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from npuplan.expr import Num, maximum, minimum, total
from npuplan.pricing import Price, Pricing
from npuplan.program import Block, Buffer, Call, Kernel, Let, Loop, Section, When
from npuplan.registry import Blame
from npuplan_ascendc.cost import stock_calls
from npuplan_ascendc.cost.chip_level import VECTOR_SIDE

if TYPE_CHECKING:
    from npuplan import Target


K = TypeVar("K")
FREE = Price()


@dataclass(frozen=True)
class Span:
    """A statement or block on the busiest core. Alone it takes `period` plus its `slack`; repeated, only `period`."""

    period: Num
    busy: Mapping[str, Num]
    slack: Mapping[object, Num] = field(default_factory=dict)  # by cause: latencies on one pipe overlap
    touches: Mapping[Buffer, frozenset[str]] = field(default_factory=dict)
    traffic: Mapping[tuple[Buffer, bool], Num] = field(default_factory=dict)  # bytes on the average core
    pipes: frozenset[str] = frozenset()
    core: str = ""
    barrier: bool = False
    waste: Mapping[bool, Num] = field(default_factory=dict)  # bytes as the traffic, by whether they are written
    drain: Num = 0  # what is left to do once the last bytes have arrived from GM
    stall: Num = 0  # of a call that streams: the time for which it holds up the statements around it
    loaded_at: str | None = None  # of a whole kernel: the file:line of a load whose value its time depends on

    @property
    def alone(self) -> Num:
        return self.period + total(self.slack.values())


# A span serves every state of L2, and a stock kernel's estimate needs our own kernel's too. Each is kept, by its
# overheads, for as long as its kernel and its target live.
_SPANS: WeakKeyDictionary[Kernel, WeakKeyDictionary[Target, dict[Hashable, Span]]] = WeakKeyDictionary()


def core_span(kernel: Kernel, target: Target, overheads: Mapping[str, Num]) -> Span:
    """The whole kernel on one core. `overheads` are a stock kernel's; they are empty for our own."""
    by_target = _SPANS.setdefault(kernel, WeakKeyDictionary())
    spans = by_target.setdefault(target, {})
    key = tuple(overheads.items())
    if key not in spans:
        spans[key] = _whole_kernel(kernel, target, overheads)
    return spans[key]


def _whole_kernel(kernel: Kernel, target: Target, overheads: Mapping[str, Num]) -> Span:
    pricing = Pricing(kernel, target, overheads, stand_in=False)
    span = _block(kernel.body, pricing, "")
    if overheads and kernel.stock_calls:
        span = _with_vector_work(span, stock_calls.vector_cycles(pricing))
    figures = (span.alone, span.drain, *span.busy.values(), *span.traffic.values(), *span.waste.values())
    loaded_at = pricing.loaded_at(*figures)
    if loaded_at is None:
        return span
    return replace(_block(kernel.body, Pricing(kernel, target, overheads), ""), loaded_at=loaded_at)


def _with_vector_work(span: Span, cycles: Num) -> Span:
    """More work for a vector pipe that nothing hides, shared evenly by the tiles."""
    busy = _summed([span.busy, {"V": cycles}])
    return replace(span, period=span.period + cycles, busy=busy, drain=span.drain * (1 + cycles / (span.busy["V"] + 1)))


def _call(call: Call, pricing: Pricing, prefix: str) -> Span | None:
    """None for a call that costs nothing."""
    record = pricing.target.registry.instructions()[call.name]
    with Blame(pricing.target.registry, "the price of", record):
        price = record.price(call, pricing)
        own = record.pipe(call)
    if call.result is not None:
        pricing.loaded[call.result.args[0]] = call.source
    if price == FREE and not call.on_chip:
        return None
    pipe = prefix + own
    busy = pricing.busy(price, own)
    pipes = frozenset({pipe})
    return Span(
        period=busy,
        busy=_summed([{pipe: busy}, {prefix + "S": price.issue}]),
        slack={pipe: price.latency},
        touches={view.buffer: pipes for view in call.on_chip if not price.streams},
        traffic=_summed({(each.tensor, each.write): each.bytes} for each in price.transfers),
        pipes=pipes if busy != 0 else frozenset(),
        barrier=price.barrier,
        waste=_summed({each.write: each.waste} for each in price.transfers),
        drain=0 if any(not each.write for each in price.transfers) else busy,
        stall=price.stall,
    )


def _summed(maps: Iterable[Mapping[K, Num]]) -> dict[K, Num]:
    parts: dict[K, list[Num]] = {}
    for each in maps:
        for key, value in each.items():
            parts.setdefault(key, []).append(value)
    return {key: total(values) for key, values in parts.items()}


def _repeated(span: Span, busiest: Num, mean: Num, slack: Num) -> Span:
    """The span run `busiest` times on the busiest core and `mean` times on average, with its slack `slack` times."""
    busy = {pipe: busiest * cycles for pipe, cycles in span.busy.items()}
    traffic = {key: mean * size for key, size in span.traffic.items()}
    slacks = {cause: slack * cycles for cause, cycles in span.slack.items()}
    drain = span.drain * (slack if traffic else busiest)
    period = busiest * span.period
    waste = {write: mean * size for write, size in span.waste.items()}
    stall = busiest * span.stall
    return replace(span, period=period, busy=busy, traffic=traffic, slack=slacks, waste=waste, drain=drain, stall=stall)


def _share(branch: When, pricing: Pricing) -> Num:
    """How often a branch is taken. A loaded value in the condition leaves it unknown, unless it is stated."""
    loaded_at = None if branch.stated else pricing.loaded_at(branch.condition)
    return pricing.unknown_share(loaded_at) if loaded_at else pricing.mean(branch.share)


def _block(block: Block, pricing: Pricing, prefix: str, looped: bool = False) -> Span:
    spans = []
    for statement in block:
        if isinstance(statement, Let):
            pricing.bind(statement.var, statement.mean, statement.most)
            if loaded_at := pricing.loaded_at(statement.value):  # a mean does not say how often it takes a branch
                pricing.loaded[statement.var.args[0]] = loaded_at
        elif isinstance(statement, Call):
            if span := _call(statement, pricing, prefix):
                spans.append(span)
        elif isinstance(statement, Loop):
            pricing.bind(statement.var, (statement.busiest - 1) / 2, 0)
            body = _block(statement.body, pricing, prefix, looped=True)
            spans.append(_repeated(body, pricing.mean(statement.busiest), pricing.mean(statement.mean), slack=1))
        elif isinstance(statement, When):
            share = _share(statement, pricing)
            if share != 0:
                body = _block(statement.body, pricing, prefix)
                spans.append(_repeated(body, share, share, slack=minimum(share, 1)))
        elif isinstance(statement, Section):
            soc = pricing.target.soc
            apart = statement.core == "vector" and pricing.kernel.core == "mix"
            body = _block(statement.body, pricing, VECTOR_SIDE if apart else "")
            cores = max(soc.vector_cores // soc.cube_cores, 1) if apart else 1
            spans.append(replace(_repeated(body, busiest=1, mean=cores, slack=1), core=statement.core))
    return spans[0] if len(spans) == 1 else _sequence(spans, looped)


def _slack(spans: Iterable[Span]) -> dict[object, Num]:
    slack: dict[object, Num] = {}
    for span in spans:
        for cause, cycles in span.slack.items():
            slack[cause] = maximum(slack[cause], cycles) if cause in slack else cycles
    return slack


def _longest_chain(spans: list[Span]) -> Num:
    """Cube and vector cores work side by side; everything else is in series."""
    cores = dict.fromkeys(span.core for span in spans if span.core) or ("",)
    return maximum(*(total(span.period for span in spans if span.core in ("", core)) for core in cores))


def _touches(spans: list[Span]) -> dict[Buffer, frozenset[str]]:
    touches: dict[Buffer, frozenset[str]] = {}
    for span in spans:
        for buffer, users in span.touches.items():
            touches[buffer] = touches.get(buffer, frozenset()) | users
    return touches


def _buffer_limits(spans: list[Span], touches: Mapping[Buffer, frozenset[str]]) -> Iterator[Num]:
    """For each buffer that passes between pipes, the time that it is held, divided by its copies."""
    for buffer, users in touches.items():
        places = [i for i, span in enumerate(spans) if buffer in span.touches]
        if len(users) > 1 and len(places) > 1:
            # A copy shares its pipe with the other copies of this iteration, and its consumer waits for them all.
            holders = [span for span in spans[: places[-1] + 1] if span.pipes & users]
            latency = total(cycles for cause, cycles in _slack(holders).items() if cause in users)
            # Between a cube core and its vector cores, a buffer is two slots that alternate.
            sides = {user.startswith(VECTOR_SIDE) for user in users}
            yield (total(span.period for span in holders) + latency) / (buffer.copies * len(sides))


def _drain(spans: list[Span]) -> Num:
    """The work from the last span that reads GM onwards."""
    readers = [i for i, span in enumerate(spans) if any(not write for _, write in span.traffic)]
    return total(span.drain for span in spans[max(readers, default=0) :])


def _sequence(spans: list[Span], looped: bool) -> Span:
    """Statements in order, which overlap as far as their pipes and buffers allow."""
    busy = _summed(span.busy for span in spans)
    slack = _slack(spans)
    chain = _longest_chain(spans)
    pipes = frozenset().union(*(span.pipes for span in spans))
    touches = _touches(spans)
    drain = _drain(spans)
    if any(span.barrier for span in spans):
        phases = [list(phase) for _, phase in groupby(spans, lambda span: span.barrier)]
        period = total(map(_longest_chain, phases)) + total(slack.values())
        on_cube = [phase for phase in phases if any(span.core == "cube" for span in phase)]
        if on_cube:  # the cube cores read the bulk of the data, so the memory idles in the other phases
            drain = maximum(drain, period - total(map(_longest_chain, on_cube)))
        slack = {}
    elif len(pipes) > 1:
        on_several_pipes = _longest_chain([span for span in spans if len(span.pipes) > 1])
        on_several_pipes += total(span.stall for span in spans)
        period = _longest([*busy.values(), on_several_pipes, *_buffer_limits(spans, touches)])
        # In a loop's body the cube and vector cores are stages of one pipeline, so its first pass takes them in series.
        first_pass = total(span.period for span in spans) if looped else chain
        fill = object()  # a cause of its own, which overlaps with no other slack
        slack[fill] = maximum(first_pass, busy.get("S", 0)) - period
    else:
        period = _longest([chain, *busy.values()])
    traffic = _summed(span.traffic for span in spans)
    waste = _summed(span.waste for span in spans)
    return Span(period, busy, slack, touches, traffic, pipes, waste=waste, drain=drain)


def _longest(limits: list[Num]) -> Num:
    return maximum(*(limit for limit in limits if limit != 0), 0)
