"""Corpora named `tfds:NAME:SPLIT`. A subprocess runs TFDS, and exports plain text."""

import importlib.util
import json
import logging
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.sources.split_cache import get_or_create_split
from collab_nmt.errors import EXIT_TRANSIENT_ERROR, TransientError, UserError
from collab_nmt.filesystem import to_path

log = logging.getLogger(__name__)


def get_split_files(spec: str, config: DataConfig) -> list[Path]:
    match = re.fullmatch(r"(\w+(?:/\w[\w.-]*)?):(\w+)", spec)
    if not match:
        raise UserError(
            f"tfds:{spec} must name a dataset and one whole split, "
            "as in tfds:wmt14_translate/de-en:train."
        )
    name, split = match.groups()
    directory = to_path(config.dir) / "tfds" / name
    export = partial(_run_export, name, split, directory, config)
    return get_or_create_split(directory, split, config.languages, export)


def _run_export(name: str, split: str, directory: Path, config: DataConfig) -> None:
    """Uses a subprocess, since builders hold whole files in memory and may import TensorFlow."""
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise UserError(
            f"tfds:{name}:{split} needs tensorflow-datasets, which installs only on Python 3.14. "
            f"Run this command or `prepare` once on Python 3.14 with data.dir={config.dir}; "
            "Python 3.15 then reads the exported text."
        )
    log.info("Building %s with TFDS, into %s.", name, directory)
    args = name, split, str(directory), config.dir, config.languages, config.downloads
    command = [sys.executable, "-P", "-m", "collab_nmt.data.sources.tfds_export", json.dumps(args)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        error_type = TransientError if result.returncode == EXIT_TRANSIENT_ERROR else UserError
        raise error_type(result.stdout.strip() or f"TFDS ended with status {result.returncode}.")
