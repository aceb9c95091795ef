"""One schedule's search as C++ loops, printed from the expressions that the planner evaluates.

There is a loop for each knob's steps. Every value is computed, and every condition checked, in the outermost loop
that fixes it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from npuplan.expr import CONDITIONS, Expr, Num, eq, every, nodes, substitute, var, variables, where
from npuplan.planner import Job
from npuplan.program import Kernel, Knob, Let, Loop, walk
from npuplan.search import IS_STOCK, conditions
from npuplan_codegen.spelling import ATOM, HostSpeller, Text
from npuplan_codegen.text import Names, camel, indented, prose

_LONGEST = 80  # characters of a part that is still spelt where it is used


@dataclass(frozen=True)
class Search:
    """`stock` says that the function is a template, whose other form tries the vendor's tiling."""

    body: str
    stock: bool


def search(
    job: Job, kernel: Kernel, warm: bool, pins: Mapping[str, int], sizes: Mapping[str, str], results: Mapping[str, Num]
) -> Search:
    """`sizes` are the members of `sizes` by name, and `results` what to record in `best` of a faster tiling."""
    return _Loops(job, kernel, warm, pins, sizes, results).search()


def possible(job: Job, kernel: Kernel, known: Mapping[str, Num]) -> bool:
    """False if what is already known rules every tiling out."""
    ranges = [bound for knob in kernel.knobs for bound in _range(knob, known)]
    try:
        return all(
            substitute(met, known) != 0 for met in (*ranges, *(met for met, _ in conditions(kernel, job.target.soc)))
        )
    except ZeroDivisionError:
        return False


def _range(knob: Knob, pins: Collection[str]) -> Iterator[Num]:
    value = var(knob.name, multiple=knob.multiple)
    yield every(knob.low <= value, value <= knob.high)
    if knob.name in pins:
        yield eq(var(knob.name) % knob.multiple, 0)


class _Loops(HostSpeller):
    def __init__(
        self, job: Job, kernel: Kernel, warm: bool, pins: Mapping[str, int], sizes: Mapping[str, str],
        results: Mapping[str, Num],
    ) -> None:  # fmt: skip
        super().__init__(self._name)
        self.kernel, self.pins, self.sizes, self.results = kernel, pins, sizes, results
        self.names = Names(("sizes", "best", "cycles"))
        self.estimate = job.estimate(kernel, warm)
        self.free = [knob for knob in kernel.knobs if knob.name not in pins]
        self.stock = kernel.stock != 0 and any(knob.stock is not None for knob in self.free)
        self.choices = {
            knob.name: where(IS_STOCK, knob.stock, knob.candidate)
            if self.stock and knob.stock is not None
            else knob.candidate
            for knob in self.free
        }
        stepped = variables(*self.choices.values())
        # A flag changes little of the cost, so its loop is innermost.
        self.loops = sorted((k for k in kernel.knobs if k.step.args[0] in stepped), key=lambda knob: knob.flag)
        self.depths = {knob.step.args[0]: i for i, knob in enumerate(self.loops, 1)}
        self.levels: dict[Expr, int] = {}
        for name, choice in self.choices.items():
            self.depths[name] = self.level(choice)
        self.checks = [(met, "") for knob in kernel.knobs for met in self._range(knob)]
        used = kernel.used()
        self.checks += [
            (met, f"room in {what}" if what in used else what) for met, what in conditions(kernel, job.target.soc)
        ]
        self.titles = self._titles()
        self.shared = self._shared()
        self.texts: dict[Expr, Text] = {}
        self.lines: list[list[str]] = [[] for _ in range(len(self.loops) + 1)]
        self.read: dict[str, None] = {}

    def _range(self, knob: Knob) -> list[Num]:
        """The knob's bounds, unless every step is already known to keep them."""
        choice, found = self.choices.get(knob.name), [*_range(knob, self.pins)]
        if choice is None:
            return [substitute(met, self.pins) for met in found]
        if {*variables(choice)} <= {knob.step.args[0], "is_stock"}:
            steps = [{knob.step.args[0]: i, "is_stock": stock} for i in range(knob.steps) for stock in (0, 1)]
            if all(substitute(found[0], {knob.name: substitute(choice, each)}) == 1 for each in steps):
                return []
        return found

    def _titles(self) -> dict[Num, str]:
        """Names for the values that a plan reports."""
        estimate = self.estimate
        titled = [(self.kernel.block_dim, "blocks"), (self.kernel.workspace, "workspace_bytes")]
        titled += [(used, f"{memory.lower()}_bytes") for memory, used in self.kernel.used().items()]
        titled += [(cycles, f"{name.lower()}_cycles") for name, cycles in {**estimate.pipes, **estimate.parts}.items()]
        titled += [(size, f"{name.lower()}_bytes") for name, size in estimate.traffic.items()]
        titled += [(each.mean, each.var.args[0]) for each in walk(self.kernel.body) if isinstance(each, Let)]
        titled += [(each.busiest, "trips") for each in walk(self.kernel.body) if isinstance(each, Loop)]
        return {value: camel(name) for value, name in reversed(titled)}

    def _shared(self) -> set[Expr]:
        """Values that are used twice, or by something in a deeper loop."""
        roots = [*self.choices.values(), *(met for met, _ in self.checks), self.estimate.cycles, *self.results.values()]
        uses: Counter[Num] = Counter(roots)
        for node in nodes(roots):
            for operand in (each for each in node.args if isinstance(each, Expr)):
                uses[operand] += 1 + (self.level(operand) < self.level(node))
        uses.update(each for each in self.results.values() if self.level(each) < len(self.loops))
        return {node for node, count in uses.items() if isinstance(node, Expr) and count > 1}

    def level(self, value: Num) -> int:
        if not isinstance(value, Expr):
            return 0
        if value not in self.levels:
            inner = [self.depths.get(value.args[0], 0)] if value.op == "var" else map(self.level, value.args)
            self.levels[value] = max(inner)
        return self.levels[value]

    def _name(self, name: str) -> str:
        self.read[name] = None
        return "STOCK" if name == "is_stock" else self.names(name)

    def aligns(self, quotient: Expr) -> bool:
        return quotient not in self.shared

    def operand(self, value: Num) -> Text:
        if not isinstance(value, Expr) or value.op == "var":
            return super().operand(value)
        if value not in self.texts:
            text = self.spelt(value)
            if value in self.shared or value in self.titles or len(text.code) > _LONGEST:
                name = self.names(value, self.titles.get(value) or f"t{sum(map(len, self.lines)) + 1}")
                condition = value.op in CONDITIONS
                self.lines[self.level(value)].append(f"const {'bool' if condition else 'double'} {name} = {text.code};")
                text = Text(name, ATOM, not condition)
            self.texts[value] = text
        return self.texts[value]

    def _fix(self, level: int) -> list[str]:
        """Write a level's knobs and checks. Gives what must be declared before its loop."""
        lines, before = self.lines[level], []
        fixed = [knob for knob in self.free if self.depths[knob.name] == level]
        for knob in fixed:
            code = self._whole(self.choices[knob.name])
            lines.append(f"const double {self.names(knob.name)} = {code};")
        if level and self._repeats(level, fixed):
            name = self.names(fixed[0].name)
            last = self.names(("last", name), camel(f"last_{name}"))
            before.append(f"double {last} = -1;")
            lines += [f"if ({name} == {last}) {{", "    continue;", "}", f"{last} = {name};"]
        checks = {met: what for met, what in self.checks if self.level(met) == level and met != 1}
        for met, what in checks.items():
            code = self.test(met).within(ATOM)
            why = f"  // needs {prose(what)}" * bool(what)
            lines += [f"if (!{code}) {{", f"    {'continue' if level else 'return'};{why}", "}"]
        return before

    def _whole(self, value: Num) -> str:
        """A value that is about to get its own name."""
        alone = isinstance(value, Expr) and value.op != "var" and value not in self.shared
        return (self.spelt(value) if alone and isinstance(value, Expr) else self.operand(value)).code

    def _repeats(self, level: int, fixed: list[Knob]) -> bool:
        """Whether neighbouring steps may give one value, and so the same candidates."""
        knob = self.loops[level - 1]
        users = [name for name, choice in self.choices.items() if knob.step.args[0] in variables(choice)]
        return knob.steps > 2 and bool(fixed) and users == [fixed[0].name]

    def search(self) -> Search:
        before = [self._fix(level) for level in range(len(self.lines))]
        cost = self._whole(self.estimate.cycles)
        record = ["best = Tiling{};", "best.cycles = cycles;"]
        record += [f"best.{place} = {self.operand(value).code};" for place, value in self.results.items()]
        body = [
            *self.lines[-1],
            f"const double cycles = {cost};",
            "if (cycles < best.cycles) {",
            *indented(record),
            "}",
        ]
        for level, knob in reversed([*enumerate(self.loops, 1)]):
            step = self.names(knob.step.args[0])
            end = f"(STOCK ? 1 : {knob.steps})" if self.stock and knob.stock is not None else knob.steps
            head = f"for (double {step} = 0; {step} < {end}; ++{step}) {{"
            body = [*self.lines[level - 1], *before[level], head, *indented(body), "}"]
        given = [f"constexpr double {self.names(n)} = {value};" for n, value in self.pins.items() if n in self.read]
        knobs = {knob.name for knob in self.kernel.knobs}
        given += [
            f"const double {self.names(name)} = sizes.{member};"
            for name, member in self.sizes.items()
            if name in self.read and name not in knobs
        ]
        return Search("\n".join(indented([*given, *body])), self.stock)
