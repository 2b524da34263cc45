"""Text files, compressed or not. Only LF or CRLF ends a line."""

import bz2
import codecs
import contextlib
import gzip
import html
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import webencodings

from collab_nmt.errors import UserError, is_transient
from collab_nmt.filesystem import open_atomically

type Pair = tuple[str, str]

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE_LENGTH = 1_000_000

_CHUNK_SIZE = 2**16
_ENCODING_REMEDY = (
    ", or set data.encoding to its encoding, such as cp1252, if all the run's text files without "
    "a byte-order mark have that one"
)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
_LINE_BREAK = re.compile(r"[\r\n]+[ \t]*")


def decode_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Each line of a byte stream as it arrives, without its line ending."""
    chunks = iter(partial(stream.readline, _CHUNK_SIZE), b"")
    return _split_lines(_decode_chunks(chunks, name, None), name)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return _split_lines(read_chunks(path, encoding), str(path))


def read_chunks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Decodes by the byte-order mark, or else by `encoding`, which comes from `data.encoding`."""
    with open_decompressed(path) as stream:
        if stream.peek(4).startswith(b"PK\x03\x04"):
            raise UserError(f"{path} is not text. Name a workbook .xlsx, or unpack a zip archive.")
        chunks = iter(partial(stream.read1, _CHUNK_SIZE), b"")
        yield from _decode_chunks(chunks, str(path), encoding)


@contextlib.contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedReader]:
    """The decompressed bytes of a file. A transient storage error propagates."""
    try:
        with path.open("rb") as file, _wrap_compression(path, file, "rb") as stream:
            # A bucket's file has neither `read1` nor a `readline` with a limit.
            is_buffered = isinstance(stream, io.BufferedReader)
            yield cast(Any, stream) if is_buffered else io.BufferedReader(cast(Any, stream))
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        # gzip and bz2 report corrupt data as OSError too.
        is_corrupt = isinstance(error, gzip.BadGzipFile) or str(error) == "Invalid data stream"
        if is_transient(error) and not is_corrupt:
            raise
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {reason}.") from None


def write_lines(path: Path, lines: Iterable[str], atomic: bool = False) -> None:
    """Writes a file that `read_lines` reads back, atomically if `atomic`."""
    with (
        open_atomically(path) if atomic else path.open("wb") as file,
        _wrap_compression(path, file, "wb") as stream,
    ):
        stream.writelines(f"{line}\n".encode() for line in lines)


def get_format_suffix(name: str) -> str:
    """`.tsv` for `pairs.TSV.gz`."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix


def join_lines(text: str) -> str:
    """A cell or a segment as one line, without surrounding whitespace."""
    return (_LINE_BREAK.sub(" ", text) if "\n" in text or "\r" in text else text).strip()


def unescape(text: str) -> str:
    """Decodes the entities of SGML and of Moses' tokenizer, once. A bare & stays."""
    if "&" not in text:
        return text
    return _ENTITY.sub(lambda entity: _LINE_BREAK.sub(" ", html.unescape(entity[0])), text)


def _decode_chunks(chunks: Iterable[bytes], name: str, encoding: str | None) -> Iterator[str]:
    try:
        "".encode(label := encoding or "UTF-8")
    except LookupError:
        raise UserError(f"data.encoding={label} is not a text encoding that Python has.") from None
    decoder = webencodings.IncrementalDecoder(
        webencodings.Encoding(label, codecs.lookup(label)), errors="strict"
    )
    line_number = 1
    for chunk in itertools.chain(chunks, [b""]):
        # The decoder waits for 3 bytes to rule out a byte-order mark. A short line must not wait.
        is_short_line = decoder.encoding is None and len(chunk) < 3 and chunk.endswith(b"\n")
        try:
            text = decoder.decode(chunk, final=not chunk or is_short_line)
        except UnicodeDecodeError as error:
            line_number += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
            remedy = _ENCODING_REMEDY if encoding else ""
            raise UserError(
                f"{name}, line {line_number}: not {decoder.encoding.name}. "
                f"Save the text as UTF-8{remedy}."
            ) from None
        line_number += text.count("\n")
        yield text


def _split_lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    line_number, partial_line = 1, ""
    for chunk in chunks:
        text = partial_line + chunk
        *lines, partial_line = text.replace("\r\n", "\n").split("\n")
        if len(lines[0] if lines else partial_line) > MAX_LINE_LENGTH:
            raise UserError(
                f"{name}, line {line_number}: longer than {MAX_LINE_LENGTH:,} characters. "
                "Put one sentence on each line, ended by LF or CRLF."
            )
        line_number += len(lines)
        yield from lines
    if partial_line:
        yield partial_line.removesuffix("\r")


def _wrap_compression(
    path: Path, file: IO[bytes], mode: str
) -> contextlib.AbstractContextManager[IO[bytes]]:
    wrap = COMPRESSIONS.get(path.suffix.lower())
    return wrap(file, mode) if wrap else contextlib.nullcontext(file)
