from npuplan import Operator, Target
from npuplan.builder import Builder
from npuplan.program import Kernel
from npuplan_ascendc.paradigms import float_status


def build() -> tuple[()]:
    return ()


def golden() -> tuple[()]:
    return ()


def kernel(target: Target) -> Kernel:
    float_status.support("NPUClearFloatStatusV2", target, "v2")
    k = Builder("clear_status", target)
    k.block_dim = target.soc.vector_cores
    k.clear_overflow_status()
    return k.finish()


npuplan_register_ops = Operator.hook(__file__, build, golden, paradigm=float_status.paradigm(kernel))
