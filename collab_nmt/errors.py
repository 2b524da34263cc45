"""Exception types, exit statuses, and the classification of errors as user or transient errors."""

import contextlib
import difflib
import errno
import gzip
import re
import sys
from collections.abc import Iterable, Iterator

EXIT_USAGE_ERROR = 2
EXIT_TRANSIENT_ERROR = 75  # EX_TEMPFAIL in sysexits.h.

# The user must fix these. Any other OSError may be transient.
_PERMANENT_ERROR_TYPES = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    gzip.BadGzipFile,
    ValueError,  # Also a base of an invalid URL's and an unsupported file operation's OSError.
)
_PERMANENT_ERRNOS = {errno.EBADF, errno.EDQUOT, errno.EFBIG, errno.EINVAL, errno.ELOOP}
_PERMANENT_ERRNOS |= {errno.ENAMETOOLONG, errno.ENOSPC, errno.ENOSYS, errno.ENOTSUP}
_PERMANENT_ERRNOS |= {errno.EROFS, errno.EXDEV}
# These have no errno: HTTP 403 in gcsfs, corrupt input in bz2, and an untrusted TLS certificate.
_PERMANENT_MESSAGE = re.compile(r"^Forbidden: |^Invalid data stream|CERTIFICATE_VERIFY_FAILED")
# JAX (RuntimeError) and TensorStore (ValueError) start their messages with an Abseil status code.
_TRANSIENT_STATUS = re.compile(r"(ABORTED|DEADLINE_EXCEEDED|UNAVAILABLE): ")


class UserError(ValueError):
    """An error that the user can fix. The message names the cause and the remedy."""


class TransientError(RuntimeError):
    """A storage or network failure. The same command may succeed, so launchers restart it."""


class Interrupted(BaseException):
    """A signal has stopped the command. Training saves a checkpoint first."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def is_transient(error: BaseException) -> bool:
    """Whether the same command may succeed when it is run again, with no change by the user."""
    if isinstance(error, UserError | TransientError):
        return isinstance(error, TransientError)
    if isinstance(error, OSError):
        return not (
            isinstance(error, _PERMANENT_ERROR_TYPES)
            or error.errno in _PERMANENT_ERRNOS
            or _PERMANENT_MESSAGE.search(str(error))
        )
    if isinstance(error, RuntimeError | ValueError):
        return bool(_TRANSIENT_STATUS.match(str(error)))
    if type(error) is Exception and error.__cause__:  # Orbax wraps TensorStore's read errors.
        return is_transient(error.__cause__)
    # gcsfs is slow to import, and has raised nothing unless it is loaded.
    if gcsfs_retry := sys.modules.get("gcsfs.retry"):
        transport_error = sys.modules["google.auth.exceptions"].TransportError
        return gcsfs_retry.is_retriable(error) or isinstance(error, transport_error)
    return False


def is_user_error(error: BaseException) -> bool:
    """Whether the user must change the command, its input, a permission or the free disk space."""
    is_gcsfs_error = type(error).__module__ == "gcsfs.retry"
    return (isinstance(error, UserError | OSError) or is_gcsfs_error) and not is_transient(error)


def format_one_line(error: BaseException) -> str:
    """The message without line breaks, or the type's name if there is no message."""
    return " ".join(str(error).split()) or type(error).__name__


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> UserError:
    """The error for a name that does not exist, which suggests the closest of `known_names`."""
    known_names = list(known_names)
    suffix_matches = [x for x in known_names if x.endswith("." + name.rpartition(".")[2])]
    suggestions = suffix_matches or difflib.get_close_matches(name, known_names, n=1)
    if suggestions:
        return UserError(f"unknown {kind} '{name}'. Did you mean '{suggestions[0]}'?")
    return UserError(f"unknown {kind} '{name}'. Choose from: {', '.join(known_names)}.")


@contextlib.contextmanager
def handle_out_of_memory(remedy: str) -> Iterator[None]:
    """Converts a device's out-of-memory error into a `UserError` that includes `remedy`."""
    try:
        yield
    except (RuntimeError, ValueError) as error:  # JAX raises both types.
        cause = re.search(r"RESOURCE_EXHAUSTED.*|Out of memory.*", str(error))
        if isinstance(error, UserError) or not cause:
            raise
        raise UserError(f"a device ran out of memory. {remedy} {cause[0][:200]}") from None
