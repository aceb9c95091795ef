"""Gather in SIMT: one thread per output element, straight from GM to GM."""

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import ceil_div, eq, every, maximum, negate
from npuplan.program import Kernel
from npuplan_ascendc import simt
from npuplan_ascendc.paradigms.index.shape_class import Gather, ShapeClass
from npuplan_ascendc.simt import Pointer, Threads, Value
from npuplan_ascendc.stock import index as stock
from npuplan_ascendc.tiles import finish, knobs

_THREAD_COUNTS = (2048, 1024, 512, 256)  # in a block: the vendor's largest launch bound, halved three times
_WIDE_THREADS = 512  # what the vendor advises for 64-bit offsets
_NARROW_ELEMENTS = 2**31  # below it, a 32-bit offset plus a stride cannot wrap


def _function(shape_class: ShapeClass, threads: int, offset_bits: int) -> simt.Function:
    def gather(
        t: Threads, x: Pointer, indices: Pointer, y: Pointer, total: Value, count: Value, extent: Value, inner: Value
    ) -> None:
        """Each thread copies one element of y per trip."""
        with t.grid_stride("i", total) as i:
            row = i if shape_class.single_elements else t.let("row", i // inner)
            table = None if shape_class.one_table else t.let("table", row // count)
            position = row if table is None else row % count
            index = t.let("index", indices[position].astype(f"int{offset_bits}"))
            wrapped = t.let("wrapped", t.where(index < 0, index + extent.astype(index.dtype), index), extent.dtype)
            source_row = wrapped if table is None else table * extent + wrapped
            source = source_row if shape_class.single_elements else source_row * inner + i % inner
            y[i] = x[source]

    name = f"GatherWideSimt{threads}" if offset_bits == 64 else f"GatherSimt{threads}"
    function: simt.Function = simt.function(gather, launch_bound=threads, name=name)
    return function


def _kernel(shape_class: ShapeClass, target: Target, threads: int, offset_bits: int) -> Kernel:
    k = Builder("simt_wide" if offset_bits == 64 else "simt", target)
    gather = Gather.declare(k, shape_class)
    useful_cores = ceil_div(gather.elements, threads)
    k.block_dim = knobs.cores(k, target.soc.vector_cores, useful_cores, stock=useful_cores)
    k.knob("threads", threads, threads, [threads], stock=threads, help="threads per block, fixed by the tiling key")
    sizes = (gather.elements, gather.count, gather.extent, gather.inner)
    scalars = [simt.Scalar(size, f"uint{offset_bits}") for size in sizes]
    simt.launch(k, _function(shape_class, threads, offset_bits), threads, gather.x, gather.indices, gather.y, *scalars)
    narrow = maximum(gather.elements, gather.x.buffer.elements) < _NARROW_ELEMENTS
    if offset_bits == 64:  # the same code as with 32 bits, so it serves only where that is illegal
        return finish(k, applies=negate(narrow), stock=negate(narrow))
    k.require(narrow, "tensors of under 2^31 elements")
    stock_threads = stock.threads(target, gather.elements, fewest=min(_THREAD_COUNTS))
    return finish(k, applies=narrow, stock=every(narrow, eq(stock_threads, threads)))


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    """A launch bound is a compile-time constant, so each thread count is a kernel of its own."""
    narrow = [_kernel(shape_class, target, threads, offset_bits=32) for threads in _THREAD_COUNTS]
    return [*narrow, _kernel(shape_class, target, _WIDE_THREADS, offset_bits=64)]
