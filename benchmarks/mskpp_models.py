"""Two float16 kernels described to msKPP (Ascend/mskpp), which prices one tiling by scheduling its instructions.

Each model is the busiest core's share alone, with no trace and no metrics: the least that msKPP must do for a time.
`python mskpp_models.py Add` prices one and leaves msKPP's output folder in the working directory.
"""

import sys

from mskpp import Chip, Tensor, mmad, vadd

VECTOR_CORES, CUBE_CORES = 48, 24


def add(elements=2**24, tile=16384):
    """The tile is the largest with which three tensors, double-buffered, fit the 192 KB of UB."""
    for _ in range(-(-elements // (VECTOR_CORES * tile))):
        left, right = Tensor("UB"), Tensor("UB")
        for operand in (left, right):
            operand.load(Tensor("GM", "FP16", [tile], format="ND"))
        [total] = vadd(left, right, Tensor("UB"))()
        Tensor("GM", "FP16", [tile], format="ND").load(total)


def matmul(side=4096, m=128, n=256, l1_k=256, l0_k=64):
    """The usual blocks: m x n fills L0C, and l0_k fills L0B when double-buffered."""
    for _ in range(-(-(side // m) * (side // n) // CUBE_CORES)):
        total = Tensor("L0C", "FP32", [m, n], format="NZ")
        for outer in range(side // l1_k):
            a, b = Tensor("L1", format="NZ"), Tensor("L1", format="NZ")
            a.load(Tensor("GM", "FP16", [m, l1_k], format="ND"))
            b.load(Tensor("GM", "FP16", [l1_k, n], format="ND"))
            for k in range(0, l1_k, l0_k):
                left, right = Tensor("L0A"), Tensor("L0B")
                left.load(a[:, k : k + l0_k])
                right.load(b[k : k + l0_k, :])
                [total] = mmad(left, right, total, outer == k == 0)()
        Tensor("GM", "FP32", [m, n], format="ND").load(total)


def price(op):
    with Chip("Ascend910B2") as chip:
        chip.disable_instr_log()
        {"Add": add, "MatMul": matmul}[op]()


if __name__ == "__main__":
    price(sys.argv[1])
