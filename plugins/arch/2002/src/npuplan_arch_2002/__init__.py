"""NpuArch 2002: Atlas inference series (Ascend 310P)."""

from npuplan.hardware import arch_hooks

npuplan_register_platforms, npuplan_register_soc_perf_configs = arch_hooks(__file__)
