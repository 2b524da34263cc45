"""A complete training job, in one or more processes: prepare, train, average and score."""

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from collab_nmt.compilation_cache import enable_compilation_cache
from collab_nmt.config import Config
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.distributed import ProcessGroup, get_process_group
from collab_nmt.errors import UserError, handle_out_of_memory
from collab_nmt.filesystem import PathLike
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train import back_translation, evaluation
from collab_nmt.train.run_setup import start_run
from collab_nmt.train.trainer import Trainer

_PROBE_TIMEOUT_SECONDS = 10  # A network file system may show a new file with a delay.
_OUT_OF_MEMORY_REMEDY = (
    "Set train.tokens_per_pass below the microbatch size in the log, which changes no result, and "
    "run the command again. train.remat=true and train.weight_shards=0 save more memory."
)


def train(
    config: Config, workdir: PathLike, devices: Sequence[jax.Device] = (), open_corpora: bool = True
) -> dict[str, Any]:
    """Starts or resumes the run in `workdir`, on all devices by default. Returns its results.

    Without `open_corpora`, a run whose prepared data is intact does not need its corpus files.
    """
    enable_compilation_cache()
    run, process_group = RunDirectory(workdir), get_process_group()
    with run.lock() if process_group.is_primary else contextlib.nullcontext():
        if process_group.process_count > 1:
            _check_same_settings(process_group, config)
            _check_shared_directory(process_group, run)
        config = _start_run(run, config, open_corpora)
        if process_group.run_on_primary(lambda: back_translation.is_pending(run, config)):
            back_translation.back_translate(run, config, partial(train, devices=devices))
            config = _start_run(run, config, open_corpora)
        if not process_group.run_on_primary(run.is_finished):
            with handle_out_of_memory(_OUT_OF_MEMORY_REMEDY):
                progress = Trainer(config, run, devices or jax.devices()).run_training_loop()
                evaluation.finalize_run(config, run, progress)
        return dict(process_group.run_on_primary(run.read_results))


def _start_run(run: RunDirectory, config: Config, open_corpora: bool) -> Config:
    """Every process gets the settings that the primary one has resolved."""

    def resolve_settings() -> tuple[dict[str, Any], str]:
        resolved = start_run(run, config, open_corpora)
        return flatten_config(resolved), resolved.sizing

    settings, sizing = get_process_group().run_on_primary(resolve_settings)
    return replace(apply_overrides(config, settings), sizing=sizing, automatic_keys=frozenset())


def _check_same_settings(process_group: ProcessGroup, config: Config) -> None:
    settings = flatten_config(config)
    for process_index, other_settings in enumerate(process_group.all_gather(settings)):
        if keys := [key for key in settings if settings[key] != other_settings.get(key)]:
            raise UserError(
                f"processes {process_group.process_index} and {process_index} differ in "
                f"{', '.join(keys)}. Start all with the same command."
            )


def _check_shared_directory(process_group: ProcessGroup, run: RunDirectory) -> None:
    """Checks that every process sees a file that the primary process writes."""
    probe_path = run.path / process_group.run_on_primary(lambda: f".probe-{uuid.uuid4().hex}")
    process_group.run_on_primary(lambda: probe_path.write_bytes(b""))
    deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    while not probe_path.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    visibility = process_group.all_gather(probe_path.exists())
    process_group.run_on_primary(probe_path.unlink)
    if indices := [str(index) for index, is_visible in enumerate(visibility) if not is_visible]:
        raise UserError(
            f"process {', '.join(indices)} cannot see the run directory of process 0. Put "
            "--workdir on a file system that all hosts share, or in a gs:// bucket."
        )
