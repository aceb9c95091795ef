"""The price of a call, the estimate of a kernel, and the chip model that gives it."""

from npuplan.search.chip_model import ChipModel
from npuplan.search.l2 import Carried
from npuplan.search.pricing import STAND_IN, Estimate, Price, Pricing, Transfer

__all__ = ["STAND_IN", "Carried", "ChipModel", "Estimate", "Price", "Pricing", "Transfer"]
