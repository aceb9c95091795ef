import json

import pytest

from npuplan.errors import ConfigError
from npuplan.hardware import load_socs


def load(tmp_path, **content):
    path = tmp_path / "socs.json"
    path.write_text(json.dumps({"format_version": 1, "npu_arch": "7777", **content}))
    return load_socs(path)


def test_a_soc_lies_over_its_series_and_the_defaults(tmp_path):
    big, plain = load(
        tmp_path,
        defaults={"vector_cores": 2, "memories": {"UB": 1024, "L2": 1}, "provenance": {"clock_mhz": "published"}},
        series={"Big": {"vector_cores": 8, "memories": {"L2": 2}}},
        socs={"B": {"series": "Big", "clock_mhz": 900, "memories": {"GM": 3}}, "P": {}},
    )
    assert (big.vector_cores, big.clock_mhz, big.memories) == (8, 900, {"UB": 1024, "L2": 2, "GM": 3})
    assert big.provenance == {"vector_cores": "assumed", "clock_mhz": "published", "memories": "assumed"}
    assert (plain.vector_cores, plain.clock_mhz, plain.memories) == (2, None, {"UB": 1024, "L2": 1})
    assert "clock_mhz" not in plain.provenance
    assert json.loads(json.dumps(big.to_dict()))["memories"]["GM"] == 3
    with pytest.raises(TypeError):
        big.memories["UB"] = 0


@pytest.mark.parametrize(
    ("soc", "message"),
    [
        ({"vector_cores": 2}, r"socs\.X: give vector_cores and memories\.UB"),
        ({"vector_cores": 0}, r"socs\.X\.vector_cores"),
        ({"clock_mhz": 1.8}, "in MHz"),
        ({"memories": {"ub": 1}}, r"socs\.X\.memories"),
        ({"cube_shapes": {"default": [16, 16]}}, r"\[m, k, n\]"),
    ],
)
def test_a_bad_soc_is_refused_with_its_path(tmp_path, soc, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, socs={"X": soc})
