"""Two sentence-aligned files: plain text, or SGML test sets."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from collab_nmt.data.text_io import Pair, get_format_suffix, join_lines, read_lines, unescape
from collab_nmt.errors import UserError

SGML_SUFFIXES = (".sgm", ".sgml", ".xml")

_ELEMENT = re.compile(r"(?is)<(doc|/?seg)\b([^<>]*)>(.*?)(?:(</seg\s*>)|(?=<(?:doc|seg)\b)|\Z)")
_ID = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^"'\s/]*)""", re.IGNORECASE)


def read_parallel(source: Path, target: Path, encoding: str | None = None) -> Iterator[Pair]:
    sgml = [path for path in (source, target) if get_format_suffix(path.name) in SGML_SUFFIXES]
    if len(sgml) == 2:
        yield from ((unescape(s), unescape(t)) for s, t in read_sgml(source, target, encoding))
        return
    texts = {path: (unescape(x) for _, x in _read_segments(path, encoding)) for path in sgml}
    sides = (texts.get(path) or read_corpus_lines(path, encoding) for path in (source, target))
    line_number = 0
    for line_number, (left, right) in enumerate(itertools.zip_longest(*sides), 1):
        if left is not None and right is not None:
            yield left, right
        elif (left or right or "").strip():  # Trailing blank lines are ignored.
            shorter, longer = (source, target) if left is None else (target, source)
            raise UserError(f"{shorter} has no line {line_number}, but {longer} has. Align them.")
    if not line_number:
        raise UserError(f"{source} and {target} are empty.")


def read_corpus_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """The lines of a file. Rejects CR line endings, and UTF-16 that is valid as UTF-8."""
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, 20))
    text = "\n".join(head)
    # UTF-16 has a NUL beside each Latin letter and, in any script, beside each line ending.
    at_every_ending = 1 < len(head) - 1 == max(text.count("\n\0"), text.count("\0\n"))
    if at_every_ending or 3 * text.count("\0") > max(len(text), 6):
        raise UserError(f"{path} is full of NULs. Is its data.encoding utf-16-le or utf-16-be?")
    if len(head) == 1 and "\r" in head[0]:
        raise UserError(f"{path} ends its lines with CR alone. Save it with LF or CRLF.")
    # Concatenated files keep their byte-order marks.
    return map(str.removeprefix, itertools.chain(head, lines), itertools.repeat("\ufeff"))


def read_sgml(source: Path, target: Path, encoding: str | None = None) -> Iterator[Pair]:
    """The pairs of two SGML files, with their entities still encoded."""
    sides = (_read_segments(path, encoding) for path in (source, target))
    for left, right in itertools.zip_longest(*sides, fillvalue=("no more segments", "")):
        if left[0] != right[0]:
            raise UserError(f"{source} has {left[0]} where {target} has {right[0]}. Align them.")
        yield left[1], right[1]


def _read_segments(path: Path, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Each <seg>'s name and text. These sets are small, and too often malformed for a parser."""
    text, document, name = "\n".join(read_lines(path, encoding)), "", ""
    for match in _ELEMENT.finditer(text):
        identifier = "".join(_ID.findall(match[2])[:1])
        if match[1].lower() == "doc":
            document = f" of document {identifier}"
        elif match[1].lower() == "seg" and (match[4] or match[2].endswith("/")):
            name = f"segment {identifier}{document}"
            yield name, join_lines(match[3] if match[4] else "")
        else:
            line = text.count("\n", 0, match.start()) + 1
            raise UserError(f"{path}, line {line}: <seg> and </seg> do not pair up.")
    if not name:
        raise UserError(f"{path} has no <seg> element, so it is not an SGML test set.")
