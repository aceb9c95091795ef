"""A formula of several kernels, emitted."""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import npuplan

SOC = "Ascend910B2"
FORMULA = "h = (x + 1).T; h, sum(h.reshape(4, -1))"


def golden_of(package, part):
    module = {}
    exec(package.files[f"fused_part{part}/tests/golden.py"], module)
    golden = module[f"FusedPart{part}TestSpec"].golden

    def operator(*arrays):
        outputs = golden(*arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    return operator


def test_the_launcher_passes_each_package_its_tensors(monkeypatch):
    """Each package's own golden stands in for its operator."""
    package = npuplan.codegen.emit(expr=FORMULA, inputs={"x": "float32:8x16"}, soc=SOC, form="torch")
    parts = range(1, len(package.plan.kernels) + 1)
    operators = SimpleNamespace(**{f"fused_part{part}": golden_of(package, part) for part in parts})
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(ops=SimpleNamespace(npuplan_ops=operators)))
    for part in parts:
        module = f"npuplan_ops_fused_part{part}"
        assert f"fused_part{part}/python/{module}/__init__.py" in package.files
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
    launcher = {}
    exec(package.files["fused.py"], launcher)
    x = np.arange(128, dtype=np.float32).reshape(8, 16)
    h, sums = launcher["fused"](x)
    np.testing.assert_array_equal(h, (x + 1).T)
    np.testing.assert_array_equal(sums, (x + 1).T.reshape(4, -1).sum(-1, keepdims=True))


@pytest.mark.parametrize(("spec", "form"), [("float32:64x16", "project"), ("float32:-1x16", "torch")])
def test_without_a_launcher_each_kernel_is_named(spec, form):
    with pytest.raises(npuplan.UnsupportedError, match=r'--expr "x \+ 1.0" x=float32:64x16'):
        npuplan.codegen.emit(expr=FORMULA, inputs={"x": spec}, soc=SOC, form=form)
