"""A user's SQLite file, opened so that nothing is written beside it and no query can run without end."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from npuplan.errors import InputError

# Our own limits. Reading a profile takes less than one instruction of SQLite's virtual machine for each byte.
_INSTRUCTIONS_PER_BYTE = 20
_INSTRUCTIONS_PER_CHECK = 100_000


@dataclass
class _Budget:
    """The work that SQLite may still do."""

    instructions: int

    def spend(self) -> bool:
        """Whether to stop."""
        self.instructions -= _INSTRUCTIONS_PER_CHECK
        return self.instructions < 0


@contextmanager
def open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    """Errors of SQLite in the block become `InputError`."""
    budget = _Budget(0)
    try:
        real = path.resolve()  # SQLite keeps its log beside the file, not beside a link to it
        before = _state(real)
        budget.instructions = _INSTRUCTIONS_PER_BYTE * (real.stat().st_size + _size(_beside(real, "-wal")))
        with ExitStack() as stack:
            connection = stack.enter_context(closing(sqlite3.connect(_address(real, stack), uri=True)))
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA cell_size_check = ON")
            [page_bytes] = connection.execute("PRAGMA page_size").fetchone()
            if real.stat().st_size % page_bytes:  # SQLite would read the missing bytes as zeros
                raise sqlite3.DatabaseError("it ends within a page")
            connection.set_progress_handler(budget.spend, _INSTRUCTIONS_PER_CHECK)
            yield connection
        if _state(real) != before:
            raise InputError(f"{path} changed while it was read; wait until the program that writes it has finished")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the second, if SQLite's message quotes damaged text
        if budget.instructions < 0:
            raise InputError(
                f"{path} takes far more work to read than a profile of its size; export it again"
            ) from None
        if str(error) == "interrupted":  # Ctrl-C arrived in the progress handler, and sqlite3 dropped it
            raise KeyboardInterrupt from None
        raise InputError(f"{path} is damaged, or is no SQLite file ({error!s:.80}); copy or export it again") from None


def _address(path: Path, stack: ExitStack) -> str:
    """The URI to open. Even with mode=ro, SQLite would create -wal and -shm files beside a database."""
    if _size(_beside(path, "-journal")):
        raise InputError(f"{path} has a write in progress, in {path.name}-journal; let it finish, or export it again")
    log = _beside(path, "-wal")
    if not _size(log):
        return f"{path.as_uri()}?mode=ro&immutable=1"
    # The latest rows are in the log, which an immutable database ignores. So both are read from a private copy.
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npuplan-")), "profile.db")
    shutil.copyfile(path, copy)
    shutil.copyfile(log, _beside(copy, "-wal"))
    return f"{copy.as_uri()}?mode=ro"


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113  (Path.is_file raises for a long name)


def _state(path: Path) -> tuple[int, int]:
    """The size and the time of the last change. Rows that join the log later do no harm, since it was copied."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def table_columns(connection: sqlite3.Connection, table: str) -> dict[str, bool]:
    """A stored table's columns, and whether each is its key; none if the table is absent.

    A view, a virtual table or a generated column would run the file's own SQL, so they count as absent.
    """
    stored = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? AND sql LIKE 'CREATE TABLE%'"
    if not connection.execute(stored, (table,)).fetchone():
        return {}
    described = connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
    return {name: bool(key) for _, name, _, _, _, key, generated in described if not generated}
