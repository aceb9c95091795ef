import importlib.util
import json
import uuid

import pytest
from click.testing import CliRunner

from npuplan.cli import main
from npuplan.registry import Registry, default_registry

PLATFORM_FILE = """\
# A made-up chip.
[version]
SoC_version=Acme1
Short_SoC_version=Ascend910B
NpuArch=2201

[SoCInfo]
ai_core_cnt=12
vector_core_cnt=24
memory_size=
l2_size=67108864
cube_vector_combine=split

[AICoreSpec]
cube_freq=1400
cube_m_size=16
cube_n_size=8
cube_k_size=16
l0_a_size=65536
l1_size=524288
ub_size=131072
sparsity=1

[DtypeMKN]
Default=16,16,8
DT_INT8=16,32,16
DT_INT2=16,128,16
DT_UINT1=

[VectorCoreSpec]
ub_size=262144
"""


@pytest.fixture(autouse=True)
def _needs_chips_and_add():
    if not all(map(default_registry().has, ["arch.2201", "arch.3510", "op.Add"])):
        pytest.skip("needs architectures 2201 and 3510, and Add")


@pytest.fixture
def ini_text():
    return PLATFORM_FILE


@pytest.fixture
def save(tmp_path):
    """Writes text, or anything else as JSON, to a file."""

    def write(content, name="given"):
        path = tmp_path / name
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


@pytest.fixture
def new():
    return lambda *arguments: CliRunner().invoke(main, ["new", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def registry_with(tmp_path):
    """The installed plugins and a generated one, loaded from its files."""

    def load(project):
        folder = tmp_path / uuid.uuid4().hex
        project.write(folder)
        spec = importlib.util.spec_from_file_location(folder.name, next(folder.glob("src/*/__init__.py")))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return Registry({project.entry_point: module})

    return load
