"""The `export` command."""

import argparse

from collab_nmt.cli.parser import Subparsers, add_command


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, export)
    parser.add_path("workdir", "A run directory, or a native export to convert.", required=True)
    parser.add_path("output", "A new directory, or an earlier export.", required=True)
    parser.add_argument(
        "--format",
        choices=("native", "ctranslate2"),
        default="native",
        help="native (default) is for this program; ctranslate2 is the AR decoder for that engine.",
    )


def export(arguments: argparse.Namespace) -> None:
    """Write a directory with only the files that inference needs."""
    from collab_nmt.store.export import export_model
    from collab_nmt.store.run_directory import RunDirectory

    export_model(RunDirectory(arguments.workdir), RunDirectory(arguments.output), arguments.format)
    print(f"The export is in {arguments.output}.")
