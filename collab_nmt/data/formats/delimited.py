"""Delimited text. `csv.Sniffer` is unused: it misreads literal quotes as CSV quoting."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.formats import header, table
from collab_nmt.data.formats.parallel import read_corpus_lines
from collab_nmt.data.text_io import get_format_suffix
from collab_nmt.errors import UserError

_DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", "|||": "triple bars"}
_SAMPLE_SIZE = 1000
_QUOTED = re.compile(r'"(?:[^"\n]|"")*"')


def read_delimited(path: Path, config: DataConfig) -> Iterator[table.Record]:
    lines, suffix = read_corpus_lines(path, config.encoding), get_format_suffix(path.name)
    head = list(itertools.islice(filter(str.strip, lines), _SAMPLE_SIZE))
    if not head or re.search(r""""\{'[\w-]+': .*\}"$""", head[:2][-1]):
        cause = "has Python dictionaries in its cells. Export it as Parquet" if head else "is empty"
        raise UserError(f"{path} {cause}.")
    delimiter, width = _detect_delimiter(path, head, config)
    is_csv = suffix == ".csv" and delimiter != "\t"
    is_quoted = delimiter != "|||" and (is_csv or _detect_quoting(head, lines, delimiter))
    # Where the delimiter is also punctuation, an unlisted column may be half a sentence.
    unquoted = _QUOTED.sub('"', "\n".join(head)) if is_quoted else "\n".join(head)
    width = 0 if delimiter in ",;" and f"{delimiter} " in unquoted else width
    lines = read_corpus_lines(path, config.encoding)
    plain = enumerate((line.split(delimiter) for line in lines), 1)
    rows = _parse_quoted(path, lines, delimiter) if is_quoted else plain
    return header.name_columns(str(path), rows, config, width)


def _detect_delimiter(path: Path, head: list[str], config: DataConfig) -> tuple[str, int]:
    """The delimiter that yields a header or else a constant column count, and that count."""
    is_tsv, scores, widths = get_format_suffix(path.name) == ".tsv", {}, {}
    excluded = "|" if 2 * sum(" ||| " in line for line in head) >= len(head) else "|||"
    for delimiter in (delimiter for delimiter in _DELIMITERS if delimiter != excluded):
        is_rare = delimiter in ("\t", "|||")  # Rarely occurs inside sentences.
        rows = [(line if is_rare else _QUOTED.sub('"', line)).split(delimiter) for line in head]
        counts = Counter(len(row) for row in rows if len(row) > 1 and any(row))
        widths[delimiter], count = (counts.most_common(1) or [(1, 0)])[0]
        top_rows = (x.replace('"', "").split(delimiter) for x in head[: header.MAX_HEADER_ROW])
        has_header = any(table.find_columns(tuple(cells), config.languages) for cells in top_rows)
        is_regular = 2 * count >= max(1, len(rows) - header.MAX_HEADER_ROW)
        if has_header or (is_regular and not (is_tsv and delimiter in ",;")):
            scores[delimiter] = has_header, is_rare and 2 * count >= len(rows), count
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        names = " or ".join(_DELIMITERS[delimiter] for delimiter in best or _DELIMITERS)
        cause = f"cannot tell whether {names} separate its columns"
        cause = cause if best or not is_tsv else "most rows have no tab, so a column is missing"
        raise UserError(f"{path}: {cause}. Use tabs, or add a header that names the languages.")
    return best[0], widths[best[0]]


def _detect_quoting(head: list[str], tail: Iterator[str], delimiter: str) -> bool:
    """Whether quotes are CSV quoting (`"Say ""hi""."`) rather than text (`"Hi", he said.`)."""
    cell_count = sum(len(line.split(delimiter)) for line in head)
    collapsed_cells = (x for line in head for x in _QUOTED.sub('"', line).split(delimiter))
    unquoted_cells = [cell for cell in collapsed_cells if '"' not in cell]
    text_count = sum(any(map(str.isalpha, cell)) for cell in unquoted_cells)
    if text_count < cell_count / 10 and cell_count - len(unquoted_cells) >= len(head) / 2:
        return True  # Nearly every cell with text is quoted.
    # Otherwise a CSV writer quotes only the cells with one of these characters.
    special_chars = {'"', "\n", delimiter} | ({",", ";"} - set("".join(unquoted_cells)))
    lines = itertools.islice((x for x in itertools.chain(head, tail) if '"' in x), _SAMPLE_SIZE)
    cell_char, content = f"[^\n{delimiter}]", f'(?:[^"\n]|"")*|(?:[^"{delimiter}]|"")*'
    parts = re.split(f'(?<!{cell_char}) *"({content})" *(?!{cell_char})', "\n".join(lines))
    quoted_cells, other_text = parts[1::2], "".join(parts[::2])
    csv_score = sum(1 if special_chars & set(cell) else -1 for cell in quoted_cells)
    return csv_score > len(_QUOTED.findall(other_text))  # Quotations inside cells count against.


def _parse_quoted(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[header.Row]:
    lines = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    # A delimiter that is neither punctuation before a space nor part of a number.
    separator, start_line = re.compile(rf"(?<!\d)[{delimiter}](?! )|[{delimiter}](?![ \d])"), 1
    try:
        for cells in reader:
            if reader.line_num > start_line:  # A later quote may have closed a stray one.
                parts = list(filter(None, delimiter.join(cells).split("\n")))
                if parts[1:] and all(len(separator.split(x)) >= len(cells) > 1 for x in parts):
                    raise csv.Error("the cell contains whole rows")
            yield start_line, cells
            start_line = reader.line_num + 1
    except csv.Error as error:
        cause = f'a quote does not close where its cell ends ({error}). Write inner quotes as ""'
        if "new-line character" in str(error):
            cause = "a line ends with CR alone. Save the file with LF or CRLF"
        raise UserError(f"{path}, line {start_line}: {cause}.") from None
