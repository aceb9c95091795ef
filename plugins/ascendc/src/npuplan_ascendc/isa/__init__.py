"""The instruction records of Ascend C. Each has a call's operands, pipe, checks, meaning, price and C++.

    copies          DataCopy, DataCopyPad
    pointwise       Add, Adds, Exp and the other lane-wise calls; Duplicate, Cast, Copy
    compound        AddRelu, FusedMulAdd, MulCast and their kin; Subs, Neg and others that need vector registers
    quantising      CastDequant
    packed_cast     Cast to and from 4-bit types
    mx_quant        MxQuantRows, MxQuantColumns
    selection       Compare, Compares, Select
    gather          Brcb, Gather, Gatherb, Scatter, CreateVecIndex
    rearranging     GatherMask, Interleave, Transpose
    sorting         Sort32, MrgSort
    scalar_access   GetValue, SetValue
    reductions      ReduceSum, WholeReduceSum, BlockReduceSum, and the same for Max and Min
    transposing     TransDataTo5HD, DataCopyNd, NdDmaDci
    fused           VectorFunction, with its C++ in fused_cpp
    tile_function   TileFunction, LoadSpread, StoreReduced
    sync            SetFlag, WaitFlag, PipeBarrier, SyncAll, DataCacheCleanAndInvalid
    scalar_atomics  AtomicAdd and the like, ReadGmByPassDCache, WriteGmByPassDCache
    mutex           MutexLock, MutexUnlock
    workspace_sync  SoftSyncAll, IBSet, IBWait, WaitPreBlock, NotifyNextBlock
    state           InitSocState, and the calls that set masks, atomics, CTRL and loop mode
    overflow_flag   get_overflow_status, clear_overflow_status
    high_level/     Sigmoid, Power, Sum, Broadcast, SoftMax and the other calls that use scratch space
    cube/           the cube core's calls
    groups/         the plugins that register the records, by who uses them

They share `rules` (operand checks and C++), `lanes` (masks and strides), `lanewise` (the count and repeat forms),
`overlap`, `trials` and `numerics`.
Of this plugin, the package may import only `cost`. docs/how-to/new-instruction.md shows how to add a record.
"""
