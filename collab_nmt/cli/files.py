"""A command's input and output: files, or the standard streams."""

import contextlib
import itertools
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import IO

from collab_nmt.cli.dynamic_batching import batch_with_timeout
from collab_nmt.data.text_io import COMPRESSIONS, decode_lines, read_lines
from collab_nmt.errors import UserError
from collab_nmt.filesystem import get_absolute_path, is_remote, open_atomically


def read_input(path: Path | None) -> list[str]:
    return list(_iter_input_lines(path))


def stream_input(path: Path | None, max_batch_size: int) -> Iterator[Sequence[str]]:
    """Yields batches of lines. A file is validated first; a pipe is batched dynamically."""
    if path and (is_remote(path) or path.is_file()):
        deque(read_lines(path), 0)
    elif path or not sys.stdin.seekable() or sys.stdin.isatty():
        return batch_with_timeout(_iter_input_lines(path), max_batch_size)
    return batched(_iter_input_lines(path), max_batch_size)


def _iter_input_lines(path: Path | None) -> Iterator[str]:
    if path:
        yield from read_lines(path)
    else:
        # Python cannot exit while a thread waits on `sys.stdin` itself.
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            yield from decode_lines(stream, "standard input")


def read_aligned_lines(lines: list[str], path: Path, name: object) -> list[str]:
    """Reads one line of `path` for each of `lines`. `name` describes `lines` in errors.

    Trailing blank lines are allowed on either side.
    """
    file_lines = read_input(path)
    common_count = min(len(lines), len(file_lines))
    extra_lines = lines[common_count:] + file_lines[common_count:]
    if not common_count or any(line.strip() for line in extra_lines):
        raise UserError(
            f"{name} has {len(lines)} lines and {path} has {len(file_lines)}. "
            "They must correspond line for line, each ended by LF or CRLF, and not be empty."
        )
    return file_lines[:common_count] + [""] * (len(lines) - common_count)


def check_input(path: Path | None) -> None:
    """Rejects a closed standard input, if `path` is None."""
    if not path and sys.stdin is None:
        raise UserError("standard input is closed. Give --input.")


def check_output(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Rejects an output that is closed, read-only or one of `inputs`. None is a standard stream."""
    if not output and sys.stdout is None:
        raise UserError("standard output is closed. Redirect it to a file.")
    if output and not output.is_file():
        return
    if any(_is_same_file(output, path) for path in inputs):
        raise UserError(
            f"--output would overwrite the input {output}. Name another file."
            if output
            else "standard output is redirected to an input file. Redirect it to another file."
        )
    # Renaming ignores the file's permissions, and `os.access` is always true for root.
    is_local = output and not is_remote(output)
    if output and is_local and not (os.access(output, os.W_OK) and output.stat().st_mode & 0o222):
        raise UserError(f"--output={output} is read-only. Name another file, or make it writable.")


def check_output_is_outside(output: Path, reserved_paths: Iterable[Path]) -> None:
    """Rejects an output that is one of `reserved_paths`, or in one, even if it does not exist."""
    # If `output` is a symbolic link, both its target and the link itself are checked.
    candidates = get_absolute_path(output), get_absolute_path(output.parent) / output.name
    for path in reserved_paths:
        if any(get_absolute_path(path) in (x, *x.parents) for x in candidates):
            raise UserError(
                f"--output would overwrite the run's own files ({path}). Name another file."
            )


def _is_same_file(output: Path | None, path: Path | None) -> bool:
    if any(is_remote(x) for x in (output, path) if x):
        return output == path
    if path and not path.exists():  # Reading it reports that.
        return False
    output_stat = output.stat() if output else os.fstat(sys.stdout.fileno())
    input_stat = path.stat() if path else os.fstat(sys.stdin.fileno())
    return stat.S_ISREG(output_stat.st_mode) and os.path.samestat(output_stat, input_stat)


def write_output(path: Path | None, batches: Iterable[Iterable[str]]) -> None:
    """Replaces `path` atomically or, if it is None, flushes each batch to standard output."""
    if path:
        compress = COMPRESSIONS.get(path.suffix.lower())
        with (
            _open_output(path) as file,
            compress(file, "wb") if compress else contextlib.nullcontext(file) as stream,
        ):
            stream.writelines(f"{line}\n".encode() for batch in batches for line in batch)
    else:
        for batch in batches:
            sys.stdout.buffer.writelines(f"{line}\n".encode() for line in batch)
            sys.stdout.buffer.flush()


def _open_output(path: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", str(path))
    if is_descriptor or (path.exists() and not path.is_file()):
        return path.open("ab")  # "wb" would truncate the file behind `--output=/dev/stdout >> f`.
    path = get_absolute_path(path)
    if is_remote(path):
        return open_atomically(path)
    # An existing NAME.partial may be the input, or the output of an interrupted command.
    names = (f"{path.name}{f'.{index}' * bool(index)}.partial" for index in itertools.count())
    temporary_path = next(x for x in map(path.with_name, names) if not os.path.lexists(x))
    return open_atomically(path, temporary_path)
