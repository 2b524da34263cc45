"""Files on a local disk or, under gs://, in Google Cloud Storage."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from collab_nmt.errors import UserError

type PathLike = str | os.PathLike[str]


def to_path(location: PathLike) -> Path:
    """A local or gs:// path. Expands `~`, which a shell does not do in `--flag=~/file`."""
    text = os.fspath(location)
    if is_remote(text):
        import fsspec.config
        from etils import epath

        # Otherwise epath imports TensorFlow, if it finds it, to reach the bucket.
        os.environ.setdefault("EPATH_USE_TF", "0")
        # Other hosts write to the same directories, so a cached listing would be stale.
        fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
        return cast(Path, epath.Path(text))
    if "://" in text:
        raise UserError(f"{text} is neither a local path nor a gs:// path. Copy it to one.")
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_remote(location: PathLike) -> bool:
    """A remote file cannot be locked, appended to or memory-mapped."""
    return os.fspath(location).startswith("gs://")


def get_absolute_path(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def get_cache_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("collab_nmt")


def get_file_size(path: Path) -> int:
    with path.open("rb") as file:
        return file.seek(0, os.SEEK_END)


@contextlib.contextmanager
def open_atomically(path: Path, temporary_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Opens `path` for writing. After a crash it holds either the old or the complete new content.

    The content goes to `temporary_path` first: by default `NAME.partial`, which is overwritten.
    """
    is_local = not is_remote(path)
    # Remote files have no locks, so concurrent writers need distinct temporary names.
    suffix = ".partial" if is_local else f".{uuid.uuid4().hex}.partial"
    temporary_path = temporary_path or path.with_name(path.name + suffix)
    with temporary_path.open("wb") as file:
        if is_local and path.exists():
            shutil.copymode(path, temporary_path)
        yield file
        if is_local:
            file.flush()
            os.fsync(file.fileno())
    temporary_path.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def copy_file(source: Path, destination: Path) -> None:
    with source.open("rb") as reader, open_atomically(destination) as writer:
        shutil.copyfileobj(reader, writer, 2**22)


def remove_tree(directory: Path) -> None:
    from etils import epath

    epath.Path(directory).rmtree(missing_ok=True)


@contextlib.contextmanager
def acquire_lock(lock_path: Path, resource: Path, wait: bool = False) -> Iterator[None]:
    """Holds an exclusive file lock for `resource`. A no-op on Cloud Storage, which has no locks."""
    import filelock

    with contextlib.ExitStack() as stack:
        if not is_remote(lock_path):
            try:
                stack.enter_context(filelock.FileLock(lock_path).acquire(blocking=wait))
            except filelock.Timeout:
                raise UserError(
                    f"another process is writing {resource}. Stop it, or choose another path."
                ) from None
        yield
