"""The fit of one architecture's rows, and their times as predicted by fits that have not seen them."""

import functools
from collections import Counter
from dataclasses import dataclass

import measured
import numpy as np
import sources
from priors import priors, spread_factor

from npuplan import resolve_target
from npuplan.registry import default_registry
from npuplan_profile.calibration.engine import Model, Sample, Thrift, folds
from npuplan_profile.calibration.parameters import Parameter, overlay, rounded

FOLDS = 5
OPERATOR_FOLDS = 10  # a fit for each of the operators would take six times as long
FEWEST_VALUES = 6  # that an architecture may have, however few its rows
ROWS_PER_VALUE = 10  # of an architecture's stock rows; what is left of one value in eight goes to the priors
PRICE = 0.5  # what a shared value must gain to be kept, in the nats of the fit's loss
OWN_PRICE = 1  # the same for a value of one operator or SoC
# What may differ between sibling SoCs beyond their published figures: the memory system around the cores.
OF_A_BOARD = ("read_efficiency", "write_efficiency", "l2_bytes_per_cycle")
SOC_SPREAD = 0.06  # of the logarithm of such a factor

# Their vector calls and copies were timed in isolation, so the fit keeps those costs. The others only borrow them.
WITH_OWN_TABLES = ("2201", "3510")

# What each test leaves out, as a function of a row. The other two need all the rows; see `Fit.groups`.
LEFT_OUT = {
    "source": lambda row: row.source,
    "project": lambda row: sources.project(row.source),
    "chip": lambda row: same_hardware(row.soc)[0],
}
TESTS = ("source", "project", "chip", "operator", "shape")

# What every kernel pays. A fit of some families holds these, and the `default` overheads, at their shipped values.
CHIP_WIDE = (
    "launch_cycles",
    "block_cycles",
    "cold_start_cycles",
    "read_efficiency",
    "write_efficiency",
    "l2_bytes_per_cycle",
    "l2_resident_share",
    "l2_kept_share",
)


def _figures(soc):
    """All that the cost model reads of a SoC. It does not read how much global memory there is."""
    memories = {name: size for name, size in soc.memories.items() if name != "GM"}
    return soc.vector_cores, soc.cube_cores, soc.clock_mhz, soc.bandwidth_gbps, memories, soc.cube_shapes


@functools.cache
def same_hardware(name):
    """The names of the SoCs that have the figures of this one, itself included."""
    soc = resolve_target(name, baseline=True).soc
    return tuple(other.name for other in default_registry().socs(soc.npu_arch) if _figures(other) == _figures(soc))


@functools.cache
def architecture(soc):
    return resolve_target(soc, baseline=True).arch.npu_arch


def _target(soc, config):
    return resolve_target(soc, baseline=True, config=config)


def _factors(row, with_stock_rows):
    """Boards that have only a few hand-written kernels have no values of their own, and so anchor the shared ones."""
    hardware = same_hardware(row.soc)[0]
    if hardware not in with_stock_rows:
        return sources.factors(row)
    return (*sources.factors(row), *(Parameter.factor_of_soc(name, hardware, SOC_SPREAD) for name in OF_A_BOARD))


def _operator_folds(rows):
    """Operators are dealt out family by family, so those of one fold have little to do with each other."""
    sizes = Counter((row.family, row.op) for row in rows)
    order = dict.fromkeys(op for _, op in sorted(sizes, key=lambda kind: (kind[0], sizes[kind], kind[1])))
    fold_of = {op: i % OPERATOR_FOLDS for i, op in enumerate(order)}
    return np.array([fold_of[row.op] for row in rows])


def _is_chip_wide(parameter):
    return parameter.scope == "default" or parameter.name.removeprefix("chip.") in CHIP_WIDE


def _shipped_chip_wide(npu_arch):
    shipped = resolve_target(default_registry().socs(npu_arch)[-1].name).params  # siblings share their values
    return {
        "chip_param_overrides": {name: shipped.chip[name] for name in CHIP_WIDE},
        "stock_overrides": {"default": dict(shipped.stock["default"])},
    }


@dataclass(frozen=True)
class Fit:
    """The rows of one architecture that can be planned, and their model. `failed` pairs the others with the reason."""

    npu_arch: str
    rows: list
    model: Model
    start: dict
    failed: list

    @classmethod
    def of(cls, npu_arch, rows, hold_chip=False, chosen_by=None):
        """A tiling that is left to a search is chosen under the priors, unless `chosen_by` gives targets by SoC."""
        start = priors(npu_arch)
        if hold_chip:
            start = overlay(start, _shipped_chip_wide(npu_arch))
        target_of = chosen_by or {soc: _target(soc, start) for soc in {row.soc for row in rows}}
        planned, plans, failed = [], [], []
        for row in rows:
            try:
                plans.append(row.plan(target_of[row.soc]))
                planned.append(row)
            except Exception as error:  # a bug in one operator should not hide the score of the others
                failed.append((row, repr(error)))
        with_stock_rows = {same_hardware(row.soc)[0] for row in planned if row.kind == measured.STOCK}
        samples = [
            Sample(
                plan,
                row.duration_us,
                weight,
                row.part,
                row.source,
                sources.method(row, plan),
                _factors(row, with_stock_rows),
            )
            for row, plan, weight in zip(planned, plans, sources.weights(planned), strict=True)
        ]

        def is_held(parameter):
            return (parameter.is_table and npu_arch in WITH_OWN_TABLES) or (hold_chip and _is_chip_wide(parameter))

        stock = sum(row.kind == measured.STOCK for row in planned)
        model = Model(
            samples,
            resolve_target(arch=npu_arch, baseline=True, config=start).params,
            general=True,
            tables=npu_arch not in WITH_OWN_TABLES,
            held=is_held,
            spread_factor=spread_factor,
            thrift=Thrift(PRICE, OWN_PRICE, most=np.inf if hold_chip else max(stock // ROWS_PER_VALUE, FEWEST_VALUES)),
        )
        return cls(npu_arch, planned, model, start, failed)

    @functools.cached_property
    def moves(self):
        """Of the fit of every row."""
        return self.model.fit()

    @property
    def config(self):
        return overlay(self.start, self.model.overrides(self.moves))

    def own_config(self, soc):
        """What differs from `config` on one SoC and on the others with its hardware."""
        shared = {**self.model.start.chip, **self.config.get("chip_param_overrides", {})}
        chip = {
            factor.scales: rounded(shared[factor.scales] * value)
            for factor, value in self.model.changes(self.moves).items()
            if factor.scales and factor.scope == same_hardware(soc)[0]
        }
        return {"chip_param_overrides": chip} if chip else {}

    @property
    def targets(self):
        """By SoC, with the fitted values."""
        return {soc: _target(soc, overlay(self.config, self.own_config(soc))) for soc in {row.soc for row in self.rows}}

    def groups(self, test):
        if test == "shape":
            return folds(self.model.samples, FOLDS)
        if test == "operator":
            return _operator_folds(self.rows)
        return np.array([LEFT_OUT[test](row) for row in self.rows])

    def predicted(self, test):
        """Each row's time from a fit without its group: as a plan gives it, and with what its method is said to add."""
        if test == "fitted":
            return self.model.predict(self.moves), self.model.predict(self.moves, as_measured=True)
        groups = self.groups(test)
        strict, as_measured = np.empty((2, len(self.rows)))
        for group in np.unique(groups):
            left_out = groups == group
            moves = self._fit_without(left_out.tobytes())
            strict[left_out] = self.model.predict(moves)[left_out]
            as_measured[left_out] = self.model.predict(moves, as_measured=True)[left_out]
        return strict, as_measured

    @functools.cached_property
    def _fit_without(self):
        """Many projects and chips have one source, and then the tests share a fit."""
        return functools.cache(lambda left_out: self.model.fit(~np.frombuffer(left_out, bool)))


def fits(rows, hold_chip=False):
    """One for each architecture."""
    by_architecture = {}
    for row in rows:
        if row.kind != measured.UNPINNED:
            by_architecture.setdefault(architecture(row.soc), []).append(row)
    return [Fit.of(npu_arch, group, hold_chip) for npu_arch, group in sorted(by_architecture.items())]


def target_of(fits):
    """A function from a SoC to its target with the fitted values."""
    return {soc: target for fit in fits for soc, target in fit.targets.items()}.__getitem__


def not_planned(fits):
    failed = [pair for fit in fits for pair in fit.failed]
    return "\n".join(f"not planned: {row.op} {row.inputs} on {row.soc}: {why[:200]}" for row, why in failed)
