"""Every installed plugin passes the tests that npuplan's pytest plugin offers to any plugin's author."""

import dataclasses

import pytest

from npuplan import default_registry
from npuplan_conformance.checks import check_operator


@pytest.mark.npuplan
def test_conformance(conformance):
    conformance()


@pytest.mark.skipif(
    not all(map(default_registry().has, ("op.Add", "arch.2201", "tool.sim"))), reason="needs Add, 2201 and sim"
)
def test_an_operator_that_disagrees_with_its_golden_fails():
    wrong = dataclasses.replace(default_registry().operator("Add"), golden=lambda x1, x2: x1 - x2)
    with pytest.raises(AssertionError, match="Add float16"):
        check_operator(wrong, "Ascend910B2", "2201")
