"""A plan imports only the plugins that it uses, and loading on use hides no fault."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import npuplan
from npuplan.plugins.lazy_pool import LazyPool
from npuplan.registry import Registry


def modules_after(statements):
    script = f"import sys, npuplan; {statements}; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()


def test_plans_import_no_record_that_only_sources_use():
    modules = modules_after(
        "npuplan.plan('Softmax', ['float16:64x256'], '950PR_9589');"
        "npuplan.plan('MatMul', ['float16:64x64'] * 2, '910B2')"
    )
    assert "npuplan_ascendc.isa.groups.cube" in modules
    assert not [name for name in modules if ".groups.source_" in name or ".high_level" in name]


def test_a_pool_takes_only_the_steps_that_a_look_up_needs():
    taken = []

    def step(records):
        def take():
            taken.append(len(records))
            return records

        return take

    pool = LazyPool([step({"a": 1}), step({"a": 1, "b": 2}), step({"a": 1, "b": 2, "c": 3})])
    assert (pool["b"], pool["a"]) == (2, 1)
    assert taken == [1, 2]
    assert "d" not in pool
    assert dict(pool) == {"a": 1, "b": 2, "c": 3}
    assert len(pool) == 3


def test_a_rival_of_a_record_that_plans_do_not_load_is_still_refused():
    sigmoid = npuplan.default_registry().instructions()["Sigmoid"]
    rival = SimpleNamespace(npuplan_register_instructions=npuplan.hookimpl(lambda: [sigmoid]))
    with pytest.raises(npuplan.PluginError, match="'Sigmoid' comes from both"):
        Registry({"instructions.acme": rival}).instructions()["Add"]
