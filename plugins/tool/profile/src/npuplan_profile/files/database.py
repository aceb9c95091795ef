"""The calls in the profiler's SQLite export: ascend_pytorch_profiler*.db and msprof_*.db.

Tables and columns are those of msprof's db_assembler.cpp. The calls are those that its op_summary_assembler.cpp writes
to op_summary.csv. Every text is a number that the table STRING_IDS explains.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuplan.errors import InputError
from npuplan_profile.files.sheet import MAX_LINE, MAX_US, plain_text
from npuplan_profile.files.sqlite_file import open_sqlite, table_columns
from npuplan_profile.records.calls import (
    MAX_START_NS,
    NS_PER_US,
    RECORD_SHAPES,
    SAMPLED_CALLS,
    UNKNOWN,
    Calls,
    Catalogue,
    Identity,
    Progress,
    Sample,
    check_kernel_count,
    groups,
)
from npuplan_profile.records.counters import COUNTERS, TIME_COUNTERS, is_reading
from npuplan_profile.records.kernel import COLLECTIVE_CORE, HCCL_AIV_SUFFIX, HCCL_CORES

_BATCH = 20_000  # rows between two reports of progress
_MAX_ID = 2**31 - 1  # of a device, stream or step; the profiler writes 2^32 - 1 for none
_MAX_SOC_NAME = 60  # characters; our own limit
# Each field of `Identity`, and its column's names in COMPUTE_TASK_INFO.
# A table that has blockNum uses blockDim for something else.
_IDENTITY = {
    "type": ("opType",),
    "core": ("taskType",),
    "input_shapes": ("inputShapes",),
    "input_dtypes": ("inputDataTypes",),
    "input_formats": ("inputFormats",),
    "output_shapes": ("outputShapes",),
    "output_dtypes": ("outputDataTypes",),
    "output_formats": ("outputFormats",),
    "block_dim": ("blockNum", "blockDim"),
    "mix_block_dim": ("mixBlockNum", "mixBlockDim"),
    "hf32": ("hf32Eligible",),
}
_REQUIRED = {
    "STRING_IDS": ("id", "value"),
    "TASK": ("startNs", "endNs", "globalTaskId"),
    "COMPUTE_TASK_INFO": ("name", "globalTaskId", "opType", "taskType", "inputShapes", "inputDataTypes"),
}
_PARTS_OF_COLLECTIVES = ("WRITE_BACK", "INVALID", "HCCL_AI_CPU", *HCCL_CORES)  # types of task that op_summary omits
_COUNTED_CORES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV")
_MAX_COUNTER_NAMES = 200  # our own limit, above the number that we know
# Counters whose names differ from op_summary's.
_COUNTER_NAMES = {"aictotaltime": "aicoretime", "totaltime": "aicoretime", "aivtotaltime": "aivtime"}
# What each query selects, before the columns of `_IDENTITY`. `launch_ns` is when the host launched the task.
_FIELDS = ("start_ns", "end_ns", "launch_ns", "device", "stream", "task", "name")
_IDENTITY_START = len(_FIELDS)
_COLLECTIVE = -2  # in place of the text id of a collective's core, which the table does not have

Columns = dict[str, NDArray[np.int64]]  # `_FIELDS`, and "kernel"; one element for each call


def read_database(path: Path, progress: Progress | None) -> Calls:
    with open_sqlite(path) as connection:
        return _Export(path, connection).calls(progress)


class _Export:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection
        self._texts: dict[int, str] = {UNKNOWN: "", _COLLECTIVE: COLLECTIVE_CORE}
        self._raw_kernels: dict[tuple[Any, ...], int] = {}  # the distinct values of `_IDENTITY`'s columns, numbered
        if self._has("TASK") and self._has("STRING_IDS") and not self._has("COMPUTE_TASK_INFO"):
            raise InputError(f"{path} has no table COMPUTE_TASK_INFO, and so no kernels. {RECORD_SHAPES}")
        for table, columns in _REQUIRED.items():
            for column in columns:
                if not self._has(table, column):
                    lacking = f"column {column} in {table}" if self._has(table) else f"table {table}"
                    raise InputError(
                        f"{path} is not the profiler's export: it has no {lacking}; "
                        "give ascend_pytorch_profiler*.db or msprof_*.db"
                    )

    def _has(self, table: str, *columns: str) -> bool:
        present = table_columns(self._connection, table)
        return bool(present) and all(column in present for column in columns)

    def _column(self, table: str, *names: str) -> str:
        """SQL for the first of these columns that this version of the table has."""
        present = table_columns(self._connection, table)
        return next((f"IFNULL({table}.{name}, {UNKNOWN})" for name in names if name in present), str(UNKNOWN))

    def calls(self, progress: Progress | None) -> Calls:
        columns = self._read_columns(progress)
        identities = self._identities()
        self._keep(columns, np.flatnonzero(self._in_op_summary(columns, identities)))
        if not len(columns["kernel"]):
            raise InputError(f"{self._path} holds no kernels; was the NPU among the activities that were profiled?")
        self._keep(columns, np.lexsort((columns["start_ns"], columns["device"])))

        catalogue = Catalogue(str(self._path))
        kernel = np.empty(len(columns["kernel"]), np.int32)
        by_first_call = sorted(groups(columns["kernel"]), key=lambda calls: calls[0])
        self._load_texts([int(columns["name"][calls[0]]) for calls in by_first_call])
        for calls in by_first_call:
            name = self._texts[int(columns["name"][calls[0]])].strip()
            kernel[calls] = catalogue.number(identities[columns["kernel"][calls[0]]], name)
        self._add_samples(catalogue, kernel, columns["task"])
        return Calls(
            catalogue.listings,
            kernel,
            duration_us=self._durations_us(columns),
            start_ns=np.maximum(columns["start_ns"], UNKNOWN),
            device=_ids(columns["device"]),
            stream=_ids(columns["stream"]),
            step=self._steps(columns),
            soc=self._soc(),
        )

    @staticmethod
    def _keep(columns: Columns, calls: NDArray[np.intp]) -> None:
        for name, values in columns.items():  # one at a time, to save memory
            columns[name] = values[calls]

    # The calls

    def _queries(self) -> Iterator[str]:
        yield self._task_query("COMPUTE_TASK_INFO")
        if self._has("COMMUNICATION_SCHEDULE_TASK_INFO", "globalTaskId"):  # the AI CPU kernels of collectives
            yield self._task_query("COMMUNICATION_SCHEDULE_TASK_INFO")
        if self._has("COMMUNICATION_OP", "startNs", "endNs"):
            yield self._collective_query()

    def _task_query(self, table: str) -> str:
        """A graph's task has one row in `table`, and one in TASK for each time that it ran."""
        selected = {
            "start_ns": self._column("TASK", "startNs"),
            "end_ns": self._column("TASK", "endNs"),
            "launch_ns": self._launch("TASK"),
            "device": self._column("TASK", "deviceId"),
            "stream": self._column("TASK", "streamId"),
            "task": "TASK.globalTaskId",
            "name": self._column(table, "name"),
            **{field: self._column(table, *names) for field, names in _IDENTITY.items()},
        }
        return f"{_select(selected)} FROM TASK CROSS JOIN {table} USING (globalTaskId)"

    def _collective_query(self) -> str:
        """Its tasks, in COMMUNICATION_TASK_INFO, are the same time again, and are not read."""
        table = "COMMUNICATION_OP"
        selected = {
            "start_ns": self._column(table, "startNs"),
            "end_ns": self._column(table, "endNs"),
            "launch_ns": self._launch(table),
            "device": self._column(table, "deviceId"),
            "name": self._column(table, "opName"),
            "type": self._column(table, "opType"),
            "core": str(_COLLECTIVE),
        }
        source = table
        if not self._has(table, "deviceId") and self._has("TASK", "deviceId"):
            selected["device"] = f"IFNULL((SELECT MIN(deviceId) FROM TASK), {UNKNOWN})"
            if self._has(table, "connectionId") and self._has("TASK", "connectionId") and self._has_several_devices():
                devices = "SELECT connectionId, MIN(deviceId) AS device FROM TASK GROUP BY connectionId"
                source += f" LEFT JOIN ({devices}) USING (connectionId)"
                selected["device"] = f"IFNULL(device, {selected['device']})"
        return f"{_select(selected)} FROM {source}"

    def _has_several_devices(self) -> bool:
        return bool(self._connection.execute("SELECT MIN(deviceId) < MAX(deviceId) FROM TASK").fetchone()[0])

    def _launch(self, table: str) -> str:
        """SQL for the time at which the host launched a call. Only steps need it."""
        keyed = table_columns(self._connection, "CANN_API").get("connectionId")
        if not (keyed and self._has("CANN_API", "startNs") and self._has(table, "connectionId")):
            return str(UNKNOWN)
        if not self._has("STEP_TIME"):
            return str(UNKNOWN)
        launch = f"SELECT api.startNs FROM CANN_API api WHERE api.connectionId = {table}.connectionId"
        return f"IFNULL(({launch}), {UNKNOWN})"

    def _read_columns(self, progress: Progress | None) -> Columns:
        tables = [table for table in ("TASK", "COMMUNICATION_OP") if self._has(table)]
        most = sum(self._connection.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0] for table in tables)
        columns = {name: np.empty(most, np.int64) for name in (*_FIELDS, "kernel")}
        numbers = self._raw_kernels
        count = 0
        for query in self._queries():
            cursor = self._connection.execute(query)
            while rows := cursor.fetchmany(_BATCH):
                batch = slice(count, count + len(rows))
                count += len(rows)
                if count > most:
                    raise InputError(f"{self._path} describes a task more than once; export it again")
                fields = self._whole_numbers([row[:_IDENTITY_START] for row in rows])
                for name, values in zip(_FIELDS, fields.T, strict=True):
                    columns[name][batch] = values
                columns["kernel"][batch] = [numbers.setdefault(row[_IDENTITY_START:], len(numbers)) for row in rows]
                check_kernel_count(len(numbers), str(self._path))
                if progress:
                    progress(count, most)
        if progress and count < most:
            progress(most, most)
        return {name: values[:count] for name, values in columns.items()}

    def _whole_numbers(self, rows: Sequence[Sequence[Any]]) -> NDArray[np.int64]:
        try:
            return np.array(rows, np.int64)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{self._path} has a time or an id that is no whole number; export it again") from None

    def _durations_us(self, columns: Columns) -> NDArray[np.float64]:
        start_ns = columns["start_ns"]
        end_ns = columns["end_ns"]
        timed = (start_ns >= 0) & (end_ns >= start_ns)
        durations_us = np.where(timed, (end_ns - start_ns) / NS_PER_US, np.nan)
        if (durations_us >= MAX_US).any() or (start_ns >= MAX_START_NS).any():
            raise InputError(f"{self._path} has a task with an impossible start or end; export it again")
        return durations_us

    # Their texts

    def _load_texts(self, ids: Sequence[int]) -> None:
        """Only the texts in use are read, since the table also holds every stack frame of the host."""
        wanted = set(ids) - self._texts.keys()
        self._texts.update(dict.fromkeys(wanted, ""))
        query = f"SELECT id, SUBSTR(CAST(value AS TEXT), 1, {MAX_LINE}) FROM STRING_IDS WHERE id IN ({_listed(wanted)})"
        self._texts.update((id_, text or "") for id_, text in self._connection.execute(query))

    def _identities(self) -> list[Identity]:
        """One for each of `_raw_kernels`."""
        raw = [dict(zip(_IDENTITY, ids, strict=True)) for ids in self._whole_numbers(list(self._raw_kernels)).tolist()]
        self._load_texts([id_ for ids in raw for id_ in ids.values()])
        return [self._identity(ids) for ids in raw]

    def _identity(self, ids: Mapping[str, int]) -> Identity:
        texts = {field: plain_text(self._texts[id_]) for field, id_ in ids.items()}
        return Identity(
            type=texts["type"],
            core=texts["core"].upper(),
            input_shapes=texts["input_shapes"],
            input_dtypes=texts["input_dtypes"],
            input_formats=texts["input_formats"],
            output_shapes=texts["output_shapes"],
            output_dtypes=texts["output_dtypes"],
            output_formats=texts["output_formats"],
            block_dim=max(ids["block_dim"], 0),
            mix_block_dim=max(ids["mix_block_dim"], 0),
            hf32=texts["hf32"].upper() == "YES",
        )

    def _in_op_summary(self, columns: Columns, identities: Sequence[Identity]) -> NDArray[np.bool_]:
        """Of the tasks that make up a collective, op_summary has only the AIV kernel."""
        is_part = np.array([identity.core in _PARTS_OF_COLLECTIVES for identity in identities], bool)
        parts = is_part[columns["kernel"]] & (columns["task"] != UNKNOWN)
        names = np.unique(columns["name"][parts]).tolist()
        self._load_texts(names)
        aiv_names = [name for name in names if self._texts[name].endswith(HCCL_AIV_SUFFIX)]
        return np.asarray(~parts | np.isin(columns["name"], aiv_names))

    # Their counters

    def _add_samples(self, catalogue: Catalogue, kernel: NDArray[np.int32], task: NDArray[np.int64]) -> None:
        if not self._has("TASK_PMU_INFO", "globalTaskId", "name", "value"):
            return
        runs: dict[int, list[Sample]] = {}  # of each task, in order
        for listing, calls in zip(catalogue.listings, groups(kernel), strict=True):
            if listing.identity.core in _COUNTED_CORES:
                for call in calls[:SAMPLED_CALLS].tolist():
                    listing.samples.append(Sample(call, {}))
                    runs.setdefault(int(task[call]), []).append(listing.samples[-1])
        self._read_counters(runs)

    def _read_counters(self, runs: Mapping[int, Sequence[Sample]]) -> None:
        """The table has no index, and many rows for each call. A task that ran again has each counter again."""
        names = self._counter_names()
        missing = dict.fromkeys(names, sum(map(len, runs.values())))  # values of each counter
        seen: Counter[tuple[int, int]] = Counter()
        tasks = _listed(runs)
        position = 0
        while missing:
            query = (
                "SELECT rowid, globalTaskId, name, value FROM TASK_PMU_INFO "
                f"WHERE rowid > ? AND name IN ({_listed(missing)}) AND globalTaskId IN ({tasks}) ORDER BY rowid"
            )
            for position, task, name, value in self._connection.execute(query, (position,)):  # noqa: B020, B007
                run = seen[task, name]
                if task not in runs or name not in missing or run == len(runs[task]):
                    continue
                seen[task, name] += 1
                if isinstance(value, int | float) and is_reading(value):
                    counter = names[name]
                    runs[task][run].counters[counter] = value / NS_PER_US if counter in TIME_COUNTERS else value
                missing[name] -= 1
                if not missing[name]:
                    del missing[name]
                    break  # and ask again without this counter, so that SQLite skips the rest of its rows
            else:
                return

    def _counter_names(self) -> dict[int, str]:
        """Our name of each counter that the file has, by its text id."""
        plain = "REPLACE(LOWER(value), '_', '')"
        known = [*COUNTERS, *_COUNTER_NAMES]
        query = f"SELECT id, {plain} FROM STRING_IDS WHERE TYPEOF(id) = 'integer' AND {plain} IN ({_places(known)})"
        found = self._connection.execute(query, known).fetchmany(_MAX_COUNTER_NAMES)
        return {id_: _COUNTER_NAMES.get(name, name) for id_, name in found}

    # The run

    def _steps(self, columns: Columns) -> NDArray[np.int32]:
        """Steps are spans of the host's time. A call is in the one that launched it, or else in which it started."""
        steps = np.full(len(columns["kernel"]), UNKNOWN, np.int32)
        if not self._has("STEP_TIME", "id", "startNs", "endNs"):
            return steps
        query = "SELECT id, startNs, endNs FROM STEP_TIME WHERE TYPEOF(id) = 'integer' AND endNs >= startNs ORDER BY 2"
        rows = self._connection.execute(query).fetchall()
        if not rows:
            return steps
        ids, starts_ns, ends_ns = self._whole_numbers(rows).T
        for times_ns in (columns["start_ns"], columns["launch_ns"]):
            latest = np.searchsorted(starts_ns, times_ns, side="right") - 1
            inside = (latest >= 0) & (times_ns <= ends_ns[latest])
            steps[inside] = _ids(ids)[latest[inside]]
        return steps

    def _soc(self) -> str | None:
        if not self._has("NPU_INFO", "name"):
            return None
        query = (
            f"SELECT DISTINCT SUBSTR(name, 1, {_MAX_SOC_NAME}) FROM NPU_INFO "
            "WHERE TYPEOF(name) = 'text' AND UPPER(name) NOT IN ('', 'UNKNOWN', 'N/A') LIMIT 2"
        )
        names = [name for (name,) in self._connection.execute(query)]
        return names[0] if len(names) == 1 else None


def _select(expressions: Mapping[str, str]) -> str:
    return "SELECT " + ", ".join(expressions.get(name, str(UNKNOWN)) for name in (*_FIELDS, *_IDENTITY))


def _listed(numbers: Iterable[int]) -> str:
    """Whole numbers for SQL's IN. There can be more than SQLite takes as parameters."""
    return ", ".join(f"{number:d}" for number in numbers)


def _places(parameters: Sequence[str]) -> str:
    return ", ".join("?" for _ in parameters)


def _ids(values: NDArray[np.int64]) -> NDArray[np.int32]:
    return np.where((values >= 0) & (values <= _MAX_ID), values, UNKNOWN).astype(np.int32)
