"""Loads, serializes and repairs the inference weights of a run or an export."""

import contextlib
import json
import logging
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from flax import traverse_util

from collab_nmt.errors import UserError
from collab_nmt.filesystem import write_atomically
from collab_nmt.model.transformer import Params
from collab_nmt.store.run_directory import CorruptFileError, RunDirectory

log = logging.getLogger(__name__)


def load_weights(run: RunDirectory) -> Params:
    """Loads the final model or, if the run has never finished, the latest readable checkpoint."""
    if run.read_config_json().get("format") == "ctranslate2":
        raise UserError(
            f"{run.path} is a CTranslate2 model, which only CTranslate2 runs. "
            "To use it here, export the run again with --format=native."
        )
    if run.is_export():
        return read_final_model(run)
    if run.weights_path.exists():
        with contextlib.suppress(CorruptFileError):  # Decoding does not need results.json.
            if not run.is_finished():
                log.warning("%s is unfinished. Using its last finished model.", run.path)
        return read_final_model(run)
    from collab_nmt.store import checkpoints  # Orbax is slow to import.

    if steps := run.read_results().get("averaged_steps"):
        log.warning("Warning: %s is missing. Averaging steps %s again.", run.weights_path, steps)
        return _rebuild_final_params(run)
    latest_first = reversed(run.list_checkpoint_steps())
    readable = checkpoints.iter_readable(latest_first, partial(checkpoints.read_params, run))
    for step, params in readable:
        log.warning("%s is unfinished. Using its checkpoint of step %d.", run.path, step)
        return params
    raise UserError(f"{run.path} has no checkpoint yet. Train it, or wait for its first save.")


def repair_final_model(run: RunDirectory) -> None:
    """Rebuilds a finished run's missing or corrupt model.safetensors from its checkpoints.

    If those are corrupt too, the results are removed, so that training selects another model.
    """
    with contextlib.suppress(CorruptFileError):
        read_final_model(run)
        return
    steps = run.read_results()["averaged_steps"]
    log.warning(
        "Warning: %s is missing or corrupt. Rebuilding it from steps %s.", run.weights_path, steps
    )
    try:
        write_atomically(run.weights_path, serialize_weights(_rebuild_final_params(run)))
    except CorruptFileError as error:
        if not run.list_checkpoint_steps():
            raise UserError(f"{run.path} has no checkpoint to rebuild its model from.") from None
        log.warning("Warning: %s Selecting another final model.", error)
        run.results_path.unlink()


def _rebuild_final_params(run: RunDirectory) -> Params:
    from collab_nmt.store import checkpoints

    results = run.read_results()
    params = checkpoints.average_checkpoints(run, results["averaged_steps"])
    if results.get("crc32") not in (None, compute_crc32(params)):
        raise CorruptFileError(f"the checkpoints of {run.weights_path} have been replaced.")
    return params


def serialize_weights(params: Params) -> bytes:
    import safetensors.numpy

    arrays = traverse_util.flatten_dict(params, sep="/")
    return safetensors.numpy.save(arrays, {"crc32": compute_crc32(params)})


def read_final_model(run: RunDirectory) -> Params:
    return read_arrays(run, run.weights_path)


def read_arrays(run: RunDirectory, path: Path) -> Params:
    """One of the run's safetensors files, verified against its checksum if it has one."""
    import safetensors.numpy

    remedy = "Copy it or export it again."
    if not run.is_export():
        remedy = f"To rebuild it, run: train --workdir={run.path}"
    try:
        content = path.read_bytes()
        arrays = safetensors.numpy.load(content)
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise CorruptFileError(f"cannot read {path} ({error}). {remedy}") from None
    # The library returns the header's metadata only for a local file.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    expected = header.get("__metadata__", {}).get("crc32")
    params: Params = traverse_util.unflatten_dict(arrays, sep="/")
    if expected and compute_crc32(params) != expected:
        raise CorruptFileError(f"{path} does not match its checksum. {remedy}")
    return params


def compute_crc32(params: Params) -> str:
    """The CRC-32 of each array's name and bytes, sorted by name."""
    arrays, checksum = traverse_util.flatten_dict(params, sep="/"), 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return f"{checksum:08x}"
