"""The `distill` command."""

import argparse
import shlex
from pathlib import Path

from collab_nmt.cli import cluster
from collab_nmt.cli.decode import add_search_flags, get_search_options
from collab_nmt.cli.parser import Subparsers, add_command
from collab_nmt.filesystem import get_absolute_path


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, distill)
    parser.add_path("workdir", "The teacher: the directory of a finished run.", required=True)
    parser.add_path("output", "The prefix of the two files to write.", required=True)
    parser.add_path("input", "Source text. Default: the teacher's training sources.")
    add_search_flags(parser)
    cluster.add_flags(parser)


def distill(arguments: argparse.Namespace) -> None:
    """Write a corpus of a teacher's translations. The same command again resumes."""
    from collab_nmt.inference import distillation

    distillation.distill_corpus(
        arguments.workdir,
        arguments.output,
        arguments.input,
        arguments.precision,
        target_lang=arguments.target_lang,
        **get_search_options(arguments),
    )
    if arguments.process_group.is_primary:
        train_flag = shlex.quote(f"--config.data.train={get_absolute_path(arguments.output)}")
        valid_flag = _format_valid_flag(arguments.workdir)
        print(f"The corpus is complete. Train on it: {train_flag} {valid_flag}")


def _format_valid_flag(workdir: Path) -> str:
    """Names the teacher's validation set, whose references are not distilled."""
    from collab_nmt.data.sources.split_cache import get_split_paths
    from collab_nmt.store.run_directory import RunDirectory

    teacher = RunDirectory(workdir)
    data = teacher.read_config().data
    paths = get_split_paths(teacher.data_directory, "valid", data.languages)
    if all(path.is_file() for path in paths):
        corpus = str(get_absolute_path(teacher.data_directory / "valid"))
    else:
        corpus = data.valid or "YOUR_VALIDATION_SET"
    return shlex.quote(f"--config.data.valid={corpus}")
