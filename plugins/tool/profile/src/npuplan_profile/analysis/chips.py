"""What a profile shows of its chip."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from npuplan import Target
from npuplan.hardware import Soc
from npuplan_profile.analysis.families import named_socs
from npuplan_profile.files.reader import Profile

_CLOCK_TOLERANCE = 0.01  # relative; our own choice, since the observed clock comes from rounded counters
_MAX_LISTED_SOCS = 8  # in one note; our own choice, to keep it short


def same_clock(profile: Profile, soc: Soc) -> bool:
    if not (profile.clock_mhz and soc.clock_mhz):
        return not profile.clock_mhz
    return math.isclose(profile.clock_mhz, soc.clock_mhz, rel_tol=_CLOCK_TOLERANCE)


def _cores(profile: Profile, soc: Soc) -> list[tuple[str, int, int]]:
    """Each kind of core that the profile saw: its name, how many it saw, and how many the SoC has."""
    pairs = (("vector", profile.vector_cores, soc.vector_cores), ("cube", profile.cube_cores, soc.cube_cores))
    return [(kind, seen, has) for kind, seen, has in pairs if seen]


def candidates(profile: Profile, socs: Iterable[Soc]) -> list[Soc]:
    """The SoCs that fit best: with just the observed cores if any have, and at the observed clock if any run at it."""
    fitting = [
        soc for soc in named_socs(profile.soc, socs) if all(seen <= has for _, seen, has in _cores(profile, soc))
    ]
    fitting = [soc for soc in fitting if all(seen == has for _, seen, has in _cores(profile, soc))] or fitting
    return [soc for soc in fitting if same_clock(profile, soc)] or fitting


def contradiction(profile: Profile, soc: Soc) -> str | None:
    """How the observed cores disagree with a SoC, if they do."""
    for kind, seen, has in _cores(profile, soc):
        if has and seen > has:
            return f"kernels ran on {seen} {kind} cores, which contradicts {soc.name or soc.npu_arch}: it has {has}"
    for kind, seen, has in _cores(profile, soc):
        if seen < has:
            return f"no kernel ran on more than {seen} {kind} cores, but {soc.name or soc.npu_arch} has {has}"
    return None


def identified(profile: Profile, fitting: Sequence[Soc]) -> Soc | None:
    """The chip that the file names. A name may cover several SoCs, which must then not differ in speed."""
    speeds = {
        (soc.npu_arch, soc.vector_cores, soc.cube_cores, soc.clock_mhz, soc.bandwidth_gbps, soc.memories.get("L2"))
        for soc in fitting
    }
    return fitting[0] if profile.soc and len(speeds) == 1 else None


def fit_text(profile: Profile, fitting: Sequence[Soc]) -> str:
    """What the profile's cores and clock say of its chip. It claims nothing for what was not observed."""
    has_cores = bool(profile.vector_cores or profile.cube_cores)
    clock_fits = bool(profile.clock_mhz) and all(same_clock(profile, soc) for soc in fitting)
    if has_cores and clock_fits:
        evidence = "Its cores and clock fit"
    elif has_cores:
        evidence = "Its cores alone fit"
    elif clock_fits:
        evidence = "Its clock fits"
    elif profile.soc:
        evidence = "Its name for the chip fits"
    else:
        return "Nothing in it shows which SoCs fit; `npuplan socs` lists them all"
    listed = ", ".join(str(soc.name) for soc in fitting[:_MAX_LISTED_SOCS])
    if len(fitting) > _MAX_LISTED_SOCS:
        listed += f" and {len(fitting) - _MAX_LISTED_SOCS} more"
    return f"{evidence} {listed or 'no installed SoC'}"


def as_observed(target: Target, profile: Profile, fit: str, notes: list[str]) -> Target:
    """The target at the profile's clock. Where the two disagree joins `notes`."""
    target.require_hardware()
    soc = target.soc
    if soc.name and soc.name not in {each.name for each in named_socs(profile.soc, [soc, *target.registry.socs()])}:
        notes.append(f"Check --soc: the file names its chip {profile.soc}, which contradicts {soc.name}. {fit}.")
    elif clash := contradiction(profile, soc):
        notes.append(f"Check --soc: {clash}. {fit}.")
    if same_clock(profile, soc):
        return target
    rated = f"{soc.clock_mhz:g} MHz" if soc.clock_mhz else "an unknown clock"
    notes.append(f"Predicted at the observed {profile.clock_mhz:g} MHz; the SoC is listed at {rated}.")
    return replace(target, soc=replace(soc, clock_mhz=profile.clock_mhz))
