"""Builds emitted packages and calls them: the host code with g++, and the kernels as a source that npuplan runs."""

import functools
import math
import re
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import npuplan
from npuplan import Tensor, dtypes, formats
from npuplan.files import write_tree

FRAMEWORK = Path(__file__).with_name("framework")
GE_DTYPES = {
    "float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "int16": 6, "uint16": 7, "uint32": 8, "int64": 9,
    "uint64": 10, "float64": 11, "bool": 12, "bfloat16": 27,
    "float8_e5m2": 35, "float8_e4m3fn": 36, "float8_e8m0": 37, "float4_e2m1": 40,
}  # fmt: skip
# The vendor's headers that framework/framework.h stands for.
HOST_STAND_INS = (
    "log/log.h", "register/op_impl_registry.h", "securec.h", "tiling/platform/platform_ascendc.h",
    "ascendc/host_api/tiling/template_argument.h",
)  # fmt: skip
HOST_SOURCE = r"op_(graph|host)/.*(?<!_def)\.cpp"
KERNEL_SOURCE = r"op_kernel/.*\.cpp"
WARNINGS = ("-std=gnu++17", "-Wall", "-Wshadow")
SYSTEM_WORKSPACE = 2**24  # bytes, which the build's wrapper skips
TILING_BYTES = 512
UNWRITTEN = b"\xff"


def reported_bytes(soc, memory):
    """What the vendor's GetCoreMemSize answers (platform_ascendc.cpp)."""
    kept_back = 256 if soc.npu_arch == "2201" and memory in ("UB", "L1") else 0
    return soc.memories[memory] - kept_back


class Answer(NamedTuple):
    ok: bool
    key: int
    block_dim: int
    workspace: int
    local_memory: int
    schedule_mode: int
    data: dict
    outputs: list
    log: str
    arrays: list = ()


class Launch(NamedTuple):
    """A launch that is ready to run. `buffers` follow the kernel's parameters: bytes, or a size to leave unwritten."""

    built: "Built"
    answer: Answer
    buffers: list


class Built:
    """One package inside a built program."""

    def __init__(self, program, index, package):
        self.program = program
        self.index = index
        self.package = package
        self.folder = program.folder / str(index)
        self.fields = re.findall(r"^    (int64_t|float) (\w+);", self.file("_tiling_data.h"), re.MULTILINE)
        selected = re.findall(r"TYPE_SEL\(ASCENDC_TPL_(\w+)\),.*?UI_LIST,\s+(\w+)", self.file("_key.h"), re.DOTALL)
        numbers = dict(re.findall(r"#define (\w+) (\d+)", self.file("_key.h")))
        self.task_types = {int(numbers[macro]): task_type for task_type, macro in selected}
        # By the vendor's rule, an output with an input's name is that input's memory.
        inputs = re.findall(r"\.INPUT\((\w+),", self.file("_proto.h"))
        outputs = re.findall(r"\.OUTPUT\((\w+),", self.file("_proto.h"))
        self.updates = {index: inputs.index(name) for index, name in enumerate(outputs) if name in inputs}
        # Of the inputs and then the outputs, as the definition gives them.
        self.formats = re.findall(r"\.Format\(\{ge::FORMAT_(\w+)", self.file("_def.cpp"))

    def sources(self, pattern):
        return [name for name in self.package.files if re.fullmatch(pattern, name)]

    def includes(self, pattern):
        """Its sources, in a namespace of their own."""
        lines = "".join(f'#include "{self.folder / name}"\n' for name in self.sources(pattern))
        return f"namespace p{self.index} {{\n{lines}}}\n"

    def kernel_text(self, key):
        (entry,) = self.sources(KERNEL_SOURCE)
        scopes = re.findall(r"([\w:]+)::Process\b", self.package.files[entry])
        opening = f"namespace {scopes[list(self.task_types).index(key)]} {{"
        return next(text for text in self.package.files.values() if opening in text and "void Process(" in text)

    def wrapper(self, key):
        """What the vendor's build puts around the entry (compile_op.py), and a function that launches that."""
        (entry,) = self.sources(KERNEL_SOURCE)
        function, parameters = re.search(r"void (\w+)\((.*?)\)", self.package.files[entry], re.DOTALL).groups()
        places = range(parameters.count("GM_ADDR"))
        *_, workspace, _ = places
        name = f"p{self.index}_key{key}"
        return (
            f"__global__ __aicore__ void {name}({', '.join(f'GM_ADDR a{i}' for i in places)})\n{{\n"
            f"    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{self.task_types[key]});\n"
            f"    AscendC::SetSysWorkspaceForce(a{workspace} - AscendC::RESERVED_WORKSPACE);\n"
            f"    p{self.index}::{function}<{key}>({', '.join(f'a{i}' for i in places)});\n}}\n"
            f"void launch_{name}(uint32_t blockDim, uint8_t** at)\n{{\n"
            f"    {name}<<<blockDim, nullptr, nullptr>>>({', '.join(f'at[{i}]' for i in places)});\n}}\n"
        )

    def file(self, ending):
        return next(text for name, text in self.package.files.items() if name.endswith(ending))

    def golden(self, arrays, **attrs):
        module = runpy.run_path(str(self.folder / "tests/assets/golden.py"))
        (spec,) = module["__spec__"].values()
        return module[spec].golden(*arrays, **attrs)

    def _line(self, soc, inputs, attrs):
        def listed(numbers):
            return [len(numbers), *numbers]

        memories = [reported_bytes(soc, name) for name in ("UB", "L1", "L0A", "L0B", "L0C")]
        words = [self.index, soc.vector_cores, soc.cube_cores, *memories, len(inputs)]
        for tensor in inputs:
            words += [GE_DTYPES[dtypes.canonical(tensor.dtype)], *listed(tensor.shape)]
        given = [value for value in attrs.values() if value is not None]
        words += [self.file("_proto.h").count(".OUTPUT("), len(given)]
        for value in (GE_DTYPES.get(each, each) if isinstance(each, str) else each for each in given):
            numbers = value if isinstance(value, tuple | list) else [int(value)] if isinstance(value, int) else []
            words += [value if isinstance(value, str) else "-", float(value) if np.isreal(value) is True else 0]
            words += listed(numbers)
        return " ".join(map(str, words))

    def _ask(self, lines):
        done = subprocess.run([self.program.tiler], input="\n".join(lines), text=True, capture_output=True, check=False)
        assert done.returncode == 0, f"{self.folder}: {done.stderr or done.returncode}"
        return [self._answer(line) for line in done.stdout.splitlines()]

    def _answer(self, line):
        head, data, *outputs, log = line.split("\t")
        ok, *launch = map(int, head.split())
        record = np.array(data.split(), np.int64).view(self._layout())[0]
        names = {number: name for name, number in GE_DTYPES.items()}
        tensors = [Tensor(names[dtype], tuple(shape)) for dtype, *shape in (map(int, x.split()) for x in outputs)]
        return Answer(bool(ok), *launch, {name: record[name].item() for _, name in self.fields}, tensors, log)

    def _layout(self):
        names = [name for _, name in self.fields]
        formats = ["f4" if kind == "float" else "i8" for kind, _ in self.fields]
        return np.dtype({"names": names, "formats": formats, "aligned": True, "itemsize": TILING_BYTES})

    def tile(self, soc, calls, attrs=None):
        """Infer and tile for each list of inputs."""
        return self._ask([self._line(soc, inputs, attrs or {}) for inputs in calls])

    def prepare(self, soc, arrays, attrs=None, tiling=None):
        """Infer and tile. `tiling` replaces fields of the host's answer."""
        (answer,) = self.tile(soc, [arrays], attrs)
        assert answer.ok, answer.log
        answer = answer._replace(**tiling or {})
        self._check_launch_rules(answer)
        record = np.array([tuple(answer.data.get(name, 0) for _, name in self.fields)], self._layout())
        arrays = [*map(_laid_out, arrays, self.formats)]
        shapes = map(_storage_shape, answer.outputs, self.formats[len(arrays) :])
        outputs = [
            UNWRITTEN * dtypes.nbytes(each.dtype, math.prod(shape))
            for each, shape in zip(answer.outputs, shapes, strict=True)
        ]
        workspace = answer.workspace - SYSTEM_WORKSPACE
        return Launch(self, answer, [*map(_bytes_of, arrays), *outputs, workspace, record.tobytes()])

    def _check_launch_rules(self, answer):
        """What the vendor's runtime demands of the host, and a launch from a source does not show."""
        text = self.kernel_text(answer.key)
        task_type = self.task_types[answer.key]
        if "SyncAll" in text or "CrossCore" in text:
            assert task_type.startswith("MIX"), f"a kernel of type {task_type} synchronises"
        if "SyncAll" in text:
            assert answer.schedule_mode == 1, "the cores must start together"
        if "__simt_vf__" in text:
            assert answer.local_memory > 0, "a SIMT kernel must state its share of UB"

    def run(self, soc, arrays, attrs=None, tiling=None):
        (answer,) = self.program.launch(soc, [self.prepare(soc, arrays, attrs, tiling)])
        return answer


class Program:
    """Packages of one architecture, each with an operator type of its own, built together."""

    def __init__(self, packages, folder, stand_ins):
        self.folder = folder
        self.npu_arch = packages[0].npu_arch
        self.members = [Built(self, index, package) for index, package in enumerate(packages)]
        for member in self.members:
            write_tree(member.folder, member.package.files)
        self.tiler = self._build_tiler(stand_ins)
        self.kernels = [(member, key) for member in self.members for key in member.task_types]

    def _build_tiler(self, stand_ins):
        units = "".join(member.includes(HOST_SOURCE) for member in self.members)
        rows = "".join(
            f"{{p{i}::ops::inferDataType, p{i}::ops::inferShape, p{i}::optiling::tiling}},\n"
            for i in range(len(self.members))
        )
        source = self.folder / "tiler.cpp"
        source.write_text(f'#include "all.h"\n{units}int main() {{ return tiler::Serve({{\n{rows}}}); }}\n')
        compile_with(f"-I{stand_ins}", source, "-o", self.folder / "tiler")
        return self.folder / "tiler"

    @functools.cached_property
    def launcher(self):
        """The source that holds every kernel."""
        units = "".join(member.includes(KERNEL_SOURCE) for member in self.members)
        wrappers = "".join(member.wrapper(key) for member, key in self.kernels)
        table = ", ".join(f"launch_p{member.index}_key{key}" for member, key in self.kernels)
        main = f"const launcher::Launch KERNELS[] = {{{table}}};\n"
        main += "int main(int, char** argv) { return launcher::Serve(argv[1], KERNELS); }\n"
        source = self.folder / "launcher.asc"
        source.write_text(f'#include "launcher.h"\n{units}{wrappers}{main}')
        self._check_warnings(source)
        return source

    def _check_warnings(self, path):
        """npuplan compiles a source with warnings off. Emitted code must have none."""
        from npuplan_source import compiling

        text = compiling.plain_cpp(compiling.preprocessed(compiling.Source(path, self.npu_arch, [FRAMEWORK])))
        command = ["g++", *WARNINGS, "-fsyntax-only", "-x", "c++-cpp-output", "-"]
        done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        faults = re.findall(r"^.*(?:/op_kernel/\S+ warning|error): .*", done.stderr, re.MULTILINE)
        assert not faults, "\n".join(faults[:20])

    def launch(self, soc, launches):
        """Run with every check on and auto-sync off. Gives each launch's answer, with its output arrays."""
        if not npuplan.default_registry().has("tool.source"):
            pytest.skip("needs the source tool to run the emitted kernels")
        requests = Path(tempfile.mkdtemp(dir=self.folder), "requests")
        folders = [requests.with_name(str(number)) for number in range(len(launches))]
        requests.write_text("".join(map(self._request, launches, folders)))
        result = npuplan.source.run(self.launcher, soc.name, arguments=[requests], includes=FRAMEWORK, auto_sync=False)
        failed = [
            f"{launch.built.package.op} {launch.answer.data}: {finding}"
            for launch, report in zip(launches, result.launches, strict=False)
            for finding in report.findings
        ]
        assert result.ok, "\n".join(failed) or str(result)
        return list(map(_with_arrays, launches, folders))

    def _request(self, launch, folder):
        folder.mkdir()
        answer = launch.answer
        words = [self.kernels.index((launch.built, answer.key)), answer.block_dim, len(launch.buffers), folder]
        for place, buffer in enumerate(launch.buffers):
            if isinstance(buffer, bytes):
                (folder / str(place)).write_bytes(buffer)
                words += [len(buffer), 1]
            else:
                words += [buffer, 0]
        return " ".join(map(str, words)) + "\n"


def _laid_out(array, format):
    return array if format == formats.ND else formats.to_nz(array, dtypes.canonical(array.dtype))


def _storage_shape(tensor, format):
    return tensor.shape if format == formats.ND else formats.nz_shape(tensor.shape, tensor.dtype)


def _bytes_of(array):
    dtype = dtypes.canonical(array.dtype)
    return (dtypes.pack(array, dtype) if dtypes.is_packed(dtype) else array).tobytes()


def _read(path, tensor, format):
    if dtypes.is_packed(tensor.dtype):
        return dtypes.unpack(np.fromfile(path, np.uint8), tensor.dtype, tensor.elements).reshape(tensor.shape)
    stored = np.fromfile(path, dtypes.numpy_dtype(tensor.dtype)).reshape(_storage_shape(tensor, format))
    return stored if format == formats.ND else formats.from_nz(stored, tensor.shape)


def _with_arrays(launch, folder):
    outputs = launch.answer.outputs
    first = len(launch.buffers) - len(outputs) - len(("workspace", "tiling"))
    places = [launch.built.updates.get(index, first + index) for index in range(len(outputs))]
    arrays = [
        _read(folder / str(place), tensor, launch.built.formats[place])
        for place, tensor in zip(places, outputs, strict=True)
    ]
    return launch.answer._replace(arrays=arrays)


def compile_with(*arguments):
    command = ["g++", *WARNINGS, "-Werror", "-isystem", FRAMEWORK, *arguments]
    done = subprocess.run(command, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr[:6000]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """From packages of one architecture, each with an operator type of its own, to a `Built` for each."""
    if not shutil.which("g++"):
        pytest.skip("needs g++ to build the emitted code")
    stand_ins = tmp_path_factory.mktemp("include")
    write_tree(stand_ins, {**dict.fromkeys(HOST_STAND_INS, ""), "all.h": "#include <tiler.h>\n"})
    compile_with("-x", "c++-header", stand_ins / "all.h")
    return lambda packages: Program(packages, tmp_path_factory.mktemp("built"), stand_ins).members
