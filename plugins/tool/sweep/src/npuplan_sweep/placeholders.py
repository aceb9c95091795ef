"""Expanding a call such as `Add float16:{N}x64` over the values that `--for N=64..4096` gives."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan import InputError
from npuplan.cli.loops import read_loops
from npuplan_sweep.cases import check_size

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


class Call(NamedTuple):
    """The command line's words and `--attr` pairs, with every placeholder filled."""

    words: list[str]
    attrs: list[str]
    values: Mapping[str, str]  # by placeholder


def expand(words: Sequence[str], attrs: Sequence[str], loops: Sequence[str]) -> list[Call]:
    """A call for each combination of the `loops`, which are NAME=VALUES."""
    values = read_loops(loops, check_size)
    used = {name for word in (*words, *attrs) for name in _PLACEHOLDER.findall(word)}
    if missing := used - values.keys():
        name = min(missing)
        raise InputError(f"{{{name}}} has no values; give them with --for {name}=64,128 or --for {name}=64..4096")
    if used != values.keys():
        raise InputError("give each --for name once, and use it in the call, as in float16:{N}x4096 --for N=64..4096")

    calls = []
    for combination in itertools.product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        calls.append(Call(_filled(words, chosen), _filled(attrs, chosen), chosen))
    return calls


def _filled(words: Sequence[str], chosen: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda match: chosen[match[1]], word) for word in words]
