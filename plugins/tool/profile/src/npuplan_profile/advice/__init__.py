"""What to change in a model besides its tilings: kernels to fuse, conversions to remove, and weights to keep in NZ.

`calls` holds a profile's calls and which of them are advised already. `conversions`, `fusion`, `weights` and
`repetition` each give one kind of advice. `chains` guesses how tensors pass between neighbours, and `pricing` limits
every saving.
"""

from __future__ import annotations

from collections.abc import Sequence

from npuplan import Target
from npuplan_profile.advice import conversions, fusion, repetition, weights
from npuplan_profile.advice.calls import Calls
from npuplan_profile.advice.pricing import Pricer
from npuplan_profile.advice.record import Advice
from npuplan_profile.files.reader import Profile
from npuplan_profile.pricing.runs import Run

__all__ = ["Advice", "advise"]


def advise(
    profile: Profile,
    target: Target,
    runs: Sequence[Run | None],
    tiling_savings_us: Sequence[float],
    options: Sequence[str],
    notes: list[str],
) -> tuple[Advice, ...]:
    """The largest saving first, and then the time that is only spent. No call is in two pieces of advice.

    `runs` has an entry for each of the profile's kernels: None if it has no plan, or rests on an inferred length.
    `tiling_savings_us` has what a better tiling saves of all the calls of each. That is not counted again.
    `options` are the words that name `target` on a command line. A limit that was reached joins `notes`.
    """
    calls = Calls(profile, runs, tiling_savings_us)
    pricer = Pricer(target, tuple(options), profile.clock_mhz)
    # Each step takes its calls from the later ones, so removing a kernel comes before making it faster.
    found = [
        *conversions.removable(calls, pricer),
        *fusion.fusions(calls, pricer, notes),
        *weights.faster_in_nz(calls, pricer),
        *repetition.rotary_tables(calls, steps=max(len(profile.steps), profile.devices)),
        *conversions.remaining(calls),
    ]
    return tuple(sorted(found, key=lambda each: (-(each.saving_us or 0), -each.total_us)))
