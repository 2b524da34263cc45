"""Runs the CLI in subprocesses. Multi-process jobs use a coordinator on 127.0.0.1."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from types import SimpleNamespace

from tests.support.http_server import find_free_port
from tests.support.runs import ROOT


@contextlib.contextmanager
def start_python(*arguments, environment=None):
    """Redirects the output to temporary files, because a full pipe would block the process."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        environment = os.environ | (environment or {})
        command = [sys.executable, *arguments]
        with subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=stdout, stderr=stderr
        ) as process:
            process.output_files = stdout, stderr
            try:
                yield process
            finally:
                process.kill()


def start_training(directory, overrides=None):
    """Runs `train_small_run` with this process's devices and threads, for equal float sums."""
    code = (
        "import json, logging, sys; from tests.support import runs; logging.basicConfig(); "
        "logging.getLogger('collab_nmt').setLevel('INFO'); "
        "runs.train_small_run(*json.loads(sys.argv[1]))"
    )
    return start_python("-c", code, json.dumps([str(directory), overrides]))


@contextlib.contextmanager
def start_commands(*commands, device_count=1, environment=None):
    """Starts main.py once for each argument list. Several commands form one process group."""
    environment = {"JAX_NUM_CPU_DEVICES": str(device_count)} | (environment or {})
    coordinator_flag = f"--coordinator=127.0.0.1:{find_free_port()}"
    with contextlib.ExitStack() as stack:
        processes = []
        for index, arguments in enumerate(commands):
            flags = [coordinator_flag, f"--num_processes={len(commands)}", f"--process_id={index}"]
            command = ["main.py", *arguments, *(flags if len(commands) > 1 else [])]
            processes.append(stack.enter_context(start_python(*command, environment=environment)))
        yield processes


def wait_for_exit(process):
    status = process.wait(timeout=600)  # Only a hang takes this long.
    stdout, stderr = (os.pread(file.fileno(), 10**7, 0).decode() for file in process.output_files)
    return SimpleNamespace(status=status, stdout=stdout, log=stderr)


def run_commands(*commands, status=0, **options):
    with start_commands(*commands, **options) as processes:
        results = list(map(wait_for_exit, processes))
    logs = "\n".join(result.log for result in results)
    assert [result.status for result in results] == [status] * len(results), logs
    return results


def wait_until(condition, process):
    while not condition():
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=0.005)
            raise AssertionError(f"the process exited early: {wait_for_exit(process).log}")
