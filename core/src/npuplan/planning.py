"""The planner's parts, for a tool that needs more than a finished plan."""

from npuplan.api import find_operator
from npuplan.search import error_bands
from npuplan.search.conventions import handicap
from npuplan.search.evidence import weakest
from npuplan.search.gain import tiling_gain
from npuplan.search.inexact import inexact_notes
from npuplan.search.l2 import Carried, L2Contents, Operand
from npuplan.search.plan_text import gain_text
from npuplan.search.planner import Job
from npuplan.search.pruning import floors, least_cycles, may_be_legal
from npuplan.search.result import Frozen
from npuplan.search.run_time import RunTime
from npuplan.search.sequence import CacheState, OperatorCall, OperatorSequence, SequenceTime
from npuplan.search.space import IS_STOCK, conditions, in_range, step_name
from npuplan.search.split_plan import SplitPlan
from npuplan.search.timing_text import explain_bound, time_text

__all__ = [
    "IS_STOCK",
    "CacheState",
    "Carried",
    "Frozen",
    "Job",
    "L2Contents",
    "Operand",
    "OperatorCall",
    "OperatorSequence",
    "RunTime",
    "SequenceTime",
    "SplitPlan",
    "conditions",
    "error_bands",
    "explain_bound",
    "find_operator",
    "floors",
    "gain_text",
    "handicap",
    "in_range",
    "inexact_notes",
    "least_cycles",
    "may_be_legal",
    "step_name",
    "tiling_gain",
    "time_text",
    "weakest",
]
