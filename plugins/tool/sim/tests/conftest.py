import pytest

from npuplan import default_registry


@pytest.fixture
def needs_chips():
    for name in ("paradigm.Broadcast", "arch.2002", "arch.2201", "arch.3510", "op.Add"):
        if not default_registry().has(name):
            pytest.skip(f"{name} is not installed")
