"""Runs several processes of main.py on this machine, as one job."""

import argparse
import math
import os
import shlex
import socket
import subprocess
import sys
import time

from common import (
    EXIT_SUCCESS,
    EXIT_TRANSIENT_ERROR,
    EXIT_USAGE_ERROR,
    ROOT,
    RestartPolicy,
    add_retry_delay_flag,
    install_signal_handlers,
    make_int_parser,
    parse_arguments,
    sleep_until_signal,
)


def make_commands(options: argparse.Namespace) -> list[list[str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, str(ROOT / "main.py"), *options.arguments]
    command += [f"--coordinator=127.0.0.1:{port}", f"--num_processes={options.processes}"]
    return [
        ["env", *make_environment_assignments(options, rank), *command, f"--process_id={rank}"]
        for rank in range(options.processes)
    ]


def make_environment_assignments(options: argparse.Namespace, rank: int) -> list[str]:
    if options.devices:
        return ["JAX_PLATFORMS=cpu", f"JAX_NUM_CPU_DEVICES={options.devices}"]
    return [f"CUDA_VISIBLE_DEVICES={options.gpus[rank]}"] if options.gpus else []


def run_processes(process_commands: list[list[str]], grace: int, signals: list[int]) -> int:
    """Returns 2 if any process exited with 2, or else the first nonzero exit status."""
    running: list[subprocess.Popen[bytes]] = []
    failed_statuses: list[int] = []
    forwarded_count, deadline = 0, math.inf
    try:
        for rank, command in enumerate(process_commands):
            stream = subprocess.DEVNULL if rank else None
            # In the terminal's session, a process would get each Ctrl-C twice.
            child = subprocess.Popen(command, stdin=stream, stdout=stream, start_new_session=True)
            running.append(child)
        while running and time.monotonic() < deadline:
            time.sleep(0.02)
            for signal_number in signals[forwarded_count:]:
                forwarded_count += 1
                for child in running:
                    child.send_signal(signal_number)
            failed_statuses += [child.returncode for child in running if child.poll()]
            running = [child for child in running if child.returncode is None]
            # The first signal sets no deadline, because saving a checkpoint can take long.
            if failed_statuses or forwarded_count > 1:
                deadline = min(deadline, time.monotonic() + grace)
    finally:
        for child in running:
            child.kill()
        failed_statuses += [child.returncode for child in running if child.wait()]
    status = (
        EXIT_USAGE_ERROR
        if EXIT_USAGE_ERROR in failed_statuses
        else next(iter(failed_statuses), EXIT_SUCCESS)
    )
    return 128 - status if status < 0 else status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--processes", type=make_int_parser(1), required=True, help="The process count."
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--devices",
        type=make_int_parser(1),
        help="Run on the CPU, with this many devices per process.",
    )
    add("--gpus", action="store_true", help="Give each process one of the visible GPUs.")
    add_retry_delay_flag(parser)
    options = parse_arguments(parser)
    if options.gpus:
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible_devices is None:
            options.gpus = range(options.processes)
        else:
            options.gpus = visible_devices.split(",")
        if visible_devices == "" or len(options.gpus) < options.processes:
            parser.error("CUDA_VISIBLE_DEVICES names fewer GPUs than --processes.")
    if options.dry_run:
        print(*map(shlex.join, make_commands(options)), sep="\n")
        return EXIT_SUCCESS
    signals = install_signal_handlers()
    restart_policy = RestartPolicy(options.max_restarts, options.max_crashes)
    while True:
        status = run_processes(make_commands(options), options.grace, signals)
        # A restarted decode would find stdin partly read, and stdout partly written.
        is_decode = options.arguments[0] == "decode"
        if signals or is_decode or not restart_policy.consume_restart(status):
            return status
        if status == EXIT_TRANSIENT_ERROR:
            sleep_until_signal(options.retry_delay, signals)
        if signals:
            return 128 + signals[0]


if __name__ == "__main__":
    sys.exit(main())
