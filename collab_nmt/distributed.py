"""The process group of a multi-process job: its initialization and its host-side collectives.

Collectives use the key-value store of JAX's coordinator, not the devices, so they have no timeout.
The coordinator's heartbeats end a wait if a process dies.

This is the only module that uses `jax._src`. It imports JAX lazily, so that `--help` does not.
"""

import contextlib
import functools
import ipaddress
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from collab_nmt.errors import Interrupted, TransientError, UserError, is_transient, is_user_error

_POLL_SECONDS = 1
_ERROR_KEY = "collab_nmt/error"


class ProcessGroup:
    """All processes must call the same methods in the same order. The default is one process."""

    def __init__(self, process_index: int = 0, process_count: int = 1, client: Any = None) -> None:
        self.process_index = process_index
        self.process_count = process_count
        self.is_primary = process_index == 0
        self._client = client
        self._call_counter = itertools.count()

    def all_gather(self, value: Any = None) -> list[Any]:
        """Returns each process's `value`, which must be JSON-serializable. Also a barrier."""
        if self.process_count == 1:
            return [value]
        call_index = next(self._call_counter)
        keys = [f"collab_nmt/{call_index}/{index}" for index in range(self.process_count)]
        self._client.key_value_set(keys[self.process_index], json.dumps(value))
        values = [self._wait_for_value(key) for key in keys]
        # Every process has entered this call, so it has read the keys of the previous one.
        self._client.key_value_delete(f"collab_nmt/{call_index - 1}/{self.process_index}")
        return values

    def run_on_primary(self, function: Callable[[], Any]) -> Any:
        """Calls `function` in the primary process only, and broadcasts its result."""
        return self.all_gather(function() if self.is_primary else None)[0]

    def map_batches(
        self, function: Callable[[list[Any]], list[Any]], batches: Iterable[list[Any]]
    ) -> Iterator[list[Any]]:
        """Scatters each of the primary's `batches` round-robin, and gathers results in order."""
        iterator, count = iter(batches), self.process_count
        while (batch := self.run_on_primary(lambda: next(iterator, None))) is not None:
            results = self.all_gather(function(batch[self.process_index :: count]))
            yield [results[index % count][index // count] for index in range(len(batch))]

    def abort(self, error: BaseException) -> None:
        """Makes waiting processes exit with the same status. The first report wins."""
        if isinstance(error, KeyboardInterrupt):
            error = Interrupted(signal.SIGINT)
        elif isinstance(error, BrokenPipeError):
            error = Interrupted(signal.SIGPIPE)
        report = {
            "process_index": self.process_index,
            "signal_number": error.signal_number if isinstance(error, Interrupted) else None,
            "message": str(error) or type(error).__name__,
            "is_transient": is_transient(error),
            "is_user_error": is_user_error(error),
        }
        with contextlib.suppress(RuntimeError):
            self._client.key_value_set(_ERROR_KEY, json.dumps(report))

    def abort_and_exit(self, error: BaseException, exit_status: int) -> NoReturn:
        """Exits without JAX's shutdown barrier, which other processes may never reach."""
        self.abort(error)
        sys.stderr.flush()
        if self.is_primary:  # It hosts the coordinator, from which the others must read `error`.
            time.sleep(3 * _POLL_SECONDS)
        os._exit(exit_status)

    def get_reported_error(self) -> BaseException | None:
        """The first error that any process has passed to `abort`, or None."""
        if self.process_count == 1:
            return None
        try:
            report = json.loads(self._client.key_value_try_get(_ERROR_KEY))
        except RuntimeError:
            return None
        if report["signal_number"]:
            return Interrupted(report["signal_number"])
        message = f"process {report['process_index']}: {report['message']}"
        if report["is_transient"]:
            return TransientError(message)
        return UserError(message) if report["is_user_error"] else RuntimeError(message)

    def _wait_for_value(self, key: str) -> Any:
        while True:  # Python's signal handlers run only between polls.
            try:
                return json.loads(self._client.blocking_key_value_get(key, 1000 * _POLL_SECONDS))
            except RuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise
            if reported_error := self.get_reported_error():
                raise reported_error


def initialize_distributed(
    coordinator_address: str | None = None,
    process_count: int | None = None,
    process_index: int | None = None,
) -> ProcessGroup:
    """Starts JAX's distributed runtime. Without arguments, JAX detects Cloud TPU or Slurm."""
    import jax

    # JAX's preemption service would consume SIGTERM outside the training loop's own handler.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator_address is None:
        try:
            jax.distributed.initialize(local_device_ids=_get_local_device_ids())
        except ValueError as error:
            raise UserError(
                f"--distributed found no Cloud TPU or Slurm job ({error}). "
                "Give --coordinator, --num_processes and --process_id."
            ) from None
    else:
        jax.distributed.initialize(
            coordinator_address,
            process_count,
            process_index,
            cluster_detection_method="deactivate",  # Otherwise JAX probes for a cluster.
            coordinator_bind_address=_get_bind_address(coordinator_address),
        )
    jax.devices()  # Backend initialization is a collective, so idle processes must join it too.
    return get_process_group()


@functools.cache
def get_process_group() -> ProcessGroup:
    """The processes of JAX's distributed runtime or, if it is not initialized, this process."""
    from jax._src.distributed import global_state  # JAX has no public name for its client.

    process_count = global_state.num_processes or 1
    return ProcessGroup(global_state.process_id, process_count, global_state.client)


def is_multi_host() -> bool:
    """Whether the job has several processes, and a coordinator that other hosts can reach."""
    from jax._src.distributed import global_state

    address = global_state.coordinator_address
    return global_state.num_processes > 1 and not _is_loopback(address or "")


def _is_loopback(address: str) -> bool:
    """Whether HOST:PORT is loopback as written. A host's own name may also resolve to 127.0.1.1."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _get_bind_address(coordinator_address: str) -> str | None:
    """None selects JAX's default: JAX_COORDINATOR_BIND_ADDRESS, or else every interface."""
    if _is_loopback(coordinator_address) and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ:
        return coordinator_address
    return None


def _get_local_device_ids() -> list[int] | None:
    """An empty list keeps all GPUs visible, for a Slurm task that is alone on its node.

    With None, JAX takes JAX_LOCAL_DEVICE_IDS, or else the one GPU of the task's local rank.
    """
    # Under mpirun, Slurm's variables count Open MPI's daemons and not the job's processes.
    if {"JAX_LOCAL_DEVICE_IDS", "OMPI_COMM_WORLD_SIZE"} & os.environ.keys():
        return None
    node_count = os.environ.get("SLURM_STEP_NUM_NODES")
    return [] if node_count and node_count == os.environ.get("SLURM_NTASKS") else None
