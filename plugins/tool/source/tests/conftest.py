import re
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import npuplan
from npuplan.program import View

HOST = """
#include <stdio.h>
#include "acl/acl.h"

static uint8_t* Load(const char* path, size_t bytes, bool filled)
{
    void* device = nullptr;
    aclrtMalloc(&device, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    if (filled) {
        void* host = malloc(bytes);
        FILE* file = fopen(path, "rb");
        fread(host, 1, bytes, file);
        aclrtMemcpy(device, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    }
    return static_cast<uint8_t*>(device);
}

static void Save(const char* path, uint8_t* device, size_t bytes)
{
    FILE* file = fopen(path, "wb");
    fwrite(device, 1, bytes, file);
    fclose(file);
}
"""


@pytest.fixture(scope="session", autouse=True)
def needs_compiler():
    if shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler")


@dataclass
class Ran:
    result: object  # the SourceResult
    text: str
    outputs: list

    @property
    def found(self):
        """(check, line) of each finding."""
        return [(finding.check, int(finding.source.rpartition(":")[2])) for finding in self.result.findings]

    def line(self, words):
        """The number of the first line that holds these words."""
        return self.text[: self.text.index(words)].count("\n") + 1


@pytest.fixture
def run_source(tmp_path, monkeypatch):
    """run_source(text, soc, **options) writes a whole program, with its `main`, and runs it in tmp_path."""
    monkeypatch.chdir(tmp_path)

    def run(text, soc="910B2", **options):
        (tmp_path / "kernel.asc").write_text(text, encoding="utf-8")
        return Ran(npuplan.source.run("kernel.asc", soc, **options), text, [])

    return run


@pytest.fixture
def run_kernel(run_source, tmp_path):
    """run_kernel(text, inputs, outputs) adds a `main` that launches the text's last kernel.

    The kernel takes a GM_ADDR for each input, and then one for each output. An output is given as an array of its
    shape and dtype, and comes back in `.outputs`. A finding fails the test, unless `clean=False`.
    """

    def run(text, inputs=(), outputs=(), soc="910B2", *, block_dim=1, clean=True, **options):
        kernel = re.findall(r"__global__[^;{]*?void\s+(\w+)", text)[-1]
        arrays = [*inputs, *outputs]
        lines = []
        for place, array in enumerate(arrays):
            array.tofile(tmp_path / f"{place}.bin")
            lines.append(f'uint8_t* t{place} = Load("{place}.bin", {array.nbytes}, {int(place < len(inputs))});')
        lines.append(f"{kernel}<<<{block_dim}, nullptr, nullptr>>>({', '.join(f't{i}' for i in range(len(arrays)))});")
        written = range(len(inputs), len(arrays))
        lines += [f'Save("{place}.bin", t{place}, {arrays[place].nbytes});' for place in written]
        ran = run_source("\n".join([text, HOST, "int main()", "{", *lines, "}"]), soc, **options)
        assert ran.result.ok or not clean, "\n".join(map(str, ran.result.findings))
        for place in written:
            ran.outputs.append(np.fromfile(tmp_path / f"{place}.bin", arrays[place].dtype).reshape(arrays[place].shape))
        return ran

    return run


class Printer:
    """For a record's `cpp`. It spells a tensor by its name alone."""

    def __init__(self):
        self.defined = {}

    def __call__(self, value):
        if not isinstance(value, View):
            return f"{value}f" if isinstance(value, float) else str(value)
        is_own_dtype = value.dtype == value.buffer.dtype
        return value.name if is_own_dtype else f"{value.name}.ReinterpretCast<{npuplan.dtypes.CPP[value.dtype]}>()"

    def define(self, text):
        self.defined[text] = None


@pytest.fixture
def printer():
    return Printer()
