"""The `collab-nmt` command."""

import argparse
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from collab_nmt import __version__
from collab_nmt.cli import cluster, decode, distill, evaluate, export, report, serve, train
from collab_nmt.cli.allocator import configure_malloc
from collab_nmt.cli.parser import Parser
from collab_nmt.distributed import ProcessGroup
from collab_nmt.errors import (
    EXIT_TRANSIENT_ERROR,
    EXIT_USAGE_ERROR,
    Interrupted,
    format_one_line,
    is_transient,
    is_user_error,
    make_unknown_name_error,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    logger, handler = logging.getLogger("collab_nmt"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    _suppress_duplicate_errors()
    process_group = ProcessGroup()
    try:
        if arguments := parse_arguments(list(sys.argv[1:] if argv is None else argv)):
            configure_malloc()
            arguments.process_group = process_group = cluster.create_process_group(arguments)
            if not process_group.is_primary:
                logger.setLevel(logging.WARNING)
            arguments.run(arguments)
            process_group.all_gather()
    except (Exception, KeyboardInterrupt, Interrupted) as error:
        # A barrier also times out after another process's failure, which then sets the status.
        reported_error = process_group.get_reported_error() if is_transient(error) else None
        status = _report_error(reported_error or error)
        if process_group.process_count > 1:
            process_group.abort_and_exit(error, status)
        return status
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def _suppress_duplicate_errors() -> None:
    """After a failed save, each pending write would log the error that `main` reports."""
    for library in ("absl", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    sys.unraisablehook = lambda unraisable: (
        str(unraisable.exc_value) == "Event loop is closed" or sys.__unraisablehook__(unraisable)
    )


def _report_error(error: BaseException) -> int:
    """Prints `error`, and returns the exit status."""
    match error:
        case BrokenPipeError():
            # Python flushes stdout once more on exit, which would print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        case _ if is_transient(error):
            print(f"transient error: {format_one_line(error)}", file=sys.stderr)
            return EXIT_TRANSIENT_ERROR
        case _ if is_user_error(error):
            print(f"error: {error}", file=sys.stderr)
            return EXIT_USAGE_ERROR
        case KeyboardInterrupt():
            return 128 + signal.SIGINT
        case Interrupted():
            return 128 + error.signal_number
    traceback.print_exception(error)
    return 1


def parse_arguments(argv: list[str]) -> argparse.Namespace | None:
    parser = Parser(
        prog="collab-nmt",
        description="One translation model, two decoders: autoregressive and non-autoregressive.",
        epilog="Without a command, train runs: collab-nmt --config=demo",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (train, decode, serve, evaluate, distill, export, report):
        module.register_commands(subparsers)
    if not argv or argv[0] in ("-h", "--help"):
        parser.print_help()
        return None
    if argv == ["--version"]:
        print(__version__)
        return None
    if argv[0].startswith("-"):
        argv.insert(0, "train")
    if argv[0] not in subparsers.choices:
        raise make_unknown_name_error("command", argv[0], subparsers.choices)
    return subparsers.choices[argv[0]].parse_strictly(argv[1:])
