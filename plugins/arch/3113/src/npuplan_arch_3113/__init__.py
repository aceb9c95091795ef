"""NpuArch 3113: Kirin 9030."""

from npuplan.hardware import arch_hooks

npuplan_register_platforms, npuplan_register_soc_perf_configs = arch_hooks(__file__)
