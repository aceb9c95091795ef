import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import npuplan

pytest_plugins = ["time_gaps"]

# Bundled plugins become importable once a registry has looked for them.
npuplan.default_registry()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# New objects between runs of the cycle collector. Traced kernels stay alive, and the default of 700 walks them again
# and again. The command line sets the same number.
COLLECTION_THRESHOLD = 100_000


def pytest_configure(config):
    gc.set_threshold(COLLECTION_THRESHOLD)
    # The workers already fill the cores. They and the commands that tests start inherit this.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # xdist's default hands out hundreds of tests at a time and never takes them back, so a worker can be left idle.
    # This is not among pytest's options in pyproject.toml, since the slim test environments have no xdist.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite the files in tests/snapshots")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps what the tests compile out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of measurements, samples and reference values that may lie beside a checkout."""
    folder = Path(__file__).resolve().parent.parent / "shared"
    if not (folder / "measurements").is_dir():
        pytest.skip("needs the folder ../shared, which is not distributed")
    return folder
