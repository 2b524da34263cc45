import errno
import io
from pathlib import Path

import pytest

from collab_nmt import UserError
from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.text_io import MAX_LINE_LENGTH, decode_lines, read_lines, write_lines


def read_pairs(directory, source, target):
    (directory / "c.de").write_bytes(source)
    (directory / "c.en").write_bytes(target)
    return list(ParallelText("c", DataConfig("de", "en", dir=str(directory))))


def test_only_lf_and_crlf_end_a_line(tmp_path):
    assert read_pairs(tmp_path, b"a\rb\nc\r\n", b"x\ny\n") == [("a\rb", "x"), ("c", "y")]
    line = "a\u2028b\x85c\x0cd\0e"
    assert read_pairs(tmp_path, f"\ufeff{line}\nf".encode(), b"x\ny\n\n") == [
        (line, "x"),
        ("f", "y"),
    ]
    assert read_pairs(tmp_path, b"a\n\0\n", b"x\ny\n") == [("a", "x"), ("\0", "y")]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (b"a\nb\n", b"x\n", r"c\.en has no line 2"),
        (b"a\n", b"x\n\ny\n", r"c\.de has no line 3"),
        (b"a\n\xe4\n", b"x\ny\n", r"c\.de, line 2: not UTF-8"),
        (b"a\n" * 50_000 + b"\xe4\n", b"x\n" * 50_001, r"c\.de, line 50001: not UTF-8"),
        ("a\nb".encode("utf-16")[:-1], b"x\ny", r"c\.de, line 2: not utf-16le"),
        ("Hallo\n".encode("utf-16-le"), b"x\n", r"c\.de is full of NUL"),
        ("Да\r\nНет\r\n".encode("utf-16-le"), b"x\ny\n", r"c\.de is full of NUL"),
        ("Привет\nДа\nНет".encode("utf-16-be"), b"x\ny\nz", r"c\.de is full of NUL"),
        (b"a\rb\r", b"x\ry\r", r"c\.de ends its lines with CR alone"),
        (b"", b"", r"c\.de and .*c\.en are empty"),
        (b"a" * (MAX_LINE_LENGTH + 1), b"x", r"c\.de, line 1: longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_parallel_files_are_rejected(tmp_path, source, target, message):
    with pytest.raises(UserError, match=message):
        read_pairs(tmp_path, source, target)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_compressed_corpora_are_resolved_and_concatenated(tmp_path, suffix):
    write_lines(tmp_path / f"z.de{suffix}", ["ä"] * 50)
    write_lines(tmp_path / "z.en", ["b"] * 50)
    corpus = ParallelText(f"{tmp_path}/z, {tmp_path}/z", DataConfig("en", "de"))
    assert list(corpus) == [("b", "ä")] * 100


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_truncated_compressed_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"z.de{suffix}"
    write_lines(path, ["ä"] * 50)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match="cannot read"):
        list(read_lines(path))


@pytest.fixture
def ambiguous_config(tmp_path, monkeypatch):
    """The corpus `c` exists both in the working directory and in `data.dir`."""
    (tmp_path / "dir").mkdir()
    read_pairs(tmp_path / "dir", b"a", b"in data.dir")
    read_pairs(tmp_path, b"a", b"in cwd")
    monkeypatch.chdir(tmp_path)
    return DataConfig("de", "en", dir="dir")


def test_ambiguous_corpus_name_is_rejected(ambiguous_config):
    with pytest.raises(UserError, match=r"is ambiguous: .* in data\.dir"):
        ParallelText("c", ambiguous_config)


def test_explicit_path_resolves_an_ambiguous_corpus_name(ambiguous_config):
    corpus = ParallelText("./c,dir/c", ambiguous_config)
    assert list(corpus) == [("a", "in cwd"), ("a", "in data.dir")]


@pytest.mark.parametrize("first_line", [b"\n", b"a\n", b"abc\r\n"])
def test_decode_lines_yields_a_line_without_reading_past_it(first_line):
    stream = io.BytesIO(first_line + b"next\n")
    assert next(decode_lines(stream, "stdin")) == first_line.decode().strip()
    assert stream.tell() == len(first_line)


def test_decode_lines_follows_a_byte_order_mark():
    assert list(decode_lines(io.BytesIO("ä\r\n上\n".encode("utf-16")), "stdin")) == ["ä", "上"]


def test_decode_lines_does_not_suggest_data_encoding():
    with pytest.raises(UserError, match=r"stdin, line 2: not UTF-8\. Save the text as UTF-8\.$"):
        list(decode_lines(io.BytesIO(b"a\n\xe4\n"), "stdin"))


@pytest.mark.parametrize("encoding", ["ansi-ish", "hex"])
def test_unknown_encoding_is_rejected(tmp_path, encoding):
    write_lines(tmp_path / "a", ["a"])
    with pytest.raises(UserError, match=f"data.encoding={encoding} is not"):
        list(read_lines(tmp_path / "a", encoding))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_corrupt_compressed_data_is_a_user_error(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(b"This is not compressed.")
    with pytest.raises(UserError, match="cannot read"):
        list(read_lines(tmp_path / f"a{suffix}"))


def test_transient_storage_error_propagates(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "open", fail)
    with pytest.raises(OSError, match="Input/output error"):
        list(read_lines(tmp_path / "a.gz"))
