"""For the goldens of operators that end in quantisation. It shares nothing with the graph's steps."""

from __future__ import annotations

from typing import Any

import numpy as np


def quantised_rows(x: Any) -> tuple[Any, Any]:
    """Each row as whole numbers from -127 to 127, and its scale. A row of zeros has the scale 0."""
    scale = np.abs(x).max(-1, initial=-np.inf) / 127
    return np.rint(x / np.where(scale > 0, scale, 1)[..., None]), scale
