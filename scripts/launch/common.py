"""The flags, signal handling and restart policy that all launchers share."""

import argparse
import contextlib
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# main.py's exit statuses.
EXIT_SUCCESS = 0
EXIT_CRASHED = 1
EXIT_USAGE_ERROR = 2
EXIT_TRANSIENT_ERROR = 75  # A storage or network failure. Like preemption, it is not a crash.
EXIT_INTERRUPTED = 130  # SIGINT, from the user.
EXIT_PREEMPTED = 143  # SIGTERM, from a scheduler.
TERMINAL_STATUSES = (EXIT_SUCCESS, EXIT_USAGE_ERROR, EXIT_INTERRUPTED)  # These never restart.


def make_int_parser(minimum: int) -> Callable[[str], int]:
    """An argparse `type`. Its name completes argparse's message "invalid integer value"."""

    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the shared flags. The result's `arguments` are those after the first `--`."""
    parser.usage = "%(prog)s [options] -- <main.py arguments>"
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--max_restarts", type=make_int_parser(0), default=50, help="The total restart limit.")
    add("--max_crashes", type=make_int_parser(0), default=2, help="The crash restart limit.")
    add("--grace", type=make_int_parser(1), default=120, help="Seconds to save and exit.")
    add("--dry_run", action="store_true", help="Print the commands, and run nothing.")
    argv = sys.argv[1:]
    separator_index = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:separator_index])
    options.arguments = argv[separator_index + 1 :]
    if not options.arguments:
        parser.error("give main.py's arguments after --, as in: -- --config=demo")
    return options


def add_retry_delay_flag(parser: argparse.ArgumentParser) -> None:
    description = "Seconds before the restart after a transient error."
    parser.add_argument("--retry_delay", type=make_int_parser(0), default=60, help=description)


def sleep_until_signal(seconds: float, signals: list[int]) -> None:
    """Returns after `seconds`, or as soon as `signals` is not empty."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not signals:
        time.sleep(min(seconds, 0.2))


def log_message(message: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal must not stop the clean-up.
        print(f"launcher: {message}", file=sys.stderr)


def install_signal_handlers() -> list[int]:
    """Returns a list to which SIGINT, SIGTERM and SIGHUP (as SIGTERM) are appended."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signum, _: received_signals.append(signum))
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, the run continues.
        signal.signal(signal.SIGHUP, lambda *_: received_signals.append(signal.SIGTERM))
    return received_signals


@dataclass
class RestartPolicy:
    """Limits the restarts of any cause, and those after a crash."""

    remaining_restarts: int
    remaining_crashes: int

    def consume_restart(self, status: int) -> bool:
        """Counts an exit with `status`, and returns whether the job should restart."""
        if status in TERMINAL_STATUSES:
            return False
        self.remaining_restarts -= 1
        self.remaining_crashes -= status not in (EXIT_PREEMPTED, EXIT_TRANSIENT_ERROR)
        is_allowed = min(self.remaining_restarts, self.remaining_crashes) >= 0
        causes = {EXIT_PREEMPTED: "interrupted", EXIT_TRANSIENT_ERROR: "transient error"}
        cause = causes.get(status, f"failed with status {status}")
        log_message(f"{cause}; {'resuming' if is_allowed else 'no restarts are left'}.")
        return is_allowed
