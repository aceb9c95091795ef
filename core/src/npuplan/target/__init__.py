"""From the name of a chip to a `Target`, and the cost of one call on it.

These names are public. The package may import `plugins` and the layers below it.
"""

from npuplan.target.families import targets_meant
from npuplan.target.naming import arch_number, chips_meant
from npuplan.target.resolve import (
    Target,
    choices_text,
    find_arch,
    find_soc,
    find_socs,
    get_platform_target,
    resolve_target,
    same_chip,
)

__all__ = [
    "Target",
    "arch_number",
    "chips_meant",
    "choices_text",
    "find_arch",
    "find_soc",
    "find_socs",
    "get_platform_target",
    "resolve_target",
    "same_chip",
    "targets_meant",
]
