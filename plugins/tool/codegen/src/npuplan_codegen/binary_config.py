"""The package's binary.json, which tells the vendor's build what kernels to compile ahead of time."""

from __future__ import annotations

import hashlib
import json

from npuplan.tensor import UNKNOWN_RANK
from npuplan_codegen.design import Design
from npuplan_codegen.interface import Interface, TensorParameter
from npuplan_codegen.names import snake

_DIGEST_CHARACTERS = 32  # of a binary's file name; our own choice, as the name only has to be unique


def binary_config(design: Design) -> str:
    """A binary for each set of dtypes."""
    binaries = [_binary(variant.interface, variant.shapes.flat) for variant in design.variants]
    return json.dumps({"op_type": design.interface.name, "op_list": binaries}, indent=2) + "\n"


def _binary(interface: Interface, flat: bool) -> dict[str, object]:
    """One binary serves every shape: the tiling function refuses those that it was not made for.

    `flat` says that only the inputs' numbers of elements matter, so that any format will do.
    """
    signature = {
        "inputs": [_tensor_entry(tensor, flat) for tensor in interface.inputs],
        "outputs": [_tensor_entry(tensor, flat) for tensor in interface.outputs],
    }
    if interface.attributes:
        signature["attrs"] = [
            {"name": attribute.name, "dtype": snake(attribute.kind), "value": None}
            for attribute in interface.attributes
        ]
    digest = hashlib.sha256(json.dumps(signature).encode()).hexdigest()[:_DIGEST_CHARACTERS]
    return {"bin_filename": f"{interface.name}_{digest}", **signature}


def _tensor_entry(tensor: TensorParameter, flat: bool) -> dict[str, object]:
    return {
        "name": tensor.public_name,
        "index": tensor.index,
        "dtype": "double" if tensor.dtype == "float64" else tensor.dtype,
        "format": tensor.format,
        "paramType": "required",
        "shape": list(UNKNOWN_RANK),
        "format_match_mode": "FormatAgnostic" if flat else "FormatDefault",
    }
