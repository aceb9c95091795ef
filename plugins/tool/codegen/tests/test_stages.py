"""The shape of an emitted kernel: short functions that are named for their stages, and no bare ids."""

import contextlib
import re
from collections import Counter

import numpy as np
import pytest

import npuplan
from npuplan import UnsupportedError, codegen
from npuplan.builder import Builder
from npuplan.expr import align_up, eq, maximum, minimum, negate
from npuplan.ir.printer import kernel_text
from npuplan.planning import Job, find_operator
from npuplan_codegen import kernel as kernels
from npuplan_codegen.folding import fold
from npuplan_codegen.names import identifiers

REGISTRY = npuplan.default_registry()
NEEDS = ("arch.2201", "arch.3510", "op.Add", "tool.sim")
pytestmark = pytest.mark.skipif(not all(map(REGISTRY.has, NEEDS)), reason=f"needs {', '.join(NEEDS)}")
A2, A5 = "Ascend910B2", "Ascend950PR_9589"
MOST_LINES = 65  # of a body: the emitter aims at 60, and may add a `return` or need longer names
FUNCTION = re.compile(
    r"^( *)[^\n]*__(?:aicore|simt_vf)__[^;{]*? (\w+)\([^;{]*\n\1\{\n(.*?)^\1\}", re.DOTALL | re.MULTILINE
)
FLAG_ID = re.compile(r"(?:Set|Wait)Flag<[^>]*>\((.*?)\);", re.DOTALL)
VECTOR_SCOPE = re.compile(r"^( *)__VEC_SCOPE__ \{\n(.*?)^\1\}", re.DOTALL | re.MULTILINE)
MEMBER = re.compile(r"^    (?:int64_t|float|AscendC::\w+<.*>) (\w+)(?: = 0)?;$", re.MULTILINE)


def functions(source):
    return [(name, body) for _, name, body in FUNCTION.findall(source)]


def printed(job, kernel, known):
    tensors = [f"tensor{i}" for i, each in enumerate(kernel.buffers) if each.kind in ("input", "output")]
    fields = {name: name for name in (*job.problem.sizes, *(knob.name for knob in kernel.knobs))}
    function = kernels.function(kernel, job.target, tensors, known, fields)
    return fold("\n\n".join([*function.definitions, function.source("TilingData")]))


def sources(operator, target):
    """For its first example: the planned schedule with its constants, and every schedule with none."""
    example = operator.spec["examples"][0]
    found, tensors = find_operator(operator.name, example["inputs"], target, None)
    with contextlib.suppress(UnsupportedError):
        job = Job.of(found, tensors, example.get("attrs", {}), target)
        plan = job.plans({})[0]
        yield printed(job, plan.kernel, {**job.problem.sizes, **plan.tiling})
        yield from (printed(job, kernel, {}) for kernel in job.kernels)


def objections(source):
    found = functions(source)
    if "Process" not in dict(found):
        yield "no Process"
    for name, body in found:
        if len(body.splitlines()) > MOST_LINES:
            yield f"{name} has {len(body.splitlines())} lines"
    for argument in FLAG_ID.findall(source):
        if re.search(r"(^|[+?:] )\d+($| [+:])", argument.strip()):
            yield f"a flag's id is {argument}"
    members = set(MEMBER.findall(source.partition("\nprivate:")[2]))
    mentions = Counter(identifiers(source))
    for member in members:
        if mentions[member] < 3:  # its declaration, its value and a use
            yield f"{member} is not used"
    for _, scope in VECTOR_SCOPE.findall(source.partition("\nclass ")[2]):
        for member in members.intersection(identifiers(scope)):
            yield f"a vector function reads the member {member}"


@pytest.mark.parametrize("soc", [A2, A5])
def test_every_operators_kernels_have_short_functions_and_named_flags(soc):
    target = npuplan.resolve_target(soc)
    found = [(each.name, source) for each in REGISTRY.operators() for source in sources(each, target)]
    assert len(found) > len(REGISTRY.operators())
    assert [f"{name}: {objection}" for name, source in found for objection in objections(source)] == []


def header(package):
    return next(text for text in package.files.values() if "\nclass Kernel" in text)


def test_an_elementwise_kernel_has_the_vendors_stages():
    source = header(codegen.emit("Add", ["float16:100000"] * 2, soc=A2))
    methods = [name for name, _ in functions(source.partition("\nclass ")[2])]
    assert methods == ["Init", "Process", "CopyIn", "Compute", "CopyOut", "Process"]


COUNT = 64
ADDITIONS = 100


def staged(target, labelled=True):
    """y = 2 * (2 * x) + x[0] - x[1] + x[2] + ADDITIONS, in stages that tensors and scalars cross."""
    k = Builder("staged", target)
    stage = k.stage if labelled else lambda name: contextlib.nullcontext()
    x, y = k.input("x", "float32", COUNT), k.output("y", "float32", COUNT)
    loads, stores = k.queue("x_queue", "VECIN", "float32", COUNT), k.queue("y_queue", "VECOUT", "float32", COUNT)

    def add(tile, value):
        k.PipeBarrier("V")
        k.Adds(tile, tile, value, COUNT)

    with k.loop("once", 1):
        third = k.GetValue(x[2])  # used outside its block
    with stage("Process"):
        loaded = k.alloc(loads)
        k.DataCopy(loaded, x, COUNT)
        k.enque(loaded)
        with stage("*/ 1 中"):
            tile = k.deque(loads)
            result = k.alloc(stores)
    with stage("read scalars"):  # it sets several variables, and opens a run of vector calls
        first, second = k.GetValue(x[0]), k.GetValue(x[1])
        difference = k.let("difference", first - second)
        add(tile, 0)
    for _ in range(2):
        with stage("Double"), k.loop("half", 2) as half:
            k.PipeBarrier("V")
            k.Muls(tile[half * COUNT // 2], tile[half * COUNT // 2], 2, COUNT // 2)
    k.PipeBarrier("V")
    k.Adds(result, tile, difference, COUNT)
    with k.when(eq(first, second)):
        add(result, 1000)
    with k.when(negate(eq(first, second))):
        add(result, third)
    for _ in range(ADDITIONS):
        add(result, 1)
    k.free(tile)
    k.SetFlag("V_MTE3", 3)
    k.WaitFlag("V_MTE3", 3)
    k.enque(result)
    stored = k.deque(stores)
    with k.when(difference < 0):  # as it is for the test's x
        k.DataCopy(y, stored, COUNT)
    k.free(stored)
    return k.finish()


def test_values_cross_stages_and_a_repeated_stage_is_printed_once(build):
    target = npuplan.resolve_target(A2)
    packages = [codegen.emit(staged(target, each), target=target, name=f"Staged{each}") for each in (True, False)]
    x = np.arange(COUNT, dtype="float32") * 3 + 5
    for program in build(packages):
        assert list(objections(header(program.package))) == []
        np.testing.assert_array_equal(program.run(target.soc, [x]).arrays[0], 4 * x + x[0] - x[1] + x[2] + ADDITIONS)
    source = header(packages[0])
    assert (source.count("void Double("), source.count("    Double(")) == (1, 2)
    assert "ReadScalars(" in source
    assert "} else {" in source
    assert "<AscendC::HardEvent::V_MTE3>(EVENT_ID3);" in source


def test_stages_change_neither_the_program_nor_its_time():
    target = npuplan.resolve_target(A2)
    with_stages, without = staged(target), staged(target, labelled=False)
    assert kernel_text(with_stages, REGISTRY.instructions()) == kernel_text(without, REGISTRY.instructions())
    x = np.arange(COUNT, dtype="float32")
    times = [npuplan.plan(each, [x], target=target).time_us for each in (with_stages, without)]
    assert times[0] == times[1]


@pytest.mark.parametrize(
    ("formula", "always"),
    [
        (lambda i: align_up(minimum(i, 17), 16) * 2 <= 64, True),
        (lambda i: align_up(minimum(i, 17), 16) * 2 <= 63, False),
        (lambda i: maximum(i, 17) <= 64, False),
        (lambda i: 70 - minimum(i, 17) <= 64, False),
    ],
)
def test_only_a_branch_that_is_always_taken_loses_its_test(formula, always):
    target = npuplan.resolve_target(A2)
    k = Builder("branch", target)
    with k.loop("i", 100) as i, k.when(formula(i)):
        k.PipeBarrier("ALL")
    source = kernels.function(k.finish(), target, [], {}, {}).body
    assert all(formula(i) for i in range(100)) == always
    assert "PipeBarrier" in source
    assert ("if (" not in source) == always


def test_flags_and_floats_have_the_names_that_the_kernel_gives():
    target = npuplan.resolve_target(A2)
    k = Builder("named", target, "mix")
    k.input("x", "float32", 8)
    k.output("y", "float32", 8)
    tile = k.buf("tile", "float32", 8)
    k.name_flag("tile ready", 2)
    k.name_constant("far away", 1e30)
    with k.section("cube"):
        k.CrossCoreSetFlag("FIX", 2)
        k.CrossCoreSetFlag("FIX", 5)
    with k.section("vector"):
        k.CrossCoreWaitFlag(2)
        k.CrossCoreWaitFlag(5)
        k.Duplicate(tile, 1e30, 8)
    source = header(codegen.emit(k.finish(), target=target))
    assert FLAG_ID.findall(source) == ["TILE_READY", "CROSS_CORE_FLAG_5"] * 2
    assert "uint16_t TILE_READY = 2;" in source
    assert "float FAR_AWAY = 1e+30f;" in source
    assert "Duplicate(tile, FAR_AWAY, 8);" in source
