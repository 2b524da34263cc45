"""JSON Lines and JSON arrays of objects, flat or nested under "translation"."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collab_nmt.config import DataConfig
from collab_nmt.data.formats import parallel, table
from collab_nmt.data.text_io import read_chunks
from collab_nmt.errors import UserError


def read_json(path: Path, config: DataConfig) -> Iterator[table.Record]:
    import ijson

    start = next(filter(None, map(str.lstrip, read_chunks(path, config.encoding))), "")
    unit, number = "near record" if (is_array := start.startswith("[")) else "line", 0
    try:
        if is_array:
            stream = ijson.from_iter(x.encode() for x in read_chunks(path, config.encoding) if x)
            for number, value in enumerate(ijson.items(stream, "item"), 1):
                yield make_record(("record", number), value)
        else:
            for number, line in enumerate(parallel.read_corpus_lines(path, config.encoding), 1):
                if line.strip():
                    yield make_record((unit, number), json.loads(line))
    except (json.JSONDecodeError, ijson.JSONError, UnicodeError, RecursionError, TypeError) as x:
        cause = f"not one JSON object per line, or one array of them ({str(x).splitlines()[0]})"
        raise UserError(f"{path}, {unit} {number}: {cause}.") from None


def make_record(position: tuple[str, int], value: Any) -> table.Record:
    if not isinstance(value, dict):
        raise TypeError("not a JSON object")
    for key, nested in value.items():
        if isinstance(nested, dict) and key.strip().lower() == "translation":
            value = value | nested
    return position, tuple(value), tuple(value.values())
