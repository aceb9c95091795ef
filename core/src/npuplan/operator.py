"""What an operator plugin provides."""

from npuplan.search.operator import HAND_WRITTEN, Operator, Reading, Row, Slots, optional_inputs

__all__ = ["HAND_WRITTEN", "Operator", "Reading", "Row", "Slots", "optional_inputs"]
