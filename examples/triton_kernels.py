"""Triton kernels for `npuplan fit`. docs/how-to/triton.md shows the commands."""

import triton
import triton.language as tl


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(y + offsets, tl.load(x + offsets, mask=inside), mask=inside)


@triton.jit
def gelu(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    value = tl.load(x + offsets, mask=inside).to(tl.float32)
    result = 0.5 * value * (1.0 + tl.erf(value * 0.70710678))
    tl.store(y + offsets, result.to(tl.float16), mask=inside)


@triton.autotune(
    configs=[triton.Config({"BLOCK_M": m, "BLOCK_N": n}) for m, n in ((64, 64), (128, 256), (256, 128), (256, 256))],
    key=["n", "k"],
)
@triton.jit
def matmul(a, b, c, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr = 128):
    """For sizes that are multiples of the blocks."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        depths = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows[:, None] * k + depths[None, :])
        right = tl.load(b + depths[:, None] * n + columns[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))
