"""Loads a recipe: a Python file with `get_config()`."""

import dataclasses
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from collab_nmt.config.methods import apply_method
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.config.schema import Config
from collab_nmt.config.sizing import apply_size, get_fine_tuning_settings
from collab_nmt.config.validation import validate_config
from collab_nmt.errors import UserError, make_unknown_name_error

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def find_packaged_recipes() -> dict[str, Path]:
    directory = _PACKAGE_DIRECTORY / "recipes"  # A wheel includes configs/ at this path.
    if not directory.is_dir():
        directory = _PACKAGE_DIRECTORY.parent / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.py"))}


def load_recipe(spec: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """The validated configuration for `RECIPE[:METHOD]`, where RECIPE is a name or a file."""
    name, separator, method = spec.rpartition(":")
    if not separator or method.endswith(".py"):
        name, method = spec, "combined"
    path = _find_recipe_file(name)
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise UserError(
            f"{path} must define get_config(), but loading it raised {error!r}."
        ) from error
    if not isinstance(config, Config):
        raise UserError(f"get_config() in {path} must return a collab_nmt.config.Config.")
    overrides = overrides or {}
    config = apply_method(dataclasses.replace(config, recipe=path.stem), method.lower())
    config = apply_size(config, overrides)
    if overrides.get("train.init_from") and not config.train.init_from:
        config = apply_overrides(config, get_fine_tuning_settings(config))
    config = apply_user_overrides(config, overrides)
    return dataclasses.replace(config, overridden_keys=frozenset(overrides))


def apply_user_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """The validated result. An override of `train.steps` replaces an earlier `train.epochs`."""
    if "train.steps" in overrides:
        config = apply_overrides(config, {"train.epochs": None})
    config = validate_config(apply_overrides(config, overrides))
    if "train.steps" in overrides and config.train.epochs:
        raise UserError("train.steps and train.epochs both set the length of the run. Choose one.")
    return config


def get_default_workdir(config: Config) -> Path:
    data = config.data
    return Path("runs") / f"{config.recipe}-{data.source_lang}-{data.target_lang}-{config.method}"


def _find_recipe_file(name: str) -> Path:
    packaged = find_packaged_recipes()
    if name in packaged:
        return packaged[name]
    if Path(name).is_file():
        return Path(name)
    if name.endswith(".py"):
        raise UserError(f"there is no file {name}. The packaged recipes are {', '.join(packaged)}.")
    raise make_unknown_name_error("recipe", name, packaged)
