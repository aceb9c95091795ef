"""Why our best plan is faster than a measured kernel, read from the plans of the two."""

# Our choice: a difference counts as a reason only if it is as large as the gains that need one.
MOST_LEFT = 0.85
ARITHMETIC_PIPES = ("M", "V", "AIV V")


def _is_far_less(smaller, larger):
    return smaller < MOST_LEFT * larger


def _arithmetic_cycles(plan):
    return max(plan.pipes.get(pipe, 0) for pipe in ARITHMETIC_PIPES)


def of(best, theirs):
    """The first difference that applies, or None. `theirs` is our plan of the measured kernel."""
    differences = {
        "The measured kernel leaves cores idle": _is_far_less(theirs.block_dim, best.block_dim),
        "The measured kernel first converts a factor to FRACTAL_NZ": (
            theirs.schedule == "converted" and best.schedule != "converted"
        ),
        "We write fewer partial sums": _is_far_less(best.traffic["written"], theirs.traffic["written"]),
        "Our busiest core has less arithmetic": _is_far_less(_arithmetic_cycles(best), _arithmetic_cycles(theirs)),
        "We bypass L2": best.tiling.get("l2_bypass") and not theirs.tiling.get("l2_bypass"),
        "The measured kernel has the vendor's overheads": _is_far_less(
            theirs.cycles - theirs.overhead_cycles, theirs.cycles
        ),
    }
    return next((reason for reason, applies in differences.items() if applies), None)
