"""Which errors are transient, and the exit status of the process that raises or receives each."""

import bz2
import errno
import gzip
import io
import os

import gcsfs.retry
import google.auth.exceptions
import jax
import pytest

from collab_nmt.cli import cluster
from collab_nmt.distributed import ProcessGroup
from collab_nmt.errors import TransientError, UserError


class FakeCoordinatorClient(dict):
    def key_value_set(self, key, value):
        if self.setdefault(key, value) != value:
            raise RuntimeError("ALREADY_EXISTS: key")

    def key_value_try_get(self, key):
        if key not in self:
            raise RuntimeError("NOT_FOUND: key")
        return self[key]

    def blocking_key_value_get(self, key, timeout_ms):
        if key not in self:
            raise RuntimeError("DEADLINE_EXCEEDED: key")
        return self[key]


def catch_error(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError(f"{function} did not raise")


def make_gcs_error(status):
    return catch_error(gcsfs.retry.validate_response, status, "first\nsecond", "bucket/file")


def make_os_error(error_number):
    return OSError(error_number, os.strerror(error_number))


def make_orbax_read_error(message):
    error = Exception("Encountered error while reading array index")
    error.__cause__ = ValueError(message)
    return error


BARRIER_TIMEOUT = jax.errors.JaxRuntimeError("DEADLINE_EXCEEDED: Barrier timed out.\nId: save")
ERRORS = [
    (75, TransientError("cannot download\nthe file")),
    (75, make_os_error(errno.EIO)),
    (75, make_os_error(errno.ESTALE)),
    (75, make_os_error(errno.ECONNRESET)),
    (75, TimeoutError("Timed out while waiting for async_write_complete barrier.")),
    (75, BARRIER_TIMEOUT),
    (75, make_orbax_read_error("UNAVAILABLE: CURL error")),
    (75, google.auth.exceptions.TransportError("cannot refresh the token")),
    *((75, make_gcs_error(status)) for status in (429, 502, 503)),
    *((2, make_gcs_error(status)) for status in (401, 403, 404)),
    (2, UserError("UNAVAILABLE: a file name")),
    (2, make_os_error(errno.ENOSPC)),
    (2, make_os_error(errno.EDQUOT)),
    (2, make_os_error(errno.EACCES)),
    (2, io.UnsupportedOperation("seek")),
    (2, catch_error(gzip.decompress, b"plain text")),
    (2, catch_error(bz2.decompress, b"plain text")),
    (1, make_orbax_read_error("DATA_LOSS: corrupt chunk")),
    (1, jax.errors.JaxRuntimeError("INTERNAL: compilation failed")),
    (1, KeyError("bug")),
]


@pytest.fixture
def run_command(cli, monkeypatch):
    """Runs `function(process_group)` as a command. Returns the exit status and stderr."""

    def run_function(function, process_group):
        def create_process_group(arguments):
            arguments.run = lambda _: function(process_group)
            return process_group

        monkeypatch.setattr(cluster, "create_process_group", create_process_group)
        monkeypatch.setattr(ProcessGroup, "abort_and_exit", lambda *_: None)
        status, _, stderr = cli("--config=demo")
        return status, stderr

    return run_function


def make_failing_command(error):
    def raise_error(process_group):
        raise error

    return raise_error


@pytest.mark.parametrize(("expected_status", "error"), ERRORS, ids=repr)
def test_exit_status_follows_the_error(run_command, expected_status, error):
    assert run_command(make_failing_command(error), ProcessGroup())[0] == expected_status


@pytest.mark.parametrize(
    ("expected_status", "error"), [*ERRORS, (141, BrokenPipeError())], ids=repr
)
def test_waiting_process_exits_with_the_failed_process_status(run_command, expected_status, error):
    client = FakeCoordinatorClient()
    ProcessGroup(1, 2, client).abort(error)
    assert run_command(ProcessGroup.all_gather, ProcessGroup(0, 2, client))[0] == expected_status


def test_transient_error_prints_one_line(run_command):
    _, stderr = run_command(make_failing_command(BARRIER_TIMEOUT), ProcessGroup())
    assert stderr == "transient error: DEADLINE_EXCEEDED: Barrier timed out. Id: save\n"


def test_barrier_timeout_after_a_full_disk_in_another_process_is_a_user_error(run_command):
    client = FakeCoordinatorClient()
    ProcessGroup(1, 2, client).abort(make_os_error(errno.ENOSPC))
    status, stderr = run_command(make_failing_command(BARRIER_TIMEOUT), ProcessGroup(0, 2, client))
    assert status == 2
    assert os.strerror(errno.ENOSPC) in stderr
