"""For mypy alone: each of npuplan's own tools has the interface that its callers state."""

import npuplan_conformance
import npuplan_profile
import npuplan_report
import npuplan_scaffold
import npuplan_sim
import npuplan_source
import npuplan_triton
from npuplan.plugins.tools import Conformance, Report, Source
from npuplan.plugins.tools import Simulator as ScalarSimulator
from npuplan_ascendc import simt as simt_module
from npuplan_codegen.launch import Simt
from npuplan_codegen.torch_form.cases import Standards
from npuplan_conformance.simulator import Simulator
from npuplan_fit.kernels import KernelChecker
from npuplan_profile.calibration.scaffold import Scaffold
from npuplan_sweep.sources import SourceRunner
from npuplan_sweep.tables import TableReader

conformance: Conformance = npuplan_conformance
kernel_checker: KernelChecker = npuplan_triton
profile: TableReader = npuplan_profile
report: Report = npuplan_report
scalar_simulator: ScalarSimulator = npuplan_sim
scaffold: Scaffold = npuplan_scaffold
simt: Simt = simt_module
simulator: Simulator = npuplan_sim
source: Source = npuplan_source
source_runner: SourceRunner = npuplan_source
standards: Standards = npuplan_sim
