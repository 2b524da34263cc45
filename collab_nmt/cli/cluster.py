"""The flags of a multi-process job."""

import argparse

from collab_nmt.cli.parser import Parser
from collab_nmt.distributed import ProcessGroup, initialize_distributed
from collab_nmt.errors import UserError

_COORDINATOR_FLAGS = ("coordinator", "num_processes", "process_id")


def add_flags(parser: Parser) -> None:
    group = parser.add_argument_group("multi-process jobs")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="The address of process 0.")
    group.add_argument("--num_processes", type=int, metavar="N", help="The number of processes.")
    group.add_argument("--process_id", type=int, metavar="I", help="This process: 0 to N - 1.")
    group.add_argument(
        "--distributed", action="store_true", help="Detect those three on Cloud TPU or Slurm."
    )


def create_process_group(arguments: argparse.Namespace) -> ProcessGroup:
    """Without any of the flags, returns a single process and does not probe for a cluster."""
    values = [getattr(arguments, name, None) for name in _COORDINATOR_FLAGS]
    should_detect = getattr(arguments, "distributed", False)
    if all(value is None for value in values):
        return initialize_distributed() if should_detect else ProcessGroup()
    if should_detect or None in values:
        raise UserError(
            "give --distributed alone, or all of --coordinator, --num_processes and --process_id."
        )
    _validate_flags(arguments.coordinator, arguments.num_processes, arguments.process_id)
    return initialize_distributed(*values)


def _validate_flags(address: str, process_count: int, process_index: int) -> None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"--coordinator must be HOST:PORT, not '{address}'.")
    if not 0 <= process_index < process_count:
        raise UserError(
            f"--process_id={process_index} must be at least 0 and less than "
            f"--num_processes={process_count}."
        )
