import io
import sys
from pathlib import Path

import pytest

from minidecode import reading
from minidecode.reading import read_text

TEXT = "café \u010a\n\n日本語 🙂"  # in UTF-16, one byte of U+010A is a line feed


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_files_and_standard_input_give_the_same_text_however_saved(
    tmp_path, monkeypatch, mark, encoding, line_end
):
    data = (mark + TEXT + "\n").replace("\n", line_end).encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "cp1252"))
    assert read_text(Path("-")) == TEXT
    (tmp_path / "joined").write_bytes(data + data)
    assert read_text(tmp_path / "joined") == TEXT + "\n" + TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("café".encode("cp1252"), "is not UTF-8"),
        ("ab".encode("utf-16")[:-1], "is not UTF-8"),
        (b"ab\n" + "cd".encode("utf-16-le"), "null character"),
        (b"a" * 11, "the limit is 10 bytes"),
    ],
    ids=["cp1252", "cut off", "mixed", "long"],
)
def test_what_cannot_be_read_is_named(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    (tmp_path / "mine.txt").write_bytes(data)
    with pytest.raises(ValueError, match=f"mine.txt .*{message}"):
        read_text(tmp_path / "mine.txt")
