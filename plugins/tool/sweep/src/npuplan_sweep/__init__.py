"""Many cases across many SoCs. A case that fails is a row with its reason."""

from npuplan_sweep.cases import Case
from npuplan_sweep.running import Row, Sweep, sweep

__all__ = ["Case", "Row", "Sweep", "sweep"]
