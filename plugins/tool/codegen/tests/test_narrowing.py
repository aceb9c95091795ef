"""Every integer that a kernel narrows fits its C++ type, for each tiling that the guards allow.

The casts are read from the text that the instructions print, not from the limits that they declare. Their operands
are then evaluated for very large tensors, at the first, the last and other passes of each loop and on each core.
"""

import functools
import re
from typing import NamedTuple

import numpy as np
import pytest

import npuplan
from npuplan import Builder, Tensor, codegen, dtypes
from npuplan.expr import Expr, Num, every, floor, is_real, minimum, substitute, var, variables
from npuplan.ir.evaluate import compile_exprs
from npuplan.planning import Job, find_operator
from npuplan.program import Call, Let, Loop, Section, View, When
from npuplan.search.space import Space
from npuplan.tensor import as_tensor

REGISTRY = npuplan.default_registry()
SOCS = [soc for arch, soc in (("2201", "Ascend910B2"), ("3510", "Ascend950PR_9589")) if REGISTRY.has(f"arch.{arch}")]
# Just past 8, 16, 31 and 32 bits, in elements or in bytes, and the largest extent that npuplan takes.
LARGE = (8200, 70_000, 2**21 + 64, 1_200_000_000, 2**32 + 64, 2**40)
CANDIDATES = 200  # of one schedule for one shape, at most
VISITS = 24  # places in the loops and cores, for each candidate
VALUE = r"@(\d+)@"
# A helper function puts its int64_t parameters in 16-bit fields of the vendor's structs, except for these.
WIDER_FIELDS = {"srcPitch": "int64_t", "dstPitch": "uint32_t", "count": "uint32_t"}


class Narrowing(NamedTuple):
    what: str
    reached: Num
    value: Num
    low: int
    high: int


class Marker:
    """A printer that prints each number as @N@, and keeps it."""

    def __init__(self, target):
        self.target, self.npu_arch = target, target.arch.npu_arch
        self.values, self.offsets, self.definitions = [], [], []

    def __call__(self, value):
        if isinstance(value, View):
            if value.buffer.memory != "GM":
                self.offsets.append(value.offset)
            return value.name
        self.values.append(value)
        return f"@{len(self.values) - 1}@"

    def block(self, body):
        return []

    def define(self, text):
        self.definitions.append(text)


def span(cpp_type):
    """The integers that it holds, with none missing between."""
    if cpp_type == "float":
        return -(2**24), 2**24
    limits = np.iinfo(dtypes.canonical(cpp_type))
    return int(limits.min), int(limits.max)


def helper_arguments(text, definitions):
    """Each (number of a value, C++ type) if `text` calls a function in `definitions`; else None."""
    call = re.fullmatch(r"(\w+)(?:<.*>)?\((.*)\);", text)
    head = call and re.search(rf"void {call[1]}\((.*?)\)\s*\{{", "\n".join(definitions), re.DOTALL)
    if not head:
        return None
    found = []
    for argument, parameter in zip(call[2].split(", "), head[1].split(","), strict=False):
        cpp_type, name = parameter.split()[:2]
        if (value := re.search(VALUE, argument)) and cpp_type != "bool":
            found.append((int(value[1]), WIDER_FIELDS.get(name, "uint16_t") if cpp_type == "int64_t" else cpp_type))
    return found


def narrowed_by(call, target):
    """Each (value, lowest, highest) in the call's C++."""
    if call.name == "SetValue" and call.args["dst"].buffer.kind == "variable":  # it assigns to an int64_t
        return []
    marker = Marker(target)
    text = REGISTRY.instructions()[call.name].cpp(call, marker)
    found = [(offset, *span("uint32_t")) for offset in marker.offsets]
    if (arguments := helper_arguments(text, marker.definitions)) is not None:
        return found + [(marker.values[number], *span(cpp_type)) for number, cpp_type in arguments]
    # A register loop counts its passes in 16 bits.
    passes = r"static_cast<uint16_t>\(\((\w+) \+ \d+\) / (\d+)\)"
    for name, lanes in re.findall(passes, text):
        if source := re.search(rf"{name} = static_cast<uint32_t>\({VALUE}\)", text):
            found.append((marker.values[int(source[1])], 0, 65535 * int(lanes)))
    text = re.sub(passes, "", text).replace("static_cast<int64_t>", "")
    cast = rf"(?:static_cast<)?(u?int\d+_t)>?\(+{VALUE}\)"
    found += [(marker.values[int(number)], *span(cpp_type)) for cpp_type, number in re.findall(cast, text)]
    text = re.sub(cast, "", text)
    assert not re.search(r"static_cast<u?int", text), f"{call.name} has a cast that this test cannot follow: {text}"
    # The compiler refuses to narrow inside braces, and an index into GM has 64 bits.
    text = re.sub(r"\{[^{};]*\}", "", text)
    for view in (each for each in call.args.values() if isinstance(each, View) and each.buffer.memory == "GM"):
        text = re.sub(rf"{view.name}\.[GS]etValue\({VALUE}", "", text)
    # What is left are arguments that C++ converts without a cast.
    text = re.sub(rf"(static_cast<\w+>|ToBfloat16)\(+{VALUE}", "", text)
    for value in (marker.values[int(number)] for number in re.findall(VALUE, text)):
        is_repeats = isinstance(value, Expr) and value is call.args.get("repeats")
        found.append((value, *span("uint8_t" if is_repeats else "int32_t")))
    return found


def somewhere_below(count, name):
    """An index below `count`, which the variable `at_NAME` places from 0 (the first) to 1 (the last)."""
    return minimum(floor(var(f"at_{name}", real=True) * count), count - 1)


def narrowings_in(block, target, scope, reached):
    for statement in block:
        resolve = functools.partial(substitute, values=scope)
        match statement:
            case Let(named, value):
                scope[named.args[0]] = resolve(value)
            case Loop(_, 0, _):
                pass
            case Loop(index, count, body):
                scope[index.args[0]] = somewhere_below(resolve(count), index.args[0])
                yield from narrowings_in(body, target, scope, every(reached, resolve(count) > 0))
            case When(condition, body):
                yield from narrowings_in(body, target, scope, every(reached, resolve(condition)))
            case Section(_, body):
                yield from narrowings_in(body, target, scope, reached)
            case Call():
                for value, low, high in narrowed_by(statement, target):
                    if not is_real(value):
                        yield Narrowing(f"{statement.name} at {statement.source}", reached, resolve(value), low, high)


@functools.lru_cache(maxsize=64)
def narrowings(kernel, target, given):
    """Those that follow from the `given` sizes and knobs, and a function for (reached, value) of each."""
    scope = {
        "block_dim": kernel.block_dim,
        "block_idx": somewhere_below(kernel.block_dim, "block"),
        "sub_block_idx": somewhere_below(2, "sub_block"),
    }
    found = [*narrowings_in(kernel.body, target, scope, 1)]
    for buffer in (each for each in kernel.buffers if each.memory not in ("GM", "REG")):
        found.append(Narrowing(f"the bytes of {buffer.name}", 1, buffer.bytes, *span("uint32_t")))
        found.append(Narrowing(f"the buffers of {buffer.name}", 1, buffer.copies, *span("uint8_t")))
    found.append(Narrowing("the block dim", 1, kernel.block_dim, 1, 65535))

    def is_loaded(name):
        return name not in given and not name.startswith("at_")

    found = [each for each in found if not any(map(is_loaded, variables(each.reached, each.value)))]
    outputs = [part for each in found for part in (each.reached, each.value)]
    return found, variables(*outputs), compile_exprs(outputs, variables(*outputs))


def overflows(kernel, target, sizes, tilings):
    """What does not fit, under any of `tilings`."""
    rng = np.random.default_rng(0)
    found, names, evaluate = narrowings(kernel, target, frozenset({*sizes, *tilings[0]}))
    lanes, values = len(tilings) * VISITS, {}
    for name in names:
        if name in tilings[0]:
            values[name] = np.repeat([float(tiling[name]) for tiling in tilings], VISITS)
        elif name in sizes:
            values[name] = np.full(lanes, float(sizes[name]))
        else:
            values[name] = rng.uniform(-1, 2, lanes).clip(0, 1)
    with np.errstate(all="ignore"):
        results = evaluate(values)
    for each, reached, value in zip(found, results[::2], results[1::2], strict=True):
        wrong = np.broadcast_to(np.logical_and(reached, (value < each.low) | (value > each.high)), lanes)
        if wrong.any():
            lane = wrong.argmax()
            shown = np.broadcast_to(value, lanes)[lane]
            yield each.what, f"{shown:.0f} is outside {each.low}..{each.high} with {tilings[lane // VISITS]}"


def enlarged(tensors):
    """The shapes with one extent made large, wherever it appears."""
    for extent in sorted({n for x in tensors for n in x.shape if n > 1}):
        for large in LARGE:
            yield [(x.dtype, tuple(large if n == extent else n for n in x.shape)) for x in tensors]


def large_jobs(operator, target):
    for example in operator.spec["examples"]:
        _, tensors = find_operator(operator, example["inputs"], target, None)
        for specs in enlarged(tensors):
            try:
                large = [as_tensor(Tensor(*spec)) for spec in specs]
                yield Job.of(operator, large, example.get("attrs") or {}, target)
            except npuplan.Error:  # too many elements, or the operator needs the extent as it was
                continue


def kernels_of(job):
    try:
        return job.kernels
    except npuplan.UnsupportedError:  # the example has a dtype that the chip lacks
        return ()


@pytest.mark.parametrize("operator", REGISTRY.operators(), ids=lambda operator: operator.name)
@pytest.mark.parametrize("soc", SOCS)
def test_every_narrowed_integer_fits(soc, operator):
    target, faults = npuplan.resolve_target(soc), {}
    for job in large_jobs(operator, target):
        for kernel in kernels_of(job):
            legal = [knobs for _, knobs in job.space(kernel).best(job.problem.sizes, 10**6)]
            if not legal:
                continue
            tilings = legal[:: -(-len(legal) // CANDIDATES)]
            for what, how in overflows(kernel, target, job.problem.sizes, tilings):
                faults.setdefault((kernel.name, what), f"{' '.join(map(str, job.inputs))} {dict(job.attrs)}: {how}")
    assert not faults, "\n".join(f"{name}, {what}: {how}" for (name, what), how in faults.items())


@pytest.mark.skipif("Ascend910B2" not in SOCS, reason="needs the 32-bit gaps of 2201")
def test_a_gap_past_32_bits_is_found_and_guarded():
    target = npuplan.resolve_target("Ascend910B2")
    k = Builder("column", target)
    width = k.size("width")
    k.DataCopyPad(k.buf("tile", "float32", 32), k.input("x", "float32", 4 * width), 8, rows=4, src_pitch=width)
    kernel = k.finish()
    assert not [*overflows(kernel, target, {"width": 1000}, [{}])]
    assert [*overflows(kernel, target, {"width": 1_200_000_000}, [{}])]
    space = Space(kernel, target.soc, 1)
    assert space.best({"width": 1000})
    assert not space.best({"width": 1_200_000_000})


def column(width, varies=False):
    """Hand-written: rows that lie `width` apart, or further in each pass if the gap `varies`."""
    k = Builder("column", "Ascend910B2")
    width = width or k.size("n") // 8
    x, tile = k.input("x", "float32", 8 * width), k.buf("tile", "float32", 32)
    k.output("y", "float32", 8)
    with k.loop("i", 2) as i:
        k.DataCopyPad(tile, x, 8, rows=4, src_pitch=width * (i + 1) if varies else width)
    return k.finish()


@pytest.mark.skipif("Ascend910B2" not in SOCS, reason="needs the 32-bit gaps of 2201")
def test_a_hand_written_gap_is_guarded_whether_it_is_constant_or_varies(build):
    fits, too_wide = 500_000_000, 600_000_000  # two such rows of float32 are 4.0 and 4.8 GB
    for kernel in (column(4), column(2 * too_wide), column(too_wide, varies=True)):
        with pytest.raises(npuplan.Error, match="gap"):
            codegen.emit(kernel, soc="Ascend910B2")
    assert codegen.emit(column(fits, varies=True), soc="Ascend910B2").plan
    (program,) = build([codegen.emit(column(None, varies=True), ["float32:-1"], soc="Ascend910B2")])
    calls = [[Tensor("float32", (8 * width,))] for width in (fits, too_wide)]
    assert [answer.ok for answer in program.tile(npuplan.resolve_target("Ascend910B2").soc, calls)] == [True, False]
