"""NpuArch 3510: Atlas A5 (Ascend 950PR and 950DT) and Ascend 350."""

from npuplan.hardware import arch_hooks

npuplan_register_platforms, npuplan_register_soc_perf_configs = arch_hooks(__file__)
