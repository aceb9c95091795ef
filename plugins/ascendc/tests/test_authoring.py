"""The mistakes that people make in a kernel of their own: each is refused at its line."""

import math
import re

import numpy as np
import pytest

import npuplan
from npuplan import InputError, TilingError
from npuplan.expr import Expr, ceil_div, nodes, where
from npuplan.program import Call, View, walk
from npuplan_ascendc import simt

sim = pytest.importorskip("npuplan_sim")
pytest.importorskip("npuplan_arch_2201")
pytest.importorskip("npuplan_arch_3510")
A2, A5 = "Ascend910B2", "Ascend950PR_9589"


def refused(message):
    return pytest.raises(InputError, match=rf"^mine\.py:1: .*{re.escape(message)}")


def write(line, **names):
    exec(compile(line, "mine.py", "exec"), {"np": np, "math": math, "npuplan": npuplan, **names})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("k.Mult(a, a, a, n)", "nearest: Mul"),
        ("k.enqueue(a)", "enque"),
        ("k.FreeTensor(a)", "k.free(tensor)"),
        ("q.FreeTensor(a)", "a queue has no methods"),
        ("k.Mul(a, a, 2.0, n)", "Muls takes a scalar"),
        ("k.Muls(a, a, a, n)", "scalar is a number"),
        ("k.Muls(a, a, '2', n)", "scalar is a number"),
        ("k.Mul(a, q, a, n)", "k.alloc"),
        ("k.Mul(a, np.ones(8), a, n)", "a tensor of this kernel"),
        ("k.Mul(a, a, a, n / 2)", "whole number"),
        ("k.Mul(a, a, a, 64, repeats=2, blk=1)", "a stride for each tensor"),
        ("k.Cast(a, a, 'RNT', n)", "nearest: RINT"),
        ("k.SetFlag('MTE2_VEC')", "no event"),
        ("k.Abs(a, npuplan.Builder('other', k.target).buf('b', 'half', 8), n)", "another builder"),
        ("k.Abs(a, a[ended], n)", "has ended"),
        ("a[0:8]", "flat"),
        ("a[0.5]", "whole number"),
        ("a[0] = 1", "SetValue"),
        ("a * a", "no operators"),
        ("a.reinterpret('flot')", "unknown dtype"),
        ("if n == 0: pass", "k.when"),
        ("if k.block_idx + 1 != n: pass", "k.when"),
        ("if 3 < n: pass", "k.when"),
        ("min(n, 8)", "minimum"),
        ("range(n)", "k.loop"),
        ("n & 7", "bits"),
        ("n >> 1", "scalars have"),
        ("n // 0", "by zero"),
        ("k.when(npuplan.program.BLOCK_IDX == 0)", "expr.eq"),
        ("k.when(n < 1); k.finish()", "never entered"),
        ("for i in k.loop('i', 4): pass", "`with"),
        ("with k.loop('i', 4): k.finish()", "move it out"),
        ("k.loop(4)", "loop takes (name, count"),
        ("k.alloc(a)", "k.queue"),
        ("k.free(q)", "not the queue"),
        ("k.queue('r', 'VECIN', 'half', (8, n))", "elements is a number"),
        ("k.queue('r', 'VECIN', 'half', 8, buffers=0)", "at least 1"),
        ("k.knob('tile', 1, 8, 4)", "a list"),
        ("k.blockdim = 4", "nearest: block_dim"),
        ("k.block_dim = 0", "at least 1"),
        ("npuplan.Builder('k', k.target, 'aiv')", "unknown core"),
    ],
)
def test_a_mistake_in_a_kernel_is_refused_at_its_line(line, message):
    k = npuplan.Builder("mine", A2)
    q = k.queue("q", "VECIN", "float32", 64)
    with k.loop("ended", 2) as ended:
        pass
    with refused(message):
        write(line, k=k, q=q, a=k.alloc(q), n=k.size("n"), ended=ended)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[i] = x", "one element"),
        ("x[i : i + 2]", "one flat index"),
        ("x[t.thread_idx]", ".x"),
        ("math.exp(x[i])", "t.exp"),
        ("t.exp()", "one value"),
        ("x[i] ** 2", "cannot do this"),
        ("t.block_idx.x", "cannot do this"),
        ("t.loop('j', 4)", "'stop'"),
        ("x[i].astype('flot')", "unknown dtype"),
        ("for j in t.loop('j', 0, 4): pass", "`with"),
        ("t.when(i < 2)", "never entered"),
    ],
)
def test_a_mistake_in_simt_code_is_refused_at_its_line(line, message):
    @simt.function
    def body(t, x):
        write(line, t=t, x=x, i=t.thread_idx.x)

    k = npuplan.Builder("mine", A5)
    with refused(message):
        simt.launch(k, body, 32, k.output("x", "float32", 32))


def test_the_truth_of_any_expression_is_one_of_our_errors():
    with pytest.raises(InputError, match="not known yet"):
        bool(ceil_div(npuplan.Builder("mine", A2).size("n"), 8) > 1)


def test_equality_compares_values_and_leaves_a_plain_program():
    k = npuplan.Builder("marks", A2)
    n = k.size("n")
    y = k.output("y", "int32", n)
    with k.loop("i", n) as i:
        k.SetValue(y[i], where(i == ceil_div(n, 2), 7, 0))
        with k.when((i != 0) & (i % 3 == 0)):
            k.SetValue(y[i], np.int64(1))
    k.DataCacheCleanAndInvalid(y, entire=True)
    kernel = k.finish()
    result = sim.run(kernel, soc=A2, values={"n": 8.0})
    assert result.ok and result.outputs[0].tolist() == [0, 0, 0, 1, 7, 0, 1, 0]
    args = [arg for call in walk(kernel.body) if isinstance(call, Call) for arg in call.args.values()]
    assert {type(arg) for arg in args} == {View, Expr, int, bool}
    assert {type(node) for node in nodes(getattr(arg, "offset", arg) for arg in args)} == {Expr}


def doubling():
    k = npuplan.Builder("doubling", A2)
    n = k.size("rows") * k.size("columns")
    tile = k.knob("tile", 64, 8192, (4, lambda step: 256 * (step + 1)), multiple=64)
    x, y, ub = k.input("x", "float32", n), k.output("y", "float32", n), k.buf("ub", "float32", tile)
    with k.spread("piece", ceil_div(n, tile)) as piece:
        start, count = k.chunk("piece", piece, n, tile)
        k.DataCopyPad(ub, x[start], count)
        k.PipeBarrier("PIPE_ALL")
        k.Muls(ub, ub, 2, count)
        k.PipeBarrier("PIPE_ALL")
        k.DataCopyPad(y[start], ub, count)
        k.PipeBarrier("PIPE_ALL")
    return k.finish()


def test_a_kernel_is_planned_with_the_sizes_of_its_inputs():
    kernel = doubling()
    small, large = (npuplan.plan(kernel, [f"float32:{rows}x1003"], soc=A2) for rows in (3, 300))
    assert (small.values["rows"], small.values["columns"], small.outputs[0].shape) == (3, 1003, (3, 1003))
    assert large.tiling["tile"] == 1024 and large.time_us > 10 * small.time_us
    assert sim.run(small, golden=lambda x: 2 * x).ok
    for inputs, message in (([], "from its inputs"), (["float32:9"], "gives rows"), (["half:3x3"], "of float32")):
        with pytest.raises(InputError, match=message):
            npuplan.plan(kernel, inputs, soc=A2)


def test_an_input_must_have_the_kernels_length():
    k = npuplan.Builder("fixed", A2)
    k.input("x", "float32", 64), k.output("y", "float32", 64)
    with pytest.raises(InputError, match="takes 64 elements"):
        npuplan.plan(k.finish(), ["float32:65"], soc=A2)


def test_a_run_checks_its_values_inputs_and_golden():
    kernel, values, x = doubling(), {"rows": 2, "columns": 50, "tile": 64}, np.ones(100, np.float32)
    assert sim.run(kernel, {"x": x}, soc=A2, values=values, golden=lambda x: x + x).ok
    with pytest.raises(TilingError, match="multiple of 64"):
        sim.run(kernel, soc=A2, values=values | {"tile": 100})
    for more, message in (({"golden": x}, "is a function"), ({"golden": lambda a, b: a}, "must take")):
        with pytest.raises(InputError, match=message):
            sim.run(kernel, soc=A2, values=values, **more)


@pytest.mark.parametrize(("size", "fits"), [(221_184, True), (221_216, False)])
def test_static_tensors_leave_room_for_the_data_cache(size, fits):
    @simt.function
    def sizes(t, x, y):
        y[t.thread_idx.x] = abs(x[t.thread_idx.x])

    k, x = npuplan.Builder("crowded", A5), np.arange(-16, 16, dtype=np.int32)
    k.static("ub", "uint8", size, 0)
    simt.launch(k, sizes, 32, k.input("x", "int32", 32), k.output("y", "int32", 32))
    result = sim.run(k.finish(), [x], soc=A5, golden=np.abs)
    assert result.ok == fits
    assert fits or "253,984 bytes (32,768 of them reserved)" in str(result)


@pytest.mark.parametrize("taken", ["reg0", "vreg0", "xReg", "filled", "mask", "pass", "remaining", "uniform", "xPtr"])
@pytest.mark.parametrize("first", [True, False])
def test_a_vector_function_keeps_its_own_names_apart_from_the_kernels(taken, first):
    codegen = pytest.importorskip("npuplan_codegen")
    k = npuplan.Builder("clash", A5)
    k.input("source", "float32", 64), k.output("result", "float32", 64)
    x, z = k.buf("x", "float32", 64), k.buf("z", "float32", 64)
    mine = k.declare(taken, "register", "REG", "float32", 64)
    with k.region("VectorFunction", 64):
        for dst in (mine, z) if first else (z, mine):
            k.Reciprocal(dst, x, 64)
        k.Adds(z, z, k.block_idx, 64)
        k.Add(z, mine, x, 64)
    files = codegen.emit(k.finish(), soc=A5).files
    (text,) = (each for each in files.values() if "__VEC_SCOPE__" in each)
    body = text[text.index("uint32_t remaining") :]
    declared = re.findall(r"(?:RegTensor<float>|MaskReg|uint16_t|uint32_t|float\*?) (\w+)(?:;| =)", body)
    assert len(set(declared)) == len(declared), body
    assert len(set(re.findall(r"Reg::Add\((\w+), (\w+), (\w+),", body)[0])) == 3, body
    assert all(len(set(names)) == 3 for names in re.findall(r"Reg::Div\((\w+), (\w+), (\w+),", body)), body


@pytest.mark.parametrize(
    ("dtype", "other", "offset"), [("float32", "uint16", 128), ("int4", "uint16", 16), ("uint8", "int4", 128)]
)
def test_reinterpret_keeps_the_address(dtype, other, offset):
    view = npuplan.Builder("views", "Ascend910B2").buf("ub", dtype, 256)[64].reinterpret(other)
    assert (view.dtype, view.offset) == (other, offset)
