"""A kernel program as an Ascend C class, and the function `Process` that runs it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from npuplan import Target, UnsupportedError
from npuplan.expr import Num
from npuplan.program import Kernel
from npuplan_codegen import lines, stages, storage
from npuplan_codegen.body import BodyWriter
from npuplan_codegen.lines import Code, Declaration, Line, Variable
from npuplan_codegen.methods import Method, Methods, Title
from npuplan_codegen.names import Names, identifiers, pascal, renamed
from npuplan_codegen.storage import Setup
from npuplan_codegen.text import indented, prose

_OWN_NAMES = ("tiling", "workspace", "pipe", "userWorkspace", "Init", "Process", "SyncPipes")
_TILING_TYPE = "__TilingData"  # stands for the name of the struct
_WORKSPACE = Variable("workspace", "GM_ADDR")
_TILING = Variable("tiling", f"const {_TILING_TYPE}&")
_PIPE = Variable("pipe", "AscendC::TPipe*")
_INIT_STAGES = ("InitTiling", "InitGlobalTensors", "InitBuffers")
_MAX_UNDIVIDED_INIT_LINES = 30  # our own choice, for the reader
_TRIAL_PREFIX = "_"
_MAX_HELP_CHARACTERS = 60  # of a comment after a declaration; our own choice, so that the line fits


@dataclass(frozen=True)
class Function:
    """`Process` takes the tensors, then `workspace` and `tiling` if it mentions them."""

    parameters: tuple[str, ...]  # the tensors; an unused one is commented out
    body: str  # the class and `Process`
    includes: tuple[str, ...]
    definitions: tuple[str, ...]  # at file scope
    mentions: frozenset[str]  # every identifier in the body
    reads: tuple[str, ...]  # the sizes and knobs that it takes from the tiling data

    def source(self, tiling_type: str) -> str:
        return renamed(self.body, {_TILING_TYPE: tiling_type})


def function(
    kernel: Kernel, target: Target, parameters: Sequence[str], known: Mapping[str, Num], fields: Mapping[str, str]
) -> Function:
    """`parameters` name the inputs and outputs; `known` values become constants, and `fields` come from the host."""
    writer = _writer_after_trial(kernel, target, known)
    tensors = [Variable(writer.names(("parameter", name), name), "GM_ADDR") for name in parameters]
    parts = _printed(writer, [tensor.name for tensor in tensors], known, fields)

    mentions = lines.mentions(node for code in (*parts.members, *parts.init, parts.process) for node in code)
    arguments = [each for each in (*tensors, _WORKSPACE, _TILING, _PIPE) if each.name in mentions]
    class_name = writer.names(("class",), f"Kernel{pascal(kernel.name)}")
    names = tuple(tensor.name if tensor in arguments else f"/* {tensor.name} */" for tensor in tensors)
    signature = [f"GM_ADDR {name}" for name in names]
    signature += [f"{each.cpp_type} {each.name}" for each in (_WORKSPACE, _TILING) if each in arguments]
    process = [f"__aicore__ inline void Process({', '.join(signature)})", "{"]
    if parts.process:
        taken = {*mentions, *_OWN_NAMES, class_name}
        text = [*_kernel_class(class_name, parts, arguments, taken), "", *process]
        text += indented(_run(writer, class_name, arguments))
    else:
        text = [*process, *indented(["// There is nothing to write."])]

    includes = tuple(line for line in writer.definitions if line.startswith("#include"))
    return Function(
        parameters=names,
        body="\n".join([*text, "}"]),
        includes=includes,
        definitions=tuple(line for line in writer.definitions if line not in includes),
        mentions=frozenset(mentions),
        reads=tuple(name for name in writer.free_variables() if name in fields and writer.names(name) in mentions),
    )


@dataclass(frozen=True)
class _Parts:
    """A kernel's code, before it is divided into methods."""

    members: Sequence[Code]  # in groups
    init: Sequence[Code]  # for each of _INIT_STAGES
    process: Code


def _printed(writer: BodyWriter, tensors: Sequence[str], known: Mapping[str, Num], fields: Mapping[str, str]) -> _Parts:
    # The body is printed first, because that finds what must be declared.
    body = (*writer.statements(writer.kernel.body, ()), *storage.closing(writer.kernel))
    invariants, process = _split_invariants(body)
    writer.reuse_members({each.variable.name for each in invariants})
    in_gm = storage.global_tensors(writer, tensors, writer.global_views)
    on_chip = storage.local_tensors(writer)
    constants, scalars = _free_scalars(writer, known, fields)
    for name, code in writer.roundings.items():
        scalars.add(name, "int64_t", f"{name} = {code};")
    for each in invariants:
        scalars.add(*each.variable, each.as_assignment().text)
    hoisted = [Line(each.declaration, serves=each.name) for each in writer.hoisted_variables()]

    members = [constants, writer.constants.members, in_gm.members, on_chip.members, scalars.members, hoisted]
    init = [scalars.code, in_gm.code, on_chip.code]
    process, *kept = lines.without_unused([process, *map(tuple, members), *map(tuple, init)])
    return _Parts(kept[: len(members)], kept[len(members) :], process)


def _split_invariants(body: Code) -> tuple[list[Declaration], Code]:
    """The outermost scalars that follow from the tiling alone, which become members that Init sets; and the rest."""
    varying: set[str] = set()
    invariants = []
    rest = []
    for node in body:
        if isinstance(node, Declaration) and node.pure and varying.isdisjoint(identifiers(node.value)):
            invariants.append(node)
        else:
            varying |= lines.assigned([node])
            rest.append(node)
    return invariants, tuple(rest)


def _kernel_class(name: str, parts: _Parts, arguments: Sequence[Variable], taken: set[str]) -> list[str]:
    nodes = lines.descendants(node for code in (*parts.init, parts.process) for node in code)
    methods = Methods([*arguments, *filter(None, map(lines.declared, nodes))], taken)
    init = Method(Title("Init"), tuple(arguments), _init_body(methods, parts.init))
    process = Method(Title("Process"), (), stages.divided(methods, parts.process))
    public, private = methods.texts([init, process])
    members = ["\n".join(lines.text_lines(group)) for group in parts.members if group]

    text = [f"class {name} {{", "public:", *_paragraphs([f"__aicore__ inline {name}() {{}}", *public])]
    if private or members:
        text += ["", "private:", *_paragraphs([*private, *members])]
    return [*text, "};"]


def _paragraphs(texts: Sequence[str]) -> list[str]:
    return indented("\n\n".join(texts).split("\n"))


def _init_body(methods: Methods, groups: Sequence[Code]) -> Code:
    is_short = sum(map(lines.length, groups)) <= _MAX_UNDIVIDED_INIT_LINES
    body: list[lines.Node] = []
    for stage, code in zip(_INIT_STAGES, groups, strict=True):
        if code and is_short:
            body += (Line(""), *code) if body else code
        elif code:
            body += methods.extract(Title(stage), stages.shortened(methods, Title(stage), code))
    return tuple(body)


def _run(writer: BodyWriter, class_name: str, arguments: Sequence[Variable]) -> list[str]:
    """The TPipe stands outside the class, as the vendor advises: the compiler then optimises the members better."""
    pipe = ["AscendC::TPipe pipe;"] if storage.has_pipe(writer.kernel) else []
    instance = writer.names(("instance",), "kernel")
    given = ", ".join("&pipe" if each == _PIPE else each.name for each in arguments)
    return [*pipe, f"{class_name} {instance};", f"{instance}.Init({given});", f"{instance}.Process();"]


class _TrialNames(Names):
    """Names with a prefix, so that none is the same as a record's local."""

    def __init__(self) -> None:
        super().__init__()
        self.given: set[str] = set()

    def __call__(self, key: Hashable, wanted: str = "") -> str:
        name = _TRIAL_PREFIX + super().__call__(key, wanted)
        self.given.add(name)
        return name


def _writer_after_trial(kernel: Kernel, target: Target, known: Mapping[str, Num]) -> BodyWriter:
    """A trial printing finds the locals that records declare, which must shadow nothing, and the names to hoist."""
    trial_names = _TrialNames()
    trial = BodyWriter(kernel, target, known, trial_names)
    trial.statements(kernel.body, ())
    taken = {name.removeprefix(_TRIAL_PREFIX) for name in trial.names_in_calls - trial_names.given}
    return BodyWriter(kernel, target, known, Names((*_OWN_NAMES, *taken)), hoisted=trial.escaping())


def _free_scalars(writer: BodyWriter, known: Mapping[str, Num], fields: Mapping[str, str]) -> tuple[list[Line], Setup]:
    """The sizes, then the knobs, then the built-in variables: those that are constants, and the others."""
    kernel = writer.kernel
    builtins = _builtins(kernel)
    comments = {knob.name: f"  // {prose(knob.help)[:_MAX_HELP_CHARACTERS]}" for knob in kernel.knobs if knob.help}
    constants = []
    scalars = Setup()
    for name in sorted(writer.free_variables(), key=lambda name: name in builtins):
        cpp_type = "float" if writer.is_real[name] else "int64_t"
        member = writer.variable(name)
        if name in known:
            text = f"static constexpr {cpp_type} {member} = {writer(known[name])};{comments.get(name, '')}"
            constants.append(Line(text, serves=member))
        elif name in builtins:
            scalars.add(member, cpp_type, f"{member} = {builtins[name]};")
        elif name in fields:
            scalars.add(member, cpp_type, f"{member} = tiling.{fields[name]};")
        else:
            raise UnsupportedError(f"kernel {kernel.name} uses {name}, which is neither a size nor a knob")
    return constants, scalars


def _builtins(kernel: Kernel) -> dict[str, str]:
    """The C++ that gives each built-in variable."""
    block_index = "AscendC::GetBlockIdx()"
    if kernel.core == "mix":  # the vector cores of one block each have an index of their own
        block_index += " / AscendC::GetTaskRation()"
    return {
        "block_idx": block_index,
        "sub_block_idx": "AscendC::GetSubBlockIdx()",
        "block_dim": "AscendC::GetBlockNum()",
    }
