"""What instruction records say about themselves."""

import subprocess
import sys
from dataclasses import replace

from npuplan import default_registry


def test_a_record_writes_only_its_own_parameters():
    for record in default_registry().instructions().values():
        assert set(record.writes or ()) <= set(record.params), record.name


def test_one_parameter_name_is_written_by_one_call_and_read_by_another():
    records = default_registry().instructions()
    assert records["Compare"].may_write("bits")
    assert not records["Select"].may_write("bits")
    assert records["OnlineSoftmax"].may_write("factors")
    assert not records["ScaleRows"].may_write("factors")


def test_a_record_that_does_not_say_may_write_any_operand():
    silent = replace(default_registry().instructions()["Abs"], writes=None)
    assert silent.may_write("src")


def test_loading_the_records_does_not_load_the_simt_language():
    program = "import sys, npuplan; list(npuplan.default_registry().instructions()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    of_simt = {name for name in loaded if name.startswith("npuplan_ascendc.simt.")}
    assert of_simt == {"npuplan_ascendc.simt.records", "npuplan_ascendc.simt.names"}
