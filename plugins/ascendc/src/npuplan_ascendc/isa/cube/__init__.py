"""The records of the cube core's instructions, and of the calls that join it to the vector cores.

    loads           CopyNdToNz, LoadData, LoadBias
    nz_copies       DataCopyToNz
    fractal_loads   LoadData2D and the other loads of whole fractals
    image_loads     LoadData3D
    fills           Fill, LoadTable
    mmad            Mmad, MmadMx, MmadWithSparse
    fixpipe         Fixpipe, CopyAccumulator
    fixpipe_full    FixpipeFull, ClearUnitFlags
    flags           CrossCoreSetFlag, CrossCoreWaitFlag
    row_functions   OnlineSoftmax, ScaleRows
    dequantise_rows DequantiseRows

The records of `loads` and `fixpipe` take a matrix's extents, and mean the same on every chip. The other loads and
FixpipeFull are single calls of the vendor's, with the members of its structs.

They share `fractals` (matrix layouts), `factors`, `side_tables`, `quantisation`, `unit_flags`, `checks`, `members` and
`cpp_printer`. This package may import the rest of `isa`, and `cost`.
"""
