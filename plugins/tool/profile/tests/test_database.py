"""The profiler's SQLite export."""

import csv
import dataclasses
import os
import random
import sqlite3
from contextlib import closing

import pytest

import npuplan
from npuplan_profile import read_profile, read_table

EPOCH_NS = 1_736_410_576_000_000_001
SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE NPU_INFO (id INTEGER, name TEXT);
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, streamId INTEGER, globalTaskId INTEGER,
    connectionId INTEGER);
CREATE TABLE COMPUTE_TASK_INFO (globalTaskId INTEGER PRIMARY KEY, blockDim INTEGER, name INTEGER, opType INTEGER,
    taskType INTEGER, inputShapes INTEGER, inputDataTypes INTEGER);
CREATE TABLE COMMUNICATION_OP (opName INTEGER, opType INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER);
CREATE TABLE TASK_PMU_INFO (globalTaskId INTEGER, name INTEGER, value NUMERIC);
CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
CREATE TABLE CANN_API (startNs INTEGER, connectionId INTEGER PRIMARY KEY);
INSERT INTO NPU_INFO VALUES (0, 'Ascend910B');
"""


@dataclasses.dataclass(frozen=True)
class Call:
    task: int | None  # None for a collective
    op: str
    core: str
    start_us: int
    time_us: int
    shape: str = "N/A"
    blocks: int = 0

    @property
    def texts(self):
        return [self.op, self.op, self.core, self.shape, "FLOAT" if self.shape != "N/A" else "N/A"]


# Task 1 belongs to a graph that ran twelve times.
CALLS = [
    *(Call(1, "Add", "AI_VECTOR_CORE", 100 * i, 20 + i, '"4096,8"', 48) for i in range(12)),
    Call(2, "Cast", "AI_CPU", 1200, 50, '"7"', 1),
    Call(None, "hcom_allReduce_", "COMMUNICATION", 1230, 100),
    Call(3, "AivKernel", "COMMUNICATION", 1240, 80),
    Call(4, "Mul", "AI_VECTOR_CORE", 1400, 5, '"3"', 8),
]
PART_OF_A_COLLECTIVE = Call(5, "hcom_allReduce_", "HCCL_AI_CPU", 1235, 3)


def counters(call):
    """By their names in op_summary, and in the database, which has times in nanoseconds."""
    if call.core != "AI_VECTOR_CORE":
        return {}
    cycles = call.time_us * call.blocks * 1800
    return {
        "aiv_time(us)": (call.time_us, "aiv_total_time", call.time_us * 1000),
        "aiv_total_cycles": (cycles, "aiv_total_cycles", cycles),
        "aiv_vec_time(us)": (call.time_us / 4, "aiv_vec_time", call.time_us * 250),
    }


def save(folder, script="", name="ascend_pytorch_profiler_0.db"):
    ids = {}

    def text_ids(*texts):
        return [ids.setdefault(text, len(ids)) for text in texts]

    def insert(table, *values):
        database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(values))})", values)

    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / name)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = 512; {SCHEMA}")
        for call in [PART_OF_A_COLLECTIVE, CALLS[-1], *CALLS[:-1]]:
            start = EPOCH_NS + call.start_us * 1000
            end = start + call.time_us * 1000
            if call.task is None:
                insert("COMMUNICATION_OP", *text_ids(call.op, call.op), start, end, 3)
                continue
            insert("TASK", start, end, 0, 2, call.task, call.task)
            insert("COMPUTE_TASK_INFO", call.task, call.blocks, *text_ids(*call.texts))
            for _, counter, value in counters(call).values():
                insert("TASK_PMU_INFO", call.task, *text_ids(counter), value)
        for text, number in ids.items():
            insert("STRING_IDS", number, text)
        database.executescript(f"{script}; PRAGMA journal_mode = WAL")
    return folder / name


def save_csv(folder):
    names = ["Name", "Type", "Accelerator Core", "Input Shapes", "Input Data Types", "Block Dim", "Duration(us)"]
    with (folder / "kernel_details.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*names, "Start Time(us)", "Device_id", "Stream ID", *counters(CALLS[0])])
        for call in CALLS:
            values = [value for value, _, _ in counters(call).values()] or ["N/A"] * 3
            stream = "N/A" if call.task is None else 2
            writer.writerow([*call.texts, call.blocks, call.time_us, call.start_us, 0, stream, *values])
    return folder / "kernel_details.csv"


NEWER = """ALTER TABLE COMPUTE_TASK_INFO RENAME blockDim TO blockNum;
ALTER TABLE COMPUTE_TASK_INFO ADD blockDim DEFAULT 1;
ALTER TABLE COMMUNICATION_OP ADD deviceId DEFAULT 0"""


@pytest.mark.parametrize("version", ["", NEWER], ids=["older", "newer"])
def test_a_run_reads_the_same_from_a_database_as_from_csv(tmp_path, version):
    database, text = read_profile(save(tmp_path, version)), read_profile(save_csv(tmp_path))
    assert database == dataclasses.replace(text, path=database.path, soc="Ascend910B")
    assert (database.order.tolist(), database.streams.tolist()) == (text.order.tolist(), text.streams.tolist())
    assert [kernel.kind for kernel in database.kernels] == ["compute", "ai_cpu", "communication", "other", "compute"]
    assert (database.clock_mhz, database.kernels[0].pipes_us) == (1800, {"V": 23.5 / 4})


def test_a_call_is_in_the_step_that_launched_it(tmp_path):
    steps = f"INSERT INTO STEP_TIME VALUES (5, 1, {EPOCH_NS + 1150_000}), (6, {EPOCH_NS + 1150_001}, {2 * EPOCH_NS})"
    profile = read_profile(save(tmp_path, f"{steps}; INSERT INTO CANN_API VALUES ({EPOCH_NS}, 2)"))
    assert [(span.step, span.wall_us) for span in profile.steps] == [(5, 1250), (6, 175)]


def test_a_collective_is_on_the_device_of_its_tasks(tmp_path):
    profile = read_profile(save(tmp_path, "UPDATE TASK SET deviceId = 1 WHERE globalTaskId IN (3, 5)"))
    assert (profile.timeline.device, profile.timeline.communication_us) == (0, 0)
    assert [kernel.name for kernel in profile.kernels if kernel.duplicate] == ["AivKernel"]


@pytest.mark.parametrize("name", ["msprof_20250101.db", "run.db", "ascend_pytorch_profiler.db"])
def test_nothing_is_written_in_its_folder(tmp_path, name):
    path = save(tmp_path / "性能 #1 100%25 &mode=rw", name=name)
    before = path.read_bytes(), path.parent.stat().st_mtime_ns
    seen = []
    assert read_profile(tmp_path, lambda *_: seen.extend(path.parent.iterdir())).rows == len(CALLS)
    assert set(seen) == {path}
    assert (path.read_bytes(), path.parent.stat().st_mtime_ns) == before


def test_rows_that_are_still_in_the_log_are_read(tmp_path):
    path = save(tmp_path)
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("INSERT INTO TASK SELECT * FROM TASK WHERE globalTaskId = 4")
        before = {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
        assert read_profile(path).rows == len(CALLS) + 1
        assert {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in tmp_path.iterdir()} == before


def test_a_file_that_is_being_written_is_refused(tmp_path):
    path = save(tmp_path)
    with pytest.raises(npuplan.InputError, match="changed while it was read"):
        read_profile(path, lambda *_: os.utime(path, (1, 1)))
    path.with_name(f"{path.name}-journal").write_bytes(b"x")
    with pytest.raises(npuplan.InputError, match="write in progress"):
        read_profile(path)


ENDLESS = """DROP TABLE TASK; CREATE VIEW TASK AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
SELECT i AS startNs, i AS endNs, i AS globalTaskId FROM n"""
REPEATED = """CREATE TABLE twice AS SELECT a.* FROM COMPUTE_TASK_INFO a, TASK; DROP TABLE COMPUTE_TASK_INFO;
ALTER TABLE twice RENAME TO COMPUTE_TASK_INFO"""


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (ENDLESS, "not the profiler's export: it has no table TASK"),
        (REPEATED, "more than once"),
        ("DROP TABLE STRING_IDS", "no table STRING_IDS"),
        ("ALTER TABLE TASK RENAME endNs TO stop", "no column endNs in TASK"),
        ("ALTER TABLE TASK RENAME endNs TO stop; ALTER TABLE TASK ADD endNs AS (stop)", "no column endNs"),
        ("DROP TABLE COMPUTE_TASK_INFO", "no kernels"),
        ("DELETE FROM TASK; DELETE FROM COMMUNICATION_OP", "no kernels"),
        ("UPDATE COMPUTE_TASK_INFO SET inputShapes = NULL", "without shapes"),
        ("UPDATE TASK SET startNs = 'soon'", "no whole number"),
        ("UPDATE TASK SET endNs = 9e18", "impossible"),
    ],
    ids=lambda value: value[:24],
)
def test_a_foreign_or_crafted_database_is_refused(tmp_path, script, message):
    with pytest.raises(npuplan.InputError, match=message):
        read_profile(save(tmp_path, script))


def test_work_is_limited_by_the_size_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("npuplan_profile.files.sqlite_file._INSTRUCTIONS_PER_BYTE", 0)
    monkeypatch.setattr("npuplan_profile.files.sqlite_file._INSTRUCTIONS_PER_CHECK", 100)
    with pytest.raises(npuplan.InputError, match="far more work"):
        read_profile(save(tmp_path))


def test_a_damaged_database_is_read_or_refused_briefly(tmp_path):
    path = save(tmp_path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-1], b"a,b\n" * 200):
        path.write_bytes(content)
        with pytest.raises(npuplan.InputError, match="damaged"):
            read_profile(path)
    rng = random.Random(0)
    messages = []
    for _ in range(100):
        content = bytearray(whole)
        for _ in range(5):
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        try:
            read_profile(path)
        except npuplan.InputError as error:
            messages.append(str(error).replace(str(path), ""))
    assert 0 < max(map(len, messages)) < 300


def test_a_database_is_no_table_of_calls(tmp_path):
    with pytest.raises(npuplan.InputError, match="is a profile"):
        list(read_table(save(tmp_path)))


def test_the_sample_agrees_with_the_overlap_analysis_that_mindstudio_stored_in_it(shared):
    path = shared / "samples" / "profile-databases" / "ascend_pytorch_profiler_0.db"
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        query = "SELECT SUM(endNs - startNs) / 1000.0 FROM OVERLAP_ANALYSIS GROUP BY type ORDER BY type"
        theirs = [time for (time,) in database.execute(query)]
    profile = read_profile(path.parent)
    span = profile.timeline
    assert [span.computing_us, span.communication_us, span.exposed_communication_us, span.idle_us] == theirs
    tasks = [kernel for kernel in profile.kernels if kernel.kind != "communication"]
    assert sum(kernel.calls for kernel in tasks) == 187
    assert sum(kernel.total_us for kernel in tasks) == pytest.approx(8903.4, abs=0.05)
    assert (profile.soc, profile.clock_mhz, profile.cube_cores) == ("Ascend910B", 1800, 24)
