"""The values of the option `--for NAME=VALUES`: words and ranges between commas."""

import math
import re
from collections.abc import Callable, Sequence

from npuplan.errors import InputError

_RANGE = re.compile(r"(?P<low>[0-9]{1,15})\.\.(?P<high>[0-9]{1,15})(?:\+(?P<step>[0-9]{1,15}))?")


def read_loops(loops: Sequence[str], check_size: Callable[[int], None]) -> dict[str, list[str]]:
    """Each name's values. `check_size` refuses too many combinations, before a long range is written out."""
    values: dict[str, list[str]] = {}
    for loop in loops:
        name, _, text = loop.partition("=")
        name = name.strip()
        if name in values:
            raise InputError(f"give each --for name once; {name:.40} is given twice")
        values[name] = _values(name, text, check_size)
    check_size(math.prod(map(len, values.values())))
    return values


def _values(name: str, text: str, check_size: Callable[[int], None]) -> list[str]:
    values: list[str] = []
    for item in map(str.strip, text.split(",")):
        if ".." in item:
            numbers = _range(name, item)
            check_size(len(values) + len(numbers))
            values += map(str, numbers)
        elif item:
            values.append(item)
    if not values:
        raise InputError(f"--for {name} has no values; write --for {name}=64,128 or --for {name}=64..4096")
    return values


def _range(name: str, text: str) -> Sequence[int]:
    """LOW..HIGH doubles, and LOW..HIGH+STEP adds."""
    if match := _RANGE.fullmatch(text):
        low = int(match["low"])
        high = int(match["high"])
        if match["step"]:
            step = int(match["step"])
            if step > 0 and low <= high:
                return range(low, high + 1, step)
        elif 0 < low <= high:
            count = (high // low).bit_length()
            return [low * 2**doublings for doublings in range(count)]
    raise InputError(f"{name}={text}: write 64..4096 to double from 64, or 64..4096+32 to add 32")
