"""The price of collectives: against HCCL's formulas and limits, the measured times, and a user's own links."""

import csv
import json
import re
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from npuplan import ConfigError, InputError, TargetError, UnsupportedError, collectives, resolve_target, scaffold
from npuplan.hardware import CollectiveCosts, Link, load_socs
from npuplan.registry import default_registry

MIB = 1 << 20
A2, A3 = "Ascend910B2", "Ascend910_9382"
# With these, only the bytes on the links take time.
FREE = CollectiveCosts(0, 0, 0, 0, float("inf"), 0, 0, float("inf"), (1, 1))
MESH = Link("mesh", 8, "mesh", gbps=2, efficiency=0.5, latency_us=0)  # 1000 bytes a microsecond
SWITCH = Link("switch", 64, "switch", gbps=0.1, efficiency=1, latency_us=0)  # 100 bytes a microsecond


def documented_links():
    page = (Path(__file__).parents[1] / "docs/how-to/new-soc.md").read_text(encoding="utf-8")
    return json.loads(re.search(r'```json\n(\{\s*"links".*?)```', page, re.DOTALL)[1])["links"]


def own_target(folder, links, like=A2):
    base = resolve_target(like)
    entry = {"vector_cores": 8, "memories": {"UB": 196608}, "links": links}
    path = folder / "socs.json"
    path.write_text(json.dumps({"format_version": 1, "npu_arch": base.soc.npu_arch, "socs": {"Acme1": entry}}))
    (soc,) = load_socs(path)
    return replace(base, soc=soc)


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_a_mesh_follows_the_formulas_of_the_hccl_manual(ranks):
    def time(kind, size):
        return collectives.time_on_links([MESH], FREE, kind, size, ranks)

    assert time("AllReduce", 24000) == pytest.approx(2 / ranks * 24)
    assert time("AllGather", 24000 / ranks) == pytest.approx(24 / ranks)
    assert time("ReduceScatter", 24000 / ranks) == pytest.approx(24 / ranks)
    assert time("AllToAll", 24000) == pytest.approx(24 / ranks)


def test_between_servers_a_reduction_sends_an_eighth_and_an_exchange_sends_half():
    def time(kind):
        return collectives.time_on_links([MESH, SWITCH], FREE, kind, 16000, 16)

    assert time("AllReduce") == pytest.approx(2 * (2000 / 1000 + 1000 / 100))
    assert time("AllToAll") == pytest.approx(1000 / 1000 + 8000 / 100)


def test_a_double_ring_is_one_stage_with_the_level_inside_it():
    links = [replace(MESH, ranks=2), replace(SWITCH, topology="double_ring")]
    assert collectives.time_on_links(links, FREE, "AllGather", 1000, 2) == pytest.approx(1000 / 1000)
    assert collectives.time_on_links(links, FREE, "AllGather", 1000, 8) == pytest.approx(7000 / 200)


def test_the_time_jumps_where_vector_cores_hand_over_to_the_queue():
    target = resolve_target(A3)
    at_limit, past_limit = (collectives.time_us(target, "AllReduce", size, 2) for size in (2 * MIB, 2 * MIB + 2))
    assert past_limit > 2 * at_limit


def test_two_ranks_of_a_mesh_are_slower_than_eight():
    two, eight = (collectives.time_us(resolve_target(A2), "AllReduce", 256 * MIB, ranks) for ranks in (2, 8))
    assert 3 < two / eight < 4


def test_a_strided_group_uses_only_the_links_between_its_ranks():
    base = resolve_target(A2)

    def time(links, ranks, stride):
        target = replace(base, soc=replace(base.soc, links=links, collective_costs=FREE))
        return collectives.time_us(target, "AllGather", 1000, ranks, stride=stride)

    assert time((MESH, SWITCH), 2, 4) == pytest.approx(1000 / 1000)
    assert time((MESH, SWITCH), 2, 8) == pytest.approx(1000 / 100)
    assert time((replace(MESH, ranks=2), replace(SWITCH, topology="double_ring")), 4, 2) == pytest.approx(3000 / 100)
    with pytest.raises(TargetError, match="at most 64 devices, not 128"):
        time((MESH, SWITCH), 16, 8)


def test_every_linked_soc_has_memory_and_a_price_that_grows_with_size():
    linked = [soc for soc in default_registry().socs() if soc.links]
    assert {soc.npu_arch for soc in linked} == {"1001", "2002", "2201", "3510"}
    for soc in {soc.links: soc for soc in linked}.values():
        target = resolve_target(soc.name, soc.npu_arch)
        for kind in ("AllReduce", "AllGather", "ReduceScatter", "AllToAll"):
            for ranks in (2, 3, 8, 9, 16, collectives.max_ranks(target)):
                times = [collectives.time_us(target, kind, 4**power, ranks) for power in range(16)]
                assert times[0] > 0
                assert times == sorted(times)
    assert all(soc.memories["GM"] and soc.bandwidth_gbps for soc in linked)


@pytest.mark.parametrize(
    ("soc", "kind", "ranks", "calibration"),
    [
        (A3, "AllReduce", 32, "measured"),
        (A3, "AllReduce", 64, "inferred"),
        (A3, "MoeDispatch", 8, "inferred"),
        (A2, "AllReduce", 8, "inferred"),
    ],
)
def test_only_what_was_timed_is_called_measured(soc, kind, ranks, calibration):
    price = collectives.price(resolve_target(soc), kind, MIB, ranks)
    low, high = price.band_us
    assert price.calibration == calibration
    assert low < price.time_us < high


def test_the_shipped_values_meet_the_measurements(shared):
    """These rows were fitted on, so this catches stale values; benchmarks/collectives.py gives the honest error."""
    errors = []
    with (shared / "measurements/collectives.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            call = (row["op"], int(row["bytes_per_rank"]), int(row["ranks"]))
            errors.append(abs(collectives.time_us(resolve_target(row["soc"]), *call) / float(row["duration_us"]) - 1))
    assert statistics.mean(errors) < 0.15


def test_one_rank_needs_no_links():
    target = resolve_target("Ascend310B1")
    assert (collectives.time_us(target, "AllReduce", MIB, 1), collectives.max_ranks(target)) == (0, 1)


@pytest.mark.parametrize(
    ("soc", "call", "error", "message"),
    [
        ("Ascend310B1", ("AllReduce", 1, 2), TargetError, 'no known links.*add "links"'),
        ("Ascend950PR_957b", ("AllReduce", 1, 32), TargetError, "at most 16 devices, not 32"),
        ("910B3vir05_1c_16g", ("AllReduce", 1, 2), TargetError, "virtual NPU.*Ascend910B3"),
        ("Ascend310P3", ("MoeCombine", 1, 2), UnsupportedError, "no MoeCombine kernel"),
        (A2, ("allreduce", 1, 2), InputError, "nearest: AllReduce"),
        (A2, ("AllReduce", 1, 0), InputError, "ranks must be"),
        (A2, ("AllReduce", 1, 2.5), InputError, "ranks must be"),
        (A2, ("AllReduce", -1, 2), InputError, "bytes_per_rank must be"),
        (A2, ("AllReduce", float("nan"), 2), InputError, "bytes_per_rank must be"),
        (A2, ("AllReduce", "1MB", 2), InputError, "bytes_per_rank must be"),
    ],
)
def test_refusals(soc, call, error, message):
    with pytest.raises(error, match=message):
        collectives.time_us(resolve_target(soc), *call)


def test_the_documented_links_take_the_costs_of_their_architecture(tmp_path):
    target = own_target(tmp_path, documented_links())
    call = ("AllReduce", 64 * MIB, 16)
    assert collectives.price(target, *call) == collectives.price(resolve_target(A2), *call)
    with pytest.raises(TargetError, match='add "collective_costs"'):
        collectives.price(own_target(tmp_path, documented_links(), like="Ascend310B1"), *call)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ranks": 64}, "innermost level outwards"),
        ({"efficiency": 70}, r"links\[0\].efficiency.*such as 0.7"),
        ({"gbps": 0}, r"links\[0\].gbps"),
        ({"topology": "torus"}, "mesh"),
        ({"gpbs": 1}, "nearest: gbps"),
    ],
)
def test_wrong_links_are_refused_when_the_file_is_read(tmp_path, change, message):
    inner, outer = documented_links()
    with pytest.raises(ConfigError, match=message):
        own_target(tmp_path, [inner | change, outer])


def test_a_soc_like_another_has_its_links_but_not_its_measurements(tmp_path):
    scaffold.new_soc("Acme910X", like=A3).write(tmp_path / "plugin")
    (soc,) = load_socs(next(tmp_path.glob("plugin/src/*/socs.json")))
    original = resolve_target(A3)
    copied = collectives.price(replace(original, soc=soc), "AllGather", MIB, 4)
    assert (copied.time_us, copied.calibration) == (collectives.time_us(original, "AllGather", MIB, 4), "inferred")
