"""Writes an operator package, from the kernel program that is priced and simulated.

It imports the core's public modules only. Each instruction's record prints its own call, so no instruction library is
imported. `package.emit` is the place to start. Its stages are:

1. `shapes` traces the operator on symbolic extents, once for each set of dtypes that `dtype_lists` gives. `run_time`
   makes attributes and core counts symbolic too, and `interface` names the tensors and attributes.
2. `schedules` chooses the schedules. For each, `kernel` prints the Ascend C function, `launch` says how it is started,
   and `search` prints the host's search for a tiling.
3. `golden` writes the numpy reference, `sharing` merges what the sets of dtypes have in common, and `files` fills the
   templates.
4. One of the `forms` arranges the files: `ops_nn` for the vendor's repository, or `torch_form` for PyTorch.

A formula of several kernels goes through these stages once for each, and `split` writes their launcher.
"""

from npuplan_codegen.package import Package, emit

__all__ = ["Package", "emit"]
