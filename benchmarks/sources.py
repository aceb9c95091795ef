"""What the tables' README says of each source: whose it is, how far to trust it, and how its times were taken."""

import math
from collections import Counter

import measured

from npuplan import dtypes
from npuplan_profile.calibration.parameters import Parameter
from npuplan_profile.calibration.samples import MethodTerm

# Sources of one project share a machine and a software version, so they are also left out together.
PROJECTS = {
    "aiconfigurator": ("aiconfigurator-", "glm5-serving"),
    "cann-bench": ("cann-bench",),
    "msinsight": ("msinsight-",),
    "pto": ("pto-isa-", "pto-fa", "pto-gemm"),
    "catlass": ("catlass-",),
    "ako": ("ako-",),
}

# Timed by device events around a loop, so the gap between two launches counts.
LOOPS = ("aiconfigurator-npu", "aiconfigurator-prefill", "aiconfigurator-decode", "matmul-tuning", "pto-isa-fa")
COPY_THEIR_OUTPUT = ("aiconfigurator-prefill", "aiconfigurator-decode")
WRITE_A_CACHE = ("aiconfigurator-decode",)
# A loop over one kernel may leave its weights in L2, which a model does not. No source says, so each has a factor.
MAY_KEEP_WEIGHTS = ("matmul-tuning", "pto-isa-fa", "pto-fa", "pto-dsl")
RUN_LIKE_20_CORES = ("cann-bench-gemm", "cann-bench-fa")  # stated as a part with 24
RANKS_ONLY = ("catlass-autotune",)  # its times have a constant offset

# What a term is taken to be before the source's own times are seen, and so whenever the source is left out.
GAP_US = 1.5  # about an empty kernel
SMALL_KERNEL_US = 5  # about the shortest stock kernels in a trace
OCR_SLOWDOWN = 0.15  # that run's control is 7 to 28% slow

FULL_WEIGHT_ROWS = 30  # of one source, chip and family; beyond this, their total weight grows as a square root
DOUBTFUL_WEIGHT = 0.3
PIPE_WEIGHT = 0.3  # of a stock kernel's pipe time, which is not what is scored
EXAMPLE_WEIGHT = 2  # of the Add example, whose whole source is known, so that its times are the hardware's alone
LAUNCH_WEIGHT = 3  # nothing else tells the launch from a stock kernel's set-up


def project(source):
    return next((name for name, prefixes in PROJECTS.items() if source.startswith(prefixes)), source)


def method(row, plan):
    """What the source's way of timing adds to the kernel of this row."""

    def term(name, start, spread, **unit):
        return MethodTerm(Parameter.of_method(name, row.source, start, spread), **unit)

    terms = []
    if row.part:
        return ()
    if row.source in LOOPS:
        terms.append(term("launch_gap_us", GAP_US, GAP_US / 2, microseconds=1))
    if row.source in COPY_THEIR_OUTPUT:
        output = plan.outputs[0]
        moved = 2 * math.prod(output.shape) * dtypes.size(output.dtype)
        copy_us = SMALL_KERNEL_US + moved / (1e3 * plan.job.target.soc.bandwidth_gbps)
        terms.append(term("output_copies", 1, 0.2, microseconds=copy_us))
    if row.source in WRITE_A_CACHE:
        terms.append(term("cache_write_us", SMALL_KERNEL_US, SMALL_KERNEL_US, microseconds=1))
    if row.source in RUN_LIKE_20_CORES:
        terms.append(term("missing_cores", 24 / 20 - 1, 0.05, share=1))
    if row.source in RANKS_ONLY:
        terms.append(term("offset_us", SMALL_KERNEL_US, SMALL_KERNEL_US, microseconds=1))
    if "OCR" in row.note:
        terms.append(term("slow_run", OCR_SLOWDOWN, 0.05, share=1))
    return tuple(terms)


def as_timed_us(row, plan):
    """What the source's way of timing makes of the plan's time, with each term at its prior."""
    added = (term.parameter.start * (term.microseconds + term.share * plan.time_us) for term in method(row, plan))
    return plan.time_us + sum(added)


def factors(row):
    """What the source's way of timing does to the chip's parameters."""
    if row.source in MAY_KEEP_WEIGHTS:
        return (Parameter.factor_of_source("persistent_miss_share", row.source, spread=2),)
    return ()


def weights(rows):
    """Rows that were timed together share their errors, so many of them say less than as many from many sources."""

    def batch(row):
        return row.kind, row.translated, row.source, row.soc, row.family

    sizes = Counter(map(batch, rows))

    def weight(row):
        if row.kind == measured.DEFAULT:
            return 0
        if row.part == "launch":
            return LAUNCH_WEIGHT
        if row.group == "add_high_performance" and not row.part:
            return EXAMPLE_WEIGHT
        share = min(1, math.sqrt(FULL_WEIGHT_ROWS / sizes[batch(row)]))
        if row.part and not row.tiling:
            return PIPE_WEIGHT * share
        if row.source in RUN_LIKE_20_CORES + RANKS_ONLY or "OCR" in row.note or row.translated:
            return DOUBTFUL_WEIGHT * share
        return share

    return [weight(row) for row in rows]
