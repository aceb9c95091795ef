"""One schedule's search as C++ loops, printed from the expressions that the planner evaluates.

There is a loop for each knob's steps. Every value is computed, and every condition checked, in the outermost loop
that fixes it. A loop's body is skipped where a lower bound of its cycles is above the best so far.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npuplan.expr import Expr, Num, nodes, substitute, variables, where
from npuplan.planning import (
    IS_STOCK,
    Job,
    conditions,
    floors,
    handicap,
    in_range,
    least_cycles,
    may_be_legal,
    step_name,
)
from npuplan.pricing import Estimate
from npuplan.program import Kernel, Knob, Let, Loop, walk
from npuplan_codegen import launch
from npuplan_codegen.cpp_printer import ATOM, SUM, variable_name
from npuplan_codegen.names import camel
from npuplan_codegen.nest import StepLoop, nest
from npuplan_codegen.statements import Statements
from npuplan_codegen.text import INDENT, comment, indented

# Shorter inner loops cost less than a bound on them. Our own choice; it changes the search's speed, never its result.
_MIN_STEPS_TO_BOUND = 4
# In shorter loops repeats are neighbours, and in longer ones the list costs more than it saves. Our own choice too.
_STEPS_TO_REMEMBER = range(8, 33)
# The coarse pass takes every third step of each long loop. In three such loops, that is one candidate in 27; in fewer,
# it costs more than it saves. Our own choices too.
_COARSE_STRIDE = 3
_MIN_LOOPS_TO_STRIDE = 3
_STRIDE = "search_stride"


@dataclass(frozen=True)
class Search:
    """`stock` says that the function is a template, whose other instance tries the vendor's tiling."""

    body: str
    stock: bool


@dataclass(frozen=True)
class Result:
    """A value to record of the fastest tiling, with the member of `Tiling` that takes it and that member's type."""

    member: str
    cpp_type: str
    value: Num


def search(
    job: Job, kernel: Kernel, warm: bool, pins: Mapping[str, int], sizes: Mapping[str, str], results: Sequence[Result]
) -> Search:
    """`sizes` are the members of `sizes` by name, and `results` what to record in `best` of a faster tiling."""
    return _Loops(job, kernel, job.estimate(kernel, warm), pins).search(sizes, results)


def possible(job: Job, kernel: Kernel, known: Mapping[str, Num]) -> bool:
    """False if the sizes and knobs that are already known rule every tiling out."""
    soc = job.target.soc
    try:
        for met, _ in conditions(kernel, soc):
            substitute(met, known)
    except ZeroDivisionError:  # only a choice below its range divides by zero
        return False
    try:
        return substitute(may_be_legal(kernel, soc, pinned=known), known) != 0
    except ZeroDivisionError:  # a bound may divide by the extent of an empty axis, and then says nothing
        return True


class _Loops(Statements):
    """Level 0 is the function's body, and level `n` the body of `loops[n - 1]`."""

    def __init__(self, job: Job, kernel: Kernel, estimate: Estimate, pins: Mapping[str, int]) -> None:
        super().__init__()
        self.kernel = kernel
        self.soc = job.target.soc
        self.pins = pins
        self.estimate = estimate
        self.handicap = handicap(kernel)
        self.free = kernel.free_knobs(pins)
        self.stock = kernel.stock != 0 and any(knob.stock is not None for knob in self.free)
        self.titles = _titles(kernel, estimate)

        choices = {knob.name: self._candidate(knob) for knob in self.free}
        self.loops, self.choices = nest(kernel.knobs, choices)
        long_loops = [loop.variable for loop in self.loops if loop.knob.steps > _COARSE_STRIDE and not loop.starts]
        self.strided = long_loops if len(long_loops) >= _MIN_LOOPS_TO_STRIDE else []
        self.lines = [[] for _ in range(len(self.loops) + 1)]
        self.depths = {loop.variable: level for level, loop in enumerate(self.loops, 1)}
        for name, choice in self.choices.items():
            self.depths[name] = self.level(choice)

        # Each condition of a legal tiling, with what it needs, for a comment.
        self.checks = {self._in_range(knob, choices.get(knob.name)): "" for knob in kernel.knobs}
        memories = kernel.used()
        for met, what in conditions(kernel, self.soc):
            self.checks[met] = f"room in {what}" if what in memories else what
        self.checks |= launch.limits(kernel, job.target)

        self.bounds = {level: self._bounds(level) for level in range(1, len(self.lines))}

    def search(self, sizes: Mapping[str, str], results: Sequence[Result]) -> Search:
        innermost = len(self.loops)
        uses = [(each, 0) for each in (*self.choices.values(), *self.checks)]
        uses += [(each, level) for level, bounds in self.bounds.items() for each in bounds]
        uses += [
            (self.handicap, innermost),
            (self.estimate.cycles, innermost),
            *((each.value, innermost) for each in results),
        ]
        uses += [(each, 0) for loop in self.loops for each in (loop.counter.count, loop.counter.left)]
        self.share(uses)

        before_loop = [self._write_level(level) for level in range(len(self.lines))]
        openings = [self._opening(loop) for loop in self.loops]
        cost = self.initialiser(self.estimate.cycles)
        score = "cycles" if self.handicap == 1 else f"cycles * {self.operand(self.handicap).within(ATOM)}"
        record = self._record(results)
        body = [*self.lines[innermost], f"const double cycles = {cost};", f"const double score = {score};", *record]
        for level in range(innermost, 0, -1):
            body = [*before_loop[level], *openings[level - 1], *indented(body), "}"]
            if level == 1 and self.strided:
                body = self._in_two_passes(body)
            body = [*self.lines[level - 1], *body]

        knobs = {knob.name for knob in self.kernel.knobs}
        pins = {name: value for name, value in self.pins.items() if name in self.read}
        given = [f"constexpr double {self.names(name)} = {value};" for name, value in pins.items()]
        given += self.given({name: member for name, member in sizes.items() if name not in knobs})
        return Search("\n".join(indented([*given, *body])), self.stock)

    def _in_two_passes(self, body: list[str]) -> list[str]:
        strides = f"STOCK ? 1 : {_COARSE_STRIDE}" if self.stock else _COARSE_STRIDE
        stride = self.names(_STRIDE)
        return [
            "// A coarse pass first finds a good tiling, so that the full pass can skip more.",
            f"for (double {stride} = {strides}; {stride} >= 1; {stride} /= {_COARSE_STRIDE}) {{",
            *indented(body),
            "}",
        ]

    def _candidate(self, knob: Knob) -> Num:
        if self.stock and knob.stock is not None:
            return where(IS_STOCK, knob.stock, knob.candidate)
        return knob.candidate

    def _in_range(self, knob: Knob, choice: Num | None) -> Num:
        """The check of a knob's range, which is 1 if every step is known to pass. A pinned knob has no `choice`."""
        if choice is None:
            return substitute(in_range(knob, pinned=True), self.pins)
        check = in_range(knob)
        if _is_tabled(choice, step_name(knob)):
            steps = [{step_name(knob): i, "is_stock": stock} for i in range(knob.steps) for stock in (0, 1)]
            if all(substitute(check, {knob.name: substitute(choice, step)}) == 1 for step in steps):
                return 1
        return check

    def _bounds(self, level: int) -> list[Num]:
        """Cycles that nothing inside this level can beat, the quickest to work out first."""
        if self._inner_steps(level) >= _MIN_STEPS_TO_BOUND:
            found = least_cycles(self.kernel, self.soc, self.estimate, lambda value: self.level(value) > level)
        else:
            found = floors(self.estimate)
        new = [each for each in found if self.level(each) == level and not _is_launch_alone(each)]
        return sorted(new, key=lambda bound: len(nodes([bound])))

    def _write_level(self, level: int) -> list[str]:
        """Write a level's knobs, checks and bound. Gives what must be declared before its loop."""
        lines = self.lines[level]
        before_loop: list[str] = []
        unchecked = {met: what for met, what in self.checks.items() if self.level(met) == level and met != 1}
        chosen = [knob for knob in self.free if self.depths[knob.name] == level]
        for place, knob in enumerate(chosen):
            code = self.initialiser(self.choices[knob.name])
            lines.append(f"const double {self.names(knob.name)} = {code};")
            if level and not place and self._may_repeat(self.loops[level - 1], chosen):
                before_loop = self._skip_repeats(level, knob)
            # Each check comes as early as it can, so that an illegal tiling costs little.
            later = {each.name for each in chosen[place + 1 :]}
            for met in [met for met in unchecked if later.isdisjoint(variables(met))]:
                self._check(level, met, unchecked.pop(met))
        for met, what in unchecked.items():
            self._check(level, met, what)
        for bound in self.bounds.get(level, ()):
            code = self.operand(bound).within(SUM)
            lines += [f"if ({code} > best.score) {{", f"    {_skip(level)};  // too slow already", "}"]
        return before_loop

    def _check(self, level: int, met: Num, what: str) -> None:
        code = self.test(met).within(ATOM)
        why = comment(f"Needs {what}.", margin=len(INDENT) * (level + 1)) if what else []
        self.lines[level] += [*why, f"if (!{code}) {{", f"    {_skip(level)};", "}"]

    def _skip_repeats(self, level: int, knob: Knob) -> list[str]:
        """Skip a step that gives the same candidates as the one before it. Gives what to declare before the loop."""
        name = self.names(knob.name)
        if self._remembers_all(level, knob):
            tried = self.names(("tried", name), camel(f"tried_{name}"))
            step = f"static_cast<int>({self.names(step_name(knob))})"
            found = f"std::count({tried}, {tried} + {knob.steps}, {name}) > 0"
            self.lines[level] += [f"if ({found}) {{", "    continue;", "}", f"{tried}[{step}] = {name};"]
            return [f"double {tried}[{knob.steps}] = {{}};"]
        watched = {self.names(("last", name), camel(f"last_{name}")): name}
        left = self.loops[level - 1].counter.left
        if isinstance(left, Expr):  # the same value may come with more steps of the higher digits
            watched[self.names(("left", name), camel(f"last_{name}_left"))] = self.operand(left).within(SUM)
        same = " && ".join(f"{value} == {last}" for last, value in watched.items())
        self.lines[level] += [f"if ({same}) {{", "    continue;", "}"]
        self.lines[level] += [f"{last} = {value};" for last, value in watched.items()]
        return [f"double {last} = -1;" for last in watched]

    def _remembers_all(self, level: int, knob: Knob) -> bool:
        """Whether to compare a value with all before it, in a list that starts as zeros, and not only with the last."""
        is_own_loop = self.loops[level - 1].variable == step_name(knob)
        has_inner_steps = self._inner_steps(level) >= _MIN_STEPS_TO_BOUND
        is_never_zero = not isinstance(knob.low, Expr) and knob.low > 0
        return is_own_loop and has_inner_steps and is_never_zero and knob.steps in _STEPS_TO_REMEMBER

    def _inner_steps(self, level: int) -> int:
        return sum(loop.knob.steps for loop in self.loops[level:] if not loop.knob.flag)

    def _may_repeat(self, loop: StepLoop, chosen: Sequence[Knob]) -> bool:
        """Whether neighbouring steps may give one value, and so the same candidates."""
        users = [name for name, choice in self.choices.items() if loop.variable in variables(choice)]
        if loop.outer or not chosen or users != [chosen[0].name]:
            return False
        # Nobody lists the same constant twice as a knob's only two candidates.
        fewest_steps = 3 if _is_tabled(self.choices[chosen[0].name], loop.variable) else 2
        return loop.knob.steps >= fewest_steps

    def _opening(self, loop: StepLoop) -> list[str]:
        """The head of a loop. Steps run downwards, and the stock tiling takes only step 0."""
        knob = loop.knob
        variable = self.names(loop.variable)
        unless_stock = "STOCK ? 0 : " if self.stock and knob.stock is not None and knob.steps > 1 else ""
        if not loop.starts:
            count = loop.counter.count
            last = f"{self.operand(count).within(SUM)} - 1" if isinstance(count, Expr) else count - 1
            advance = f"{variable} -= {self.names(_STRIDE)}" if loop.variable in self.strided else f"--{variable}"
            return [f"for (double {variable} = {unless_stock}{last}; {variable} >= 0; {advance}) {{"]
        run = self.names((knob.name, "run"), camel(f"{knob.name}_run"))
        starts = self.names((knob.name, "starts"), camel(f"{knob.name}_starts"))
        if not loop.outer:
            first = f"{unless_stock}{starts}[{run} + 1] - 1"
            return [f"for (double {variable} = {first}; {variable} >= {starts}[{run}]; --{variable}) {{"]
        return [
            f"constexpr double {starts}[] = {{{', '.join(map(str, (*loop.starts, knob.steps)))}}};",
            f"for (int {run} = {unless_stock}{len(loop.starts) - 1}; {run} >= 0; --{run}) {{",
            *indented([f"const double {variable} = {starts}[{run}];"]),
        ]

    def _record(self, results: Sequence[Result]) -> list[str]:
        """Keep a tiling that scores as well as the best so far, if the tiling data can hold it."""
        lines = ["best = Tiling{};", "best.cycles = cycles;", "best.score = score;"]
        for each in results:
            code = self.operand(each.value).code
            if isinstance(each.value, Expr):
                code = f"static_cast<{each.cpp_type}>({code})"
            lines.append(f"best.{each.member} = {code};")
        condition = "score <= best.score"
        integers = [self.operand(each.value).code for each in results if each.cpp_type == "int64_t"]
        if integers:
            condition += f" && AreExact({{{', '.join(integers)}}})"
        return [f"if ({condition}) {{", *indented(lines), "}"]


def _skip(level: int) -> str:
    return "continue" if level else "return"


def _is_launch_alone(bound: Num) -> bool:
    """Whether a bound is only a constant under some premise, which skips nothing."""
    return isinstance(bound, Expr) and bound.op == "where" and not variables(*bound.args[1:])


def _is_tabled(choice: Num, step: str) -> bool:
    """Whether a knob's candidates are constants, whatever the sizes and the other knobs."""
    return set(variables(choice)) <= {step, "is_stock"}


def _titles(kernel: Kernel, estimate: Estimate) -> dict[Num, str]:
    """Names for the values that a plan reports, or that the kernel names."""
    titled = [(kernel.block_dim, "blocks"), (kernel.workspace, "workspace_bytes")]
    titled += [(used, f"{memory.lower()}_bytes") for memory, used in kernel.used().items()]
    titled += [(cycles, f"{name.lower()}_cycles") for name, cycles in {**estimate.pipes, **estimate.parts}.items()]
    titled += [(size, f"{name.lower()}_bytes") for name, size in estimate.traffic.items()]
    titled += [(each.mean, variable_name(each.var)) for each in walk(kernel.body) if isinstance(each, Let)]
    titled += [
        (each.busiest, f"{variable_name(each.var)}_trips") for each in walk(kernel.body) if isinstance(each, Loop)
    ]
    return {value: camel(name) for value, name in reversed(titled)}
