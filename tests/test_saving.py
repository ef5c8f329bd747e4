import errno
from pathlib import Path

import pytest

from minidecode import saving


def test_a_full_disk_changes_none_of_the_files(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    weights, tokenizer = tmp_path / "weights", tmp_path / "tokenizer"
    saving.write_all({weights: b"old", tokenizer: "old"})
    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="tokenizer: No space"):
        saving.write_all({weights: b"new", tokenizer: "new"})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {
        weights: b"old",
        tokenizer: b"old",
    }
