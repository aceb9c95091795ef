"""A pytest plugin with the conformance tests that every plugin should pass.

@pytest.mark.npuplan("npuplan-op-mine")  # distributions or entry points; none means all that are installed
def test_conformance(conformance):
    conformance()
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

import npuplan
from npuplan import Operator, Plan, Tensor, dtypes
from npuplan.expr import substitute
from npuplan.registry import Plugin, default_registry
from npuplan.tensor import tensor_text
from npuplan_conformance.simulator import SIMULATOR


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--npuplan-rounds", type=int, default=1, help="random variations of each operator's examples")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "npuplan(*names): the plugins that the `conformance` argument checks")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (marker := metafunc.definition.get_closest_marker("npuplan")) and "conformance" in metafunc.fixturenames:
        checks = dict(_checks(marker.args, metafunc.config.getoption("npuplan_rounds")))
        metafunc.parametrize("conformance", checks.values(), ids=list(checks))


def _checks(names: Sequence[str], rounds: int) -> Iterator[tuple[str, Any]]:
    registry, wanted = default_registry(), {_plain(name) for name in names}
    failures, missing = registry.failures(), set(wanted)
    chips = {soc.npu_arch: soc for soc in sorted(registry.socs(), key=lambda soc: (soc.production, soc.vector_cores))}
    for plugin in registry.plugins:
        known = set(map(_plain, [*plugin.entry_points, plugin.distribution.name if plugin.distribution else ""]))
        if (wanted and not wanted & known) or not registry.enabled(plugin):
            continue
        missing -= known
        yield f"{plugin.entry_points[0]}-loads", partial(_loads, plugin)
        for kind, name, *_ in (point.split(".") for point in registry.enabled(plugin) if plugin not in failures):
            if kind == "op":
                operator = registry.operator(name)
                for npu_arch, soc in chips.items():
                    yield (
                        f"{operator.name}-{npu_arch}",
                        partial(check_operator, operator, str(soc.name), npu_arch, rounds),
                    )
            elif kind in ("arch", "soc"):
                bound = (n for layers in registry.bindings(name) for each in layers.values() for n in each.soc_versions)
                for soc_name in (*(str(soc.name) for soc in registry.socs(name)), *bound):
                    yield f"{soc_name}-{name}", partial(check_soc, soc_name, name)
    for name in sorted(missing):
        yield name, partial(pytest.fail, f"no installed plugin is called {name}; run pip install -e on its folder")


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _loads(plugin: Plugin) -> None:
    if failure := default_registry().failures().get(plugin):
        pytest.fail(failure, pytrace=False)


def check_soc(name: str, npu_arch: str) -> None:
    """The SoC is bound, and the first installed operator that it supports plans on it."""
    target = npuplan.resolve_target(name, npu_arch)
    if not target.soc.vector_cores:  # bound, but described by whoever calls
        target = npuplan.resolve_target(name, npu_arch, cores=8, ub_size=target.soc.memories.get("UB", 1 << 17))
    for operator in target.registry.operators():
        with suppress(npuplan.UnsupportedError):
            return _check_plan(npuplan.plan(operator, **operator.spec["examples"][0], target=target), simulate=False)
    pytest.skip(f"{name} is valid, but no installed operator runs on it")


def check_operator(operator: Operator, soc: str, npu_arch: str, rounds: int = 1) -> None:
    """Each example, and `rounds` variations of them in shape, dtype and tiling, plan and match the golden."""
    target, rng = npuplan.resolve_target(soc, npu_arch), random.Random(f"{operator.name} {npu_arch}")
    plans, reason = [], ""
    for example in operator.spec["examples"]:
        try:
            plans.append((npuplan.plan(operator, **example, target=target), example.get("attrs", {})))
        except npuplan.UnsupportedError as error:
            reason = str(error)
    if not plans:
        pytest.skip(reason)
    for plan, _ in plans:
        _check_plan(plan)
    for _ in range(rounds):
        _check_plan(_retiled(_reshaped(*rng.choice(plans), rng), rng))


def _reshaped(plan: Plan, attrs: Any, rng: random.Random) -> Plan:
    """The same call with other extents and another dtype; what was equal stays equal."""
    operator = plan.job.operator
    present = plan.job.inputs
    for attempt in range(40 if present else 0):
        extents = sorted({n for tensor in present for n in tensor.shape if n > 1 and rng.random() > attempt / 40})
        new = {n: rng.choice([rng.randint(1, n), rng.randint(n, n + n // 2), -(-n // 32) * 32]) for n in extents}
        old = present[0].dtype
        dtype = rng.choice(operator.input_specs(len(present))[0].get("dtypes", [old]))
        inputs = [Tensor(dtype if t.dtype == old else t.dtype, tuple(new.get(n, n) for n in t.shape)) for t in present]
        if sum(t.elements for t in inputs) <= 4 * sum(t.elements for t in present) + 4096:
            with suppress(npuplan.InputError, npuplan.UnsupportedError):
                dtypes.numpy_dtype(dtype)  # refuses one that cannot be simulated
                return npuplan.plan(operator, operator.with_gaps(inputs), attrs=attrs, target=plan.job.target)
    return plan


def _retiled(plan: Plan, rng: random.Random) -> Plan:
    """The same problem under a random legal tiling, no choice under a quarter of the best, so that it runs soon."""
    for attempt in range(40):
        values = plan.values
        for knob in (knob for knob in plan.kernel.knobs if rng.random() > attempt / 40):
            low, high = (int(substitute(bound, values)) for bound in (knob.low, knob.high))  # type: ignore[arg-type]
            drawn = rng.randint(values[knob.name] // 4, 4 * values[knob.name] + 1)
            values[knob.name] = max(low, min(drawn, high) // knob.multiple * knob.multiple)
        with suppress(npuplan.TilingError):
            return plan.job.plans({"schedule": plan.schedule, **{name: values[name] for name in plan.tiling}})[0]
    return plan


def _check_plan(plan: Plan, simulate: bool = True) -> None:
    inputs = " ".join(map(tensor_text, plan.inputs))
    call = f"{plan.op} {inputs} {dict(plan.attrs)} on {plan.soc}, {plan.schedule} {plan.tiling}"
    assert 0 < plan.cycles < math.inf, call
    assert all(memory["used"] <= memory["capacity"] for memory in plan.buffers.values()), call
    if simulate and SIMULATOR.is_installed():
        result = SIMULATOR.load().run(plan, auto_sync=False)
        assert result.ok, f"{call}\n{result}"
