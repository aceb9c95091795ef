"""The registry against the vendor's hardware reference, and against its platform files where they are at hand."""

import configparser

import pytest

from npuplan.registry import default_registry

KB, MB, GB = 2**10, 2**20, 2**30

# NpuArch -> SoC count, then L1, L0A, L0B, L0C, UB and BT in KB, L2 in MB if all SoCs agree, cube (m, k, n), sparsity
ARCHS = {
    "1001": (5, (1024, 64, 64, 256, 256, None), 32, (16, 16, 16), False),
    "2002": (4, (1024, 64, 64, 256, 256, None), 16, (16, 16, 16), False),
    "2201": (13, (512, 64, 64, 128, 192, 1), None, (16, 16, 16), True),
    "3002": (4, (1024, 64, 64, 128, 248, 1), 4, (16, 16, 16), True),
    "3510": (37, (512, 64, 64, 256, 248, 4), None, (16, 16, 16), False),
    "3003": (1, (1024, 64, 64, 128, 128, 1), 0, (16, 16, 8), True),
    "3113": (1, (512, 32, 32, 64, 128, 1), 0, (16, 16, 8), True),
}
MEASURED_CLOCKS = {"Ascend910B4": 1650, "Ascend310P3": 1150}
# What npu-smi prints, where the platform file is blank or wrong.
REPORTED_MEMORY = {"Ascend910B2C": 64 * GB, "Ascend910B4-1": 64 * GB}
REPORTED_MEMORY |= {f"Ascend910{sku}": 32 * GB for sku in ("A", "B", "PremiumA", "ProA", "ProB")}
INI_MEMORIES = {"UB": "ub", "L1": "l1", "L0A": "l0_a", "L0B": "l0_b", "L0C": "l0_c", "BT": "bt", "FB": "fb0"}


def arch(npu_arch):
    if not default_registry().has(f"arch.{npu_arch}"):
        pytest.skip(f"architecture {npu_arch} is not installed")
    return default_registry().arch(npu_arch)


def socs(npu_arch):
    return {soc.name: soc for soc in default_registry().socs(arch(npu_arch).npu_arch)}


def platform_files(shared, npu_arch):
    for path in sorted((shared / "samples/platform-ini").glob("*.ini")):
        ini = configparser.ConfigParser(strict=False, interpolation=None)
        ini.read(path)
        if ini["version"]["NpuArch"] == npu_arch:
            yield ini


@pytest.mark.parametrize("npu_arch", ARCHS)
def test_figures_that_an_architecture_shares(npu_arch):
    count, sizes, l2, cube, sparsity = ARCHS[npu_arch]
    assert len(socs(npu_arch)) == count
    for soc in (*socs(npu_arch).values(), arch(npu_arch).generic):
        found = [soc.memories.get(name) for name in ("L1", "L0A", "L0B", "L0C", "UB", "BT")]
        assert found == [size and size * KB for size in sizes]
        assert l2 is None or soc.memories["L2"] == l2 * MB
        assert (soc.cube_shape("float16"), soc.sparsity) == (cube, sparsity)


@pytest.mark.parametrize("npu_arch", ARCHS)
def test_core_layouts(npu_arch):
    split = npu_arch in ("2201", "3510")
    assert arch(npu_arch).facts["split_cores"] == split
    for soc in socs(npu_arch).values():
        assert soc.vector_cores == soc.cube_cores * (2 if split else 1)
        assert (soc.extra_vector_cores > 0) == (npu_arch == "2002")
        assert (soc.cube_cores == 1) == (npu_arch in ("3002", "3003", "3113"))


@pytest.mark.parametrize(
    ("npu_arch", "name", "cube", "vector", "mhz", "l2", "memory", "gbps"),
    [
        ("2201", "Ascend910B2", 24, 48, 1800, 192, 64, 1600),
        ("3510", "Ascend950PR_957b", 28, 56, 1650, 112, 112, 1400),
        ("3510", "Ascend950PR_9589", 32, 64, 1650, 128, 128, 1600),
    ],
)
def test_typical_production_parts(npu_arch, name, cube, vector, mhz, l2, memory, gbps):
    soc = socs(npu_arch)[name]
    assert (soc.cube_cores, soc.vector_cores, soc.clock_mhz, soc.bandwidth_gbps) == (cube, vector, mhz, gbps)
    assert (soc.memories["L2"], soc.memories["GM"], soc.production) == (l2 * MB, memory * GB, True)


@pytest.mark.parametrize(("tier", "cube", "vector"), [("959", 36, 72), ("958", 32, 64), ("957", 28, 56)])
def test_950dt_tiers(tier, cube, vector):
    for last, memory in (("1", 144), ("2", 96)):
        soc = socs("3510")[f"Ascend950DT_{tier}{last}"]
        assert (soc.cube_cores, soc.vector_cores, soc.bandwidth_gbps) == (cube, vector, 4000)
        assert (soc.memories["L2"], soc.memories["GM"]) == (128 * MB, memory * GB)


def test_310p_memory():
    assert {soc.memories["GM"] for soc in socs("2002").values()} == {24_000_000_000}


def test_a3_runs_as_ascend910b_but_has_its_own_opdef_name():
    soc = socs("2201")["Ascend910_9382"]
    assert (soc.series, soc.soc_version, soc.opdef_soc) == ("Atlas A3", "ASCEND910B", "ascend910_93")


@pytest.mark.parametrize("npu_arch", ARCHS)
def test_every_known_figure_is_labelled(npu_arch):
    for soc in socs(npu_arch).values():
        figures = ("vector_cores", "cube_cores", "clock_mhz", "memories", "bandwidth_gbps", "cube_shapes")
        known = {figure for figure in figures if getattr(soc, figure) is not None}
        assert set(soc.provenance) == (known | {"links"} if soc.links else known)
        assert (soc.provenance.get("clock_mhz") == "measured") == (soc.name in MEASURED_CLOCKS)


@pytest.mark.parametrize("npu_arch", ["5102", "9201", "9202"])
def test_the_other_v35_architectures_have_no_figures(npu_arch):
    assert (arch(npu_arch).family, arch(npu_arch).requires_soc) == ("V35", True)
    assert not arch(npu_arch).generic.memories
    assert not default_registry().has("arch.3102")


@pytest.mark.parametrize(
    ("npu_arch", "common", "cube", "vector"),
    [
        ("3510", "dma_atomic mask_mode deq_scale ctrl store_atomic", "load3d_pad", "mask loop_mode"),
        ("2201", "dma_atomic mask_mode", "load3d_pad load3d_boundary", "mask"),
        ("2002", "dma_atomic", "", ""),
    ],
)
def test_init_soc_state_items(npu_arch, common, cube, vector):
    items = arch(npu_arch).facts["init_soc_state"]
    assert set(items["cube"]) == set(f"{common} {cube}".split())
    assert set(items["vector"]) == set(f"{common} {vector}".split())


@pytest.mark.parametrize("npu_arch", ["1001", "3002"])
def test_products_without_init_soc_state(npu_arch):
    assert arch(npu_arch).facts["init_soc_state"] is None


@pytest.mark.parametrize("npu_arch", ARCHS)
def test_socs_match_their_platform_files(shared, npu_arch):
    registered = socs(npu_arch)
    for ini in platform_files(shared, npu_arch):
        soc, chip, core = registered.pop(ini["version"]["SoC_version"]), ini["SoCInfo"], ini["AICoreSpec"]
        sizes = {name: core.get(f"{key}_size") for name, key in INI_MEMORIES.items()}
        sizes |= {"L2": chip["l2_size"], "GM": REPORTED_MEMORY.get(soc.name, chip["memory_size"])}
        assert soc.memories == {name: int(size) for name, size in sizes.items() if size}
        assert soc.cube_cores == chip.getint("ai_core_cnt")
        if chip.getint("vector_core_cnt"):
            assert (soc.extra_vector_cores or soc.vector_cores) == chip.getint("vector_core_cnt")
        assert soc.clock_mhz == MEASURED_CLOCKS.get(soc.name, core.getint("cube_freq"))
        assert soc.cube_shape("float16") == tuple(core.getint(f"cube_{axis}_size") for axis in "mkn")
        assert soc.cube_shape("int8") == tuple(map(int, ini["DtypeMKN"]["DT_INT8"].split(",")))
        assert soc.sparsity == bool(core.getint("sparsity"))
    assert not registered


@pytest.mark.parametrize("npu_arch", ["1001", "2002", "2201", "3002"])
def test_no_call_takes_a_dtype_that_its_intrinsic_lacks(shared, npu_arch):
    calls = "Add Sub Mul Div Max Min Adds Muls Exp Ln Abs Sqrt Rsqrt Relu And Or Not Transpose"
    intrinsics = {call: f"v{call.lower()}" for call in calls.split()}
    intrinsics |= {"Reciprocal": "vrec", "Select": "vsel", "Compare": "vcmpv_lt", "CompareEQ": "vcmpv_eq"}
    intrinsics |= {"WholeReduceSum": "vcadd", "WholeReduceMax": "vcmax", "BlockReduceSum": "vcgadd"}
    ini = next(platform_files(shared, npu_arch))
    listed = dict(line.split("|") for line in ini["AICoreintrinsicDtypeMap"].values())
    for call, intrinsic in intrinsics.items():
        assert set() < set(arch(npu_arch).dtypes(call)) <= set(listed[f"Intrinsic_{intrinsic}"].split(",")), call
