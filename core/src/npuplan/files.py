"""Reading users' files within a limit, and writing so that nothing is left half-written."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from npuplan.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` characters."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} characters; is it the right file?")
    return text


def write_text(path: PathLike, text: str | bytes) -> None:
    """Replace one file, whole or not at all."""
    write_tree(Path(path).parent, {Path(path).name: text}, force=True)


def write_tree(folder: PathLike, files: Mapping[str, str | bytes], force: bool = False) -> None:
    """Write every file or none: all are staged beside their places before the first is moved in."""
    paths = {(Path(folder) / name).resolve(): content for name, content in files.items()}
    with contextlib.ExitStack() as undo:
        try:
            for path, content in paths.items():
                if path.exists() and not (force and path.is_file()):
                    raise InputError(f"{path} already exists and is left as it is; choose another place or remove it")
                for parent in reversed([parent for parent in path.parents if not parent.exists()]):
                    parent.mkdir()
                    undo.callback(parent.rmdir)
                with _staged(path).open("xb") as file:
                    undo.callback(_staged(path).unlink, missing_ok=True)
                    file.write(content.encode() if isinstance(content, str) else content)
            for path in paths:
                if not path.exists():
                    undo.callback(path.unlink, missing_ok=True)
                _staged(path).replace(path)
        except OSError as error:
            raise InputError(f"cannot write in {folder}: {error.strerror}; nothing was changed") from None
        undo.pop_all()


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")
