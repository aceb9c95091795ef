"""Names that the vendor's build accepts.

The build writes code of its own around an operator: a C++ wrapper of the kernel, a Python function that compiles it
(ops-nn's ascendc_impl_build.py) and the aclnn function in C (asc-devkit's op_aclnn_generator.cpp). A user's names
appear in all three, beside theirs.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence

from npuplan import InputError
from npuplan_codegen.names import RESERVED, Names, camel, snake

_MAX_TYPE_CHARACTERS = 64  # our own choice: the type is part of many file names

# Parameters and locals of the kernel's entry, and of the golden.
_IN_OUR_CODE = frozenset(
    """workspace tiling tilingData schMode pipe userWorkspace np math kwargs compute self torch to_numpy
    to_torch""".split()  # noqa: SIM905
)
# Members of the tiler's `Call`, which also has one for each run-time attribute.
_IN_CALL = frozenset(("variant", "inputs"))
# The Python function is named after the operator, and takes each attribute as an argument.
_IN_PYTHON = frozenset(
    """arg ascend_home_path ascendc_src_dir ascendc_src_dir_ex ascendc_src_file attr bisheng bisheng_path code_channel
    compile_op custom_all_compile_options custom_all_compile_options_soc custom_compile_options
    custom_compile_options_soc get_code_channel get_current_build_config get_dtype_fmt_options get_kernel_source
    get_shortsoc_compile_option get_soc_spec impl_mode isinstance kernel_name len list op_info op_type options
    origin_func_name os print result set shutil soc_short soc_version src tikcpp_path tuple enumerate""".split()  # noqa: SIM905
)
# The aclnn function takes inputs and attributes as arguments, in camel case.
_IN_ACLNN = frozenset(
    """attrDesc dfxId executor executorSpace inContWorkspaceSize inUnContTensors inputDesc nnopExecutor opType out
    outputDesc socNameList socNameListLen socSupportList socSupportListLen supportList tilingId timeStamp
    viewcopyTensors viewcopyWsSize workspaceSize""".split()  # noqa: SIM905
)
# As an operator's file or kernel: a header, a namespace, a parameter of the wrapper, and ops-nn's shared folder.
_FILES_AND_SCOPES = frozenset(("kernel_operator", "matmul", "workspace", "tiling", "ffts_addr", "common"))
# As a class: what the definition calls in its base, and each NAME for which the kernel API has a NAMETilingData.
_CLASSES = frozenset(
    ("Input", "Output", "Attr", "AICore", "OpAICoreConfig", "Op", "HcclKFC", "KFCGroup", "WelfordFinalize")
)


def type_name(name: str) -> str:
    """`name`, if it can be an operator's type."""
    lower = snake(name)
    is_identifier = re.fullmatch("[A-Z][A-Za-z0-9_]*", name) and len(name) <= _MAX_TYPE_CHARACTERS
    is_reserved = "__" in name or name in RESERVED or lower in RESERVED or keyword.iskeyword(lower)
    if not is_identifier or is_reserved:
        raise InputError(
            f"{name!r:.80} cannot name an operator in C++; give --name a capitalised identifier that is no keyword in "
            "lower case, such as MyOperator"
        )
    # The build finds an operator's folder by deleting these marks of a chip from the name of the kernel's file.
    has_chip_mark = "_apt" in lower or lower.endswith("_910b")
    if has_chip_mark or name.endswith("_") or lower in _FILES_AND_SCOPES | _IN_PYTHON or name in _CLASSES:
        raise InputError(
            f"the vendor's build cannot take an operator named {name}; give --name another, such as MyOperator"
        )
    return name


class Parameters:
    """Names for one operator's tensors and attributes, numbered where they would collide."""

    def __init__(self, operator: str, outputs: Sequence[str]) -> None:
        # The build finds the operator's type by searching binary.json for the word op_type.
        self._names = Names((*_IN_OUR_CODE, *keyword.kwlist, snake(operator), "op_type"))
        self._in_aclnn = {*_IN_ACLNN, *(camel(f"{snake(name)}_out") for name in outputs)}

    def __call__(self, role: str, index: int, given: str) -> str:
        """`role` is input, output or attr. In lower case, a name is no macro, and the DTYPE_<NAME> macros differ."""
        wanted = snake(given)
        if not wanted[:1].isalpha():
            wanted = f"{role}{index}"
        attempt = 0
        while True:
            name = self._names((role, index, attempt), wanted)  # each new key gets the next number
            if self._claim(role, name):
                return name
            attempt += 1

    def _claim(self, role: str, name: str) -> bool:
        """Take the name in the aclnn function, unless the build already has it there or in Python."""
        argument = f"{camel(name)} as an output" if role == "output" else camel(name)
        if argument in self._in_aclnn or (role == "attr" and name in _IN_PYTHON | _IN_CALL):
            return False
        self._in_aclnn.add(argument)
        return True
