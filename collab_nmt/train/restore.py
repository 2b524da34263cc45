"""Restores the latest checkpoint, or initializes the state from a parent run or the seed."""

import logging

import jax

from collab_nmt.config import Config
from collab_nmt.distributed import get_process_group
from collab_nmt.errors import TransientError, UserError
from collab_nmt.model.transformer import Transformer
from collab_nmt.store import checkpoints
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train.fine_tuning import inherit_params
from collab_nmt.train.state import TrainerState, TrainState, init_train_state

log = logging.getLogger(__name__)


def restore_or_init_state(
    config: Config, model: Transformer, run: RunDirectory
) -> tuple[TrainState, TrainerState]:
    """Returns the unsharded state. Deletes checkpoints that are incomplete or newer than it."""
    process_group = get_process_group()
    steps = process_group.run_on_primary(run.list_checkpoint_steps)
    if steps:
        state, progress = _restore_latest_checkpoint(config, model, run, steps)
    else:
        state, progress = init_train_state(config, model), TrainerState()
        if config.train.init_from:
            parent = RunDirectory(config.train.init_from)
            state = state._replace(params=inherit_params(state.params, parent))
    if len(set(process_group.all_gather(progress.step))) > 1:
        raise TransientError(f"the processes could not all read one checkpoint of {run.path}.")
    kept_steps = [step for step in steps if step <= progress.step]
    process_group.run_on_primary(lambda: checkpoints.prune_checkpoints(run, kept_steps))
    return state, progress


def _restore_latest_checkpoint(
    config: Config, model: Transformer, run: RunDirectory, steps: list[int]
) -> tuple[TrainState, TrainerState]:
    abstract_state = jax.eval_shape(lambda: init_train_state(config, model))._replace(params={})
    readable = checkpoints.iter_readable(
        reversed(steps), lambda step: checkpoints.restore_checkpoint(run, step, abstract_state)
    )
    for step, (params, other_state, record) in readable:
        log.info("Resuming from step %d.", step)
        progress = TrainerState.from_json(record)
        # train.steps may have been lowered to this step.
        progress.is_validation_pending |= progress.step == config.train.steps
        # Validations after this checkpoint may have pruned some of its best checkpoints.
        progress.best_checkpoints = [
            (score, best_step)
            for score, best_step in progress.best_checkpoints
            if best_step in steps
        ]
        return other_state._replace(params=params), progress
    raise UserError(
        f"{run.path} has no readable checkpoint. Restore one from a backup or, if the run has a "
        "final model, fine-tune that in another --workdir with train.init_from."
    )
