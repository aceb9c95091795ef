"""Each operator's source in the torch form runs, exactly as emitted, as `npuplan run FILE --auto-sync off` runs it.

It must give no finding, and its outputs must match the golden. time_gaps.py judges its time against its plan's.
"""

import os
import shutil

import numpy as np
import pytest
import time_gaps
from emitted_cases import (
    REGISTRY,
    SOCS,
    arrays_for,
    emit_dynamic,
    emit_static,
    examples_of,
    mismatches,
    variable_extents,
)

import npuplan
from npuplan import UnsupportedError, dtypes
from npuplan.files import write_tree

pytestmark = [
    pytest.mark.emitted,
    pytest.mark.skipif(not REGISTRY.has("tool.source"), reason="needs the source tool"),
    pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler"),
]
# The rest are nodes of a graph, which PyTorch cannot call. test_emitted_kernels.py runs them in the project form.
CALLABLE_OPERATORS = [operator for operator in REGISTRY.operators() if operator.spec.get("aclnn", True)]


@pytest.fixture(autouse=True)
def prefer_clang(monkeypatch):
    """The vendor's compiler is a Clang, and Clang builds these sources sooner. The other tests use GCC."""
    if "CXX" not in os.environ and shutil.which("clang++"):
        monkeypatch.setenv("CXX", "clang++")


@pytest.fixture(params=SOCS)
def soc(request):
    return request.param


@pytest.fixture(params=CALLABLE_OPERATORS, ids=lambda operator: operator.name)
def plans(request, soc):
    """The plan of each of an operator's examples that the chip supports."""
    plans = []
    for case in examples_of(request.param):
        try:
            plans.append(case.plan(soc))
        except UnsupportedError as error:
            refusal = str(error)
    if not plans:
        pytest.skip(refusal)
    return plans


@pytest.fixture
def check(tmp_path_factory, record_property):
    """check(plan, package) runs the package's `main` on the plan's shapes."""

    def check(plan, package):
        folder = tmp_path_factory.mktemp("source")
        write_tree(folder, package.files)
        (source,) = folder.glob("*.asc")
        arrays = arrays_for(plan)
        for number, array in enumerate(arrays):
            array.tofile(folder / f"input{number}.bin")
        tensors = [f"{tensor.dtype}:{'x'.join(map(str, tensor.shape))}" for tensor in plan.job.inputs]
        arguments = [*tensors, "--data", folder, "--save", folder, "--repeats", 0]

        result = npuplan.source.run(source, plan.soc, arguments=arguments, auto_sync=False)
        assert result.ok, str(result)

        outputs = [
            np.fromfile(folder / f"output{number}.bin", dtypes.numpy_dtype(tensor.dtype)).reshape(tensor.shape)
            for number, tensor in enumerate(plan.outputs)
        ]
        call = " ".join([plan.op, *tensors])
        assert mismatches(plan, arrays, outputs) == [], call
        (launch,) = result.launches
        assert launch.time_us is not None or "SIMT" in launch.why_untimed, launch.why_untimed
        shapes = "static" if package.plan else "dynamic"
        time_gaps.note(record_property, f"{call} on {plan.soc}, {shapes}", launch.time_us, plan.time_us)

    return check


def test_static(plans, check):
    for plan in plans:
        check(plan, emit_static(plan, form="torch"))


def test_dynamic(plans, check):
    """One example is enough: test_emitted_kernels.py runs the dynamic kernels and the search of them all."""
    if not any(map(variable_extents, plans)):
        pytest.skip("no example has an extent that could be -1")
    for plan in plans:
        if package := emit_dynamic(plan, form="torch"):
            check(plan, package)
            return
    pytest.fail("no example can be emitted with an extent of -1; add one to op.json")
