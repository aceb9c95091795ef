import pytest

from npuplan.registry import default_registry


@pytest.fixture
def arch():
    return default_registry().arch("2201")


def test_bfloat16_moves_and_casts_but_has_no_arithmetic(arch):
    assert arch.supports("Duplicate", "bfloat16")
    assert not arch.supports("Add", "bfloat16")
    assert arch.cast_modes("bfloat16", "float32") == ("NONE",)
    assert "NONE" not in arch.cast_modes("float32", "bfloat16")
    assert arch.cast_modes("bfloat16", "float16") == ()


def test_int32_compares_for_equality_only(arch):
    assert arch.supports("CompareEQ", "int32")
    assert not arch.supports("Compare", "int32")


def test_cube_and_vector_cores_meet_only_in_global_memory(arch):
    assert arch.has_path("L0C", "GM")
    assert not arch.has_path("L0C", "UB")
    assert not arch.has_path("UB", "L1")


def test_a_target_needs_no_soc_name(arch):
    assert (arch.family, arch.requires_soc, arch.facts["simt"]) == ("V2", False, None)
