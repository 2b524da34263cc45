"""Finds a corpus's files, and downloads those of a recipe that are missing."""

import contextlib
import hashlib
import logging
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import tenacity

from collab_nmt.config import DataConfig, Download
from collab_nmt.data.text_io import COMPRESSIONS, open_decompressed
from collab_nmt.errors import TransientError, UserError, format_one_line, is_transient
from collab_nmt.filesystem import acquire_lock, copy_file, get_cache_directory, is_remote, to_path

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5
_TRANSIENT_HTTP_STATUSES = {408, 429, 500, 502, 503, 504}


def locate_file(names: Sequence[str], config: DataConfig) -> Path | None:
    """The first of `names` that is in `data.dir`, in the downloads or in the working directory.

    An absolute path, or one that starts with ./ or ../, is not searched for in `data.dir`.
    """
    paths = list(map(to_path, names))
    in_cwd = next((path for path in paths if path.is_file()), None)
    if names[0].startswith(("./", "../")) or paths[0].is_absolute():
        return in_cwd
    directory = to_path(config.dir)
    candidates = (directory / path for path in paths)
    in_data_dir = next((path for path in candidates if path.is_file()), None)
    download = next((d for d in config.downloads if d.name in names), None)
    if in_cwd and (not _is_same_file(in_cwd, in_data_dir) if in_data_dir else download):
        raise UserError(
            f"{in_cwd} is ambiguous: it is in the working directory and in data.dir ({directory}). "
            "Prefix the corpus name with ./ for the first, or give the second's absolute path."
        )
    if download and not in_data_dir:
        return fetch_file(download, directory / download.name)
    return in_data_dir or in_cwd


def _is_same_file(local_path: Path, other_path: Path) -> bool:
    return not is_remote(other_path) and local_path.samefile(other_path)


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch_file(download: Download, path: Path) -> Path:
    """Downloads to `path` unless it exists. The file appears only after its checksum matches."""
    if path.is_file():
        return path
    directory = get_cache_directory() / "downloads" if is_remote(path) else path.parent
    directory.mkdir(parents=True, exist_ok=True)
    url_hash = hashlib.sha256(download.url.encode()).hexdigest()[:16]
    temporary_path = directory / f".{url_hash}.download"
    with acquire_lock(temporary_path.with_suffix(".lock"), path, wait=True):
        if not path.is_file():
            log.info("Downloading %s", download.url)
            try:
                _download_with_retries(download.url, temporary_path)
                _verify_checksum(temporary_path, download.sha256)
            except (TransientError, UserError) as error:
                raise type(error)(
                    f"cannot download {download.url}: {error}\nRun the command again to resume, or "
                    f"fetch the file yourself and save it as {path}. Other downloads are kept."
                ) from None
            if is_remote(path):
                copy_file(temporary_path, path)
                temporary_path.unlink()
            else:
                temporary_path.replace(path)
    return path


def _verify_checksum(path: Path, expected_sha256: str | None) -> None:
    """Deletes a file that does not match, so that the next attempt starts from byte 0."""
    if expected_sha256 and (actual_sha256 := compute_file_hash(path)) != expected_sha256:
        path.unlink()
        raise UserError(f"its SHA-256 is {actual_sha256}, not {expected_sha256}.")


def _log_retry(state: tenacity.RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    log.warning("Retrying the download in %.0f s: %s", state.upcoming_sleep, error)


# gdown's own `retries` cover neither HTTP 5xx nor a server without Range support.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
    wait=tenacity.wait_exponential(),
    before_sleep=_log_retry,
    reraise=True,
)
def _download_with_retries(url: str, output_path: Path) -> None:
    import gdown

    try:
        _resume_or_restart(url, output_path)
    except (OSError, gdown.DownloadError) as error:
        if (response := getattr(error, "response", None)) is not None:
            is_retriable = response.status_code in _TRANSIENT_HTTP_STATUSES
        else:  # The subclass of DownloadError means that Google Drive denies access.
            is_retriable = is_transient(error) or type(error) is gdown.DownloadError
        raise (TransientError if is_retriable else UserError)(format_one_line(error)) from error


def _resume_or_restart(url: str, output_path: Path) -> None:
    """Continues a partial file, or deletes it if the server rejects the Range request."""
    import gdown

    options = {"quiet": not sys.stderr.isatty(), "use_cookies": False, "timeout": 60}
    try:
        gdown.download(url, str(output_path), resume=True, **options)
    except gdown.DownloadError as error:
        if "byte range" not in str(error):
            raise
        for partial_path in output_path.parent.glob(f"{output_path.name}*.part"):
            partial_path.unlink()
        gdown.download(url, str(output_path), resume=True, **options)


def extract_archive(archive: Path, directory: Path) -> Path:
    """Extracts a tar or zip file and returns `directory`, or returns one decompressed file."""
    name = archive.name.lower()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        if name.endswith(".tgz") or ".tar" in Path(name).suffixes:
            with archive.open("rb") as file, tarfile.open(fileobj=file) as tar_file:
                tar_file.extractall(directory, filter=_skip_unsafe_member)
        elif name.endswith(".zip"):
            with archive.open("rb") as file, zipfile.ZipFile(file) as zip_file:
                zip_file.extractall(directory)
        else:
            path = directory / (archive.stem if Path(name).suffix in COMPRESSIONS else archive.name)
            with open_decompressed(archive) as stream, path.open("wb") as output:
                shutil.copyfileobj(stream, output)
            return path
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"cannot extract {archive}: {reason}. Delete it, and try again.") from None
    return directory


def _skip_unsafe_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo | None:
    """Skips a member that resolves outside `directory`, as some corpus archives' links do."""
    with contextlib.suppress(tarfile.FilterError):
        return tarfile.data_filter(member, directory)
    return None
