"""The `report` command."""

import argparse

from collab_nmt.cli.parser import Subparsers, add_command
from collab_nmt.errors import UserError
from collab_nmt.filesystem import to_path


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, report)
    parser.add_argument(
        "--workdir",
        action="append",
        required=True,
        metavar="PATH",
        help="A run directory. Repeat it to compare runs; the first is the baseline.",
    )
    parser.add_path("output", "A new file, or an earlier report. Default: report.html.")
    parser.add_argument(
        "--sentences",
        type=int,
        default=200,
        metavar="N",
        help="Maximum sentences to translate per set. Default: 200. With 0, no model is loaded.",
    )


def report(arguments: argparse.Namespace) -> None:
    """Write one HTML page with the scores, curves and translations of runs."""
    if arguments.sentences < 0:
        raise UserError(f"--sentences must be at least 0, not {arguments.sentences}.")
    from collab_nmt.report.page import write_report

    output = arguments.output or to_path("report.html")
    write_report(arguments.workdir, output, arguments.sentences)
    print(f"The report is in {output}.")
