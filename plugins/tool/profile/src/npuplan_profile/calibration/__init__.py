"""Fits the cost model to measured times. `calibrate` is imported on use, as it needs scipy."""

import pkgutil
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("calibrate", "Calibration"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.soc:{name}")
