"""`npuplan analyze` on a made-up profile of a million rows and 500 distinct kernels, as CSV and as a database."""

import csv
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from timing import SOCS, Figure, in_turns, python, table

COLUMNS = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),"
    "Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,"
    "Output Data Types,Output Formats,Context ID,aiv_time(us),aiv_total_cycles"
)
HEADER = COLUMNS.split(",") + [
    f"aiv_{pipe}_{unit}" for pipe in ("vec", "scalar", "mte2", "mte3") for unit in ("time(us)", "ratio")
]
BARE = "import csv, sys\nfor _ in csv.reader(open(sys.argv[1], newline='')): pass"
BARE_SQL = """import sqlite3, sys
for _ in sqlite3.connect(sys.argv[1]).execute("SELECT * FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)"): pass"""
SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, streamId INTEGER, globalTaskId INTEGER);
CREATE TABLE COMPUTE_TASK_INFO (globalTaskId INTEGER PRIMARY KEY, blockNum INTEGER, name INTEGER, opType INTEGER,
    taskType INTEGER, inputShapes INTEGER, inputDataTypes INTEGER, inputFormats INTEGER, outputShapes INTEGER,
    outputDataTypes INTEGER, outputFormats INTEGER);
CREATE TABLE TASK_PMU_INFO (globalTaskId INTEGER, name INTEGER, value NUMERIC);
"""
TEXT_COLUMNS = ("Name", "Type", "Accelerator Core", *HEADER[HEADER.index("Input Shapes") : HEADER.index("Context ID")])
COUNTERS = {"aiv_total_time": 1, "aiv_total_cycles": 48 * 1.8, "aiv_vec_time": 0.25, "aiv_mte2_time": 0.25}  # per ns
# A child's peak starts at its parent's, so it is started from an interpreter that holds nothing.
PEAK = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def write_profile(path, rows, distinct=500):
    rng, kernels = random.Random(0), []
    for i in range(distinct):
        m, n = 8 * (i + 1), rng.choice([1024, 1536, 4096])
        op, *shapes = rng.choice(
            [
                ("Add", f"{m},{n}", f"{m},{n}"),
                ("Mul", f"{m},{n}", f"{n}"),
                ("Gelu", f"{m},{n}"),
                ("RmsNorm", f"{m},{n}", f"{n}"),
                ("MatMulV3", f"{m},512", f"{n},512"),
            ]
        )
        each = [";".join([word] * len(shapes)) for word in ("DT_BF16", "ND")]
        kernels.append((op, [f'"{";".join(shapes)}"', *each, f'"{m},{n}"', "DT_BF16", "ND"]))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for i in range(rows):
            (op, tensors), us = rng.choice(kernels), round(rng.uniform(5, 500), 3)
            task = [1, 0, 4294967295, i, 2, f"aclnn{op}", op, "dynamic", "AI_VECTOR_CORE", f"{1.7e15 + i:.3f}\t"]
            writer.writerow([*task, us, 0, 48, 0, "NO", *tensors, "N/A", us, round(us * 48 * 1800), *[1.25, 0.25] * 4])


def write_database(path, profile):
    """The calls of a CSV profile, in the tables of the profiler's export."""
    ids = {}

    def text_id(text):
        return ids.setdefault(text, len(ids))

    with closing(sqlite3.connect(path)) as database, profile.open(newline="") as file:
        database.executescript(SCHEMA)
        for task, row in enumerate(csv.DictReader(file)):
            start = round(float(row["Start Time(us)"])) * 1000
            end = start + round(float(row["Duration(us)"]) * 1000)
            database.execute("INSERT INTO TASK VALUES (?, ?, 0, 2, ?)", (start, end, task))
            texts = [text_id(row[column]) for column in TEXT_COLUMNS]
            database.execute(f"INSERT INTO COMPUTE_TASK_INFO VALUES (?, 48{', ?' * len(texts)})", (task, *texts))
        for name, rate in COUNTERS.items():
            counters = "INSERT INTO TASK_PMU_INFO SELECT globalTaskId, ?, (endNs - startNs) * ? FROM TASK"
            database.execute(counters, (text_id(name), rate))
        database.executemany("INSERT INTO STRING_IDS (value, id) VALUES (?, ?)", ids.items())
        database.commit()


def measure(path, what, bare_program, baseline, times):
    analyze = ("-m", "npuplan", "analyze", path, "--soc", SOCS[0], "--json")
    memory = int(python("-c", PEAK, *analyze).output) * (1 if sys.platform == "darwin" else 1024)
    bare, ours = in_turns(2, lambda: python("-c", bare_program, path).seconds, lambda: python(*analyze).seconds)
    yield Figure(what, ours, baseline, bare, times=times)
    yield Figure("its peak memory", memory, "the file", path.stat().st_size, most=300e6, unit="B")


def figures():
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "kernel_details.csv")
        database = Path(folder, "ascend_pytorch_profiler_0.db")
        write_profile(profile, 1_000_000)
        write_database(database, profile)
        yield from measure(profile, "`npuplan analyze`, a million rows of 500 kernels", BARE, "a `csv.reader` pass", 3)
        yield from measure(database, "the same from a database", BARE_SQL, "fetching its tasks with `sqlite3`", None)


if __name__ == "__main__":
    print(table(figures()))
