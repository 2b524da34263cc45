"""The `train` and `prepare` commands."""

import argparse
from dataclasses import replace
from pathlib import Path

from collab_nmt.cli import cluster
from collab_nmt.cli.parser import Subparsers, add_command
from collab_nmt.config import Config
from collab_nmt.config.methods import METHODS
from collab_nmt.config.overrides import flatten_config, iter_settings
from collab_nmt.config.recipes import (
    apply_user_overrides,
    find_packaged_recipes,
    get_default_workdir,
    load_recipe,
)
from collab_nmt.errors import UserError


def register_commands(subparsers: Subparsers) -> None:
    recipe_names = ", ".join(find_packaged_recipes())
    for command in (train, prepare):
        parser = add_command(subparsers, command)
        parser.usage = "%(prog)s --config=RECIPE[:METHOD] [--workdir=DIR] [--config.KEY=VALUE ...]"
        parser.add_argument(
            "--config",
            required=command is prepare,
            metavar="RECIPE[:METHOD]",
            help=f"A file, or: {recipe_names}. Methods: {', '.join(METHODS)}.",
        )
        parser.add_path("workdir", "The run directory. Default: runs/RECIPE-SOURCE-TARGET-METHOD.")
        for setting in iter_settings(Config()):
            parser.add_setting(setting, "config.")
        if command is train:
            parser.usage += "\n       %(prog)s --workdir=DIR [--config.KEY=VALUE ...]"
            cluster.add_flags(parser)


def train(arguments: argparse.Namespace) -> None:
    """Prepare data, train and evaluate. The same command again, or --workdir alone, resumes."""
    config, workdir = _load_config_and_workdir(arguments)
    from collab_nmt.evaluate.summary import SYNTHETIC_NOTICE, format_test_results
    from collab_nmt.train import job

    changes_data = any(key.startswith("data.") for key in _get_overrides(arguments))
    results = job.train(config, workdir, open_corpora=bool(arguments.config) or changes_data)
    if not arguments.process_group.is_primary:
        return
    print(f"{workdir} is finished, after {results['step']} updates.")
    if results["averaged_steps"] == [0]:
        print("Its final model is the parent's, which no update improved on validation.")
    if config.data.is_synthetic:
        print(SYNTHETIC_NOTICE)
    for decoder, scores in results["valid"].items():
        print(f"{decoder.upper()} validation BLEU {scores['bleu']:.2f}")
    for line in format_test_results(results["test"]):
        print(line)


def prepare(arguments: argparse.Namespace) -> None:
    """Run only the data stage of train."""
    config, workdir = _load_config_and_workdir(arguments)
    from collab_nmt.store.run_directory import RunDirectory
    from collab_nmt.train.run_setup import start_run

    run = RunDirectory(workdir)
    with run.lock():
        if run.is_trained():
            raise UserError(f"{workdir} contains a trained run. Choose another --workdir.")
        start_run(run, config)
    print(f"The prepared data is in {run.data_directory}.")


def _load_config_and_workdir(arguments: argparse.Namespace) -> tuple[Config, Path]:
    overrides = _get_overrides(arguments)
    if arguments.config:
        config = load_recipe(arguments.config, overrides)
        return config, arguments.workdir or get_default_workdir(config)
    from collab_nmt.store.run_directory import RunDirectory

    if not (arguments.workdir and RunDirectory(arguments.workdir).config_path.exists()):
        raise UserError("give --config to start a run, or the --workdir of a run to resume.")
    stored_config = RunDirectory(arguments.workdir).read_config()
    config = apply_user_overrides(stored_config, overrides)
    if config.model.size != stored_config.model.size:
        raise UserError("model.size applies to a recipe. Give --config too.")
    return replace(config, overridden_keys=frozenset(flatten_config(config))), arguments.workdir


def _get_overrides(arguments: argparse.Namespace) -> dict[str, str]:
    return {
        name.removeprefix("config."): value
        for name, value in vars(arguments).items()
        if name.startswith("config.") and value is not None
    }
