"""A plan imports only the plugins that it uses, and loading on use hides no fault."""

import subprocess
import sys
from dataclasses import replace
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


def test_routing_finds_a_combined_paradigm_without_importing_the_others():
    modules = modules_after(
        "assert [p.name for p in npuplan.default_registry().combined_paradigms()] == ['FA', 'FAGrad']"
    )
    assert "npuplan_ascendc.paradigms.attention" in modules
    assert "npuplan_ascendc.paradigms.layout" not in modules


def combined_plugin(*names):
    attention = npuplan.default_registry().paradigm("FA")
    paradigms = [replace(attention, name=name) for name in names]
    return SimpleNamespace(npuplan_register_paradigms=npuplan.hookimpl(lambda: paradigms))


def test_a_combined_paradigm_needs_no_second_entry_point():
    registry = Registry({"paradigm.Acme": combined_plugin("Acme")})
    assert [each.name for each in registry.combined_paradigms()] == ["Acme", "FA", "FAGrad"]


def test_a_plugin_that_lists_only_some_of_its_combined_paradigms_is_broken():
    plugin = combined_plugin("Acme", "Other")
    registry = Registry(dict.fromkeys(("paradigm.Acme", "paradigm.Other", "combined.Acme"), plugin))
    with pytest.raises(npuplan.PluginError, match=r'lacks the entry point "combined\.Other"'):
        list(registry.combined_paradigms())
