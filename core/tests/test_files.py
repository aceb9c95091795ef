import errno
from pathlib import Path

import pytest

from npuplan import InputError, files


def listing(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_on_the_last_file_leaves_everything_as_it_was(tmp_path, monkeypatch, failure):
    (tmp_path / "a").write_text("old")
    opener = Path.open

    def failing(path, *args, **keywords):
        if ".last." in path.name:
            raise failure
        return opener(path, *args, **keywords)

    monkeypatch.setattr(Path, "open", failing)
    with pytest.raises((KeyboardInterrupt, InputError)):
        files.write_tree(tmp_path, {"a": "new", "deep/er/b": "new", "deep/last": "new"}, force=True)
    assert listing(tmp_path) == {"a": "old"}


def test_nothing_is_overwritten_unless_forced(tmp_path):
    (tmp_path / "b").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        files.write_tree(tmp_path, {"a": "new", "b": "new"})
    assert listing(tmp_path) == {"b": "mine"}
    files.write_tree(tmp_path, {"a": "new", "b": "new"}, force=True)
    assert listing(tmp_path) == {"a": "new", "b": "new"}


def test_reading(tmp_path):
    path = tmp_path / "text"
    path.write_bytes(b"\xef\xbb\xbfhello")
    assert files.read_text(path, 5) == "hello"
    with pytest.raises(InputError, match="limit of 4"):
        files.read_text(path, 4)
    path.write_text("hello", encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        files.read_text(path, 99)
