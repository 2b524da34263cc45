"""The training loop, with its logging, checkpointing, validation and early stopping."""

import contextlib
import logging
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from collab_nmt.config import Config
from collab_nmt.data.batch_iterator import (
    BatchIndices,
    IteratorState,
    collate_batch,
    iter_batch_indices,
)
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.devices import get_device_spec
from collab_nmt.distributed import get_process_group
from collab_nmt.errors import Interrupted, UserError
from collab_nmt.model.transformer import remove_training_params
from collab_nmt.sequences import Batch
from collab_nmt.store.checkpoints import CheckpointWriter, prune_checkpoints
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train import evaluation
from collab_nmt.train.device_defaults import (
    create_training_model,
    get_batch_shape,
    get_microbatch_tokens,
)
from collab_nmt.train.fine_tuning import has_parent_decoders
from collab_nmt.train.metrics_writer import MetricsWriter, read_logged_validation
from collab_nmt.train.restore import restore_or_init_state
from collab_nmt.train.schedule import plan_rate, start_cooldown
from collab_nmt.train.sharding import make_mesh, plan_sharding
from collab_nmt.train.signals import SignalHandler
from collab_nmt.train.state import TrainerState
from collab_nmt.train.step import Metrics, jit_train_step

log = logging.getLogger(__name__)

_MAX_SKIPPED_UPDATES = 10

type LocalBatch = tuple[Batch, BatchIndices, IteratorState]
"""This process's rows of a batch, the indices of all rows, and the iterator's state after it."""


class Trainer:
    def __init__(self, config: Config, run: RunDirectory, devices: Sequence[jax.Device]) -> None:
        self.config = config
        self.run = run
        self.process_group = get_process_group()
        self.checkpoint_writer = CheckpointWriter(run)
        self.dataset = PreparedDataset(run.data_directory).load_dataset()
        self.batch_shape = get_batch_shape(config, self.dataset)

        mesh = make_mesh(config, devices)
        device = get_device_spec(mesh.local_devices[0])
        # Every process must compile the same step, so the smallest memory sets its sizes.
        device = device._replace(
            memory_bytes=min(self.process_group.all_gather(device.memory_bytes))
        )
        model = create_training_model(config, len(run.read_tokenizer()), self.batch_shape, device)
        microbatch_tokens = get_microbatch_tokens(config, model, self.batch_shape, device)
        self.plan = plan_sharding(config, self.batch_shape, mesh, microbatch_tokens)
        state, self.progress = restore_or_init_state(config, model, run)
        param_count = sum(x.size for x in jax.tree.leaves(state.params))
        self._log_setup(devices, jnp.dtype(model.dtype).name, param_count)
        self.state = self.plan.shard_state(state)
        self.model = model
        self.train_step: Any = None
        """Compiled for the first batch, and again when `progress.rate_plan` changes."""
        self._plan_learning_rate()
        self.last_saved_step = self.progress.step
        # An existing final model can be rebuilt from these, until a new one replaces it.
        results = self.process_group.run_on_primary(run.read_results)
        self.final_model_steps = results.get("averaged_steps", [])
        self.is_gradient_finite = not int(state.skipped_count)

    def run_training_loop(self) -> TrainerState:
        """Trains until `train.steps` or early stopping. Raises `Interrupted` after a signal."""
        settings, progress = self.config.train, self.progress
        run_on_primary = self.process_group.run_on_primary
        epoch_tokens, is_primary = len(self.dataset.target.tokens), self.process_group.is_primary
        writer = MetricsWriter(self.run, progress, settings.steps, epoch_tokens, is_primary)
        batches = _prefetch_items(self._iter_local_batches(progress.iterator_state))
        with writer, SignalHandler() as signals, contextlib.closing(batches):
            try:
                if settings.init_from and not run_on_primary(self.run.list_checkpoint_steps):
                    self._validate_parent(writer, signals)
                if progress.is_validation_pending:
                    bleu = run_on_primary(lambda: read_logged_validation(self.run, progress.step))
                    self._record_validation(bleu or self._validate_model(writer, signals))
                while (
                    progress.step < progress.get_end_step(settings.steps)
                    and not self._should_stop_early()
                ):
                    signal_number = self._train_until_checkpoint(batches, writer, signals)
                    self._save_checkpoint(writer)
                    if signal_number:
                        raise Interrupted(signal_number)
                    if progress.is_validation_pending:
                        self._record_validation(self._validate_model(writer, signals))
            except Interrupted:
                log.info("Stopping at step %d. The same command resumes.", progress.step)
                raise
            finally:
                self.checkpoint_writer.wait_until_finished()
            self._prune_checkpoints()
            signals.raise_if_received()
        if self._should_stop_early():
            log.info(
                "Stopped early: no new best in %d validations.", progress.validations_since_best
            )
        return progress

    def _train_until_checkpoint(
        self, batches: Iterator[LocalBatch], writer: MetricsWriter, signals: SignalHandler
    ) -> int:
        """Returns the number of the signal that any process has received, or 0."""
        settings, progress = self.config.train, self.progress
        previous_metrics: Metrics | None = None
        start_time = time.perf_counter()
        while True:
            local_batch, indices, progress.iterator_state = next(batches)
            batch = self.plan.shard_batch(local_batch)
            if not self.train_step:
                step = jit_train_step(self.config, self.model, self.plan, progress.rate_plan)
                self.train_step = step.lower(self.state, batch).compile()
                # A barrier: a device collective would time out on a host that is still compiling.
                self.process_group.all_gather()
                start_time = time.perf_counter()
            self.state, metrics = self.train_step(self.state, batch)
            metrics["signal"] = self.plan.all_reduce_max(signals.signal_number)
            self._advance_progress(indices)
            should_save = progress.is_validation_pending or self._is_due(settings.checkpoint_every)
            should_log = self._is_due(settings.log_every)

            # Metrics are fetched one step late where possible, which keeps the devices busy.
            needs_current = should_save or should_log or previous_metrics is None
            host_metrics = jax.device_get(metrics if needs_current else previous_metrics)
            signal_number = int(host_metrics.pop("signal"))
            previous_metrics, now = metrics, time.perf_counter()
            progress.seconds, start_time = progress.seconds + now - start_time, now
            writer.update_progress_bar(float(host_metrics["loss"]))
            if should_log:
                writer.write_training_row({name: x.item() for name, x in host_metrics.items()})
            self.checkpoint_writer.check_for_errors()
            self.is_gradient_finite = not host_metrics["skipped"]
            if host_metrics["skipped"] >= _MAX_SKIPPED_UPDATES:
                raise UserError(
                    f"the gradient was not finite in {_MAX_SKIPPED_UPDATES} consecutive updates, "
                    f"up to step {progress.step}. Start a run with a lower optimizer.learning_rate."
                )
            if should_save or signal_number:
                return signal_number

    def _iter_local_batches(self, start: IteratorState) -> Iterator[LocalBatch]:
        dataset, shape = self.dataset, self.batch_shape
        for indices, state in iter_batch_indices(dataset, shape, self.config.seed, start):
            yield collate_batch(dataset, self.plan.get_local_rows(indices), shape), indices, state

    def _advance_progress(self, indices: BatchIndices) -> None:
        self.progress.step += 1
        self.progress.target_tokens += int(self.dataset.target.lengths[indices[indices >= 0]].sum())
        self.progress.is_validation_pending = self._is_due(self.config.train.validate_every)

    def _validate_model(self, writer: MetricsWriter, signals: SignalHandler) -> dict[str, float]:
        """A signal interrupts validation immediately, because the checkpoint is saved first."""
        params = self.plan.gather_to_local_device(remove_training_params(self.state.params))
        with signals.raise_immediately():
            bleu = evaluation.compute_validation_bleu(self.config, self.run, params)
            loss = evaluation.compute_validation_loss(self.config, self.run, params)
        writer.write_validation_row(bleu, loss)
        return bleu

    def _validate_parent(self, writer: MetricsWriter, signals: SignalHandler) -> None:
        """Validates the parent and, if it trained every decoder, saves it as the step to beat."""
        bleu = self._validate_model(writer, signals)
        if has_parent_decoders(self.config):
            self.progress.parent_bleu = bleu
            self.progress.record_validation(bleu, self.config.train.keep_best)
            self._save_checkpoint(writer)

    def _record_validation(self, bleu: dict[str, float]) -> None:
        self.progress.is_validation_pending = False
        if self.progress.step > self.config.hint_steps:
            self.progress.record_validation(bleu, self.config.train.keep_best)
        step, plan = self.progress.step, self.progress.rate_plan
        if plan and step < plan.cooldown_step and self._has_plateaued():
            self.progress.rate_plan = plan = start_cooldown(self.config.optimizer, plan, step)
            self.train_step = None
            log.info("Validation has stopped improving. Cooling down until step %d.", plan.end_step)

    def _plan_learning_rate(self) -> None:
        """Makes a `constant` schedule's plan at the start, and when `train.steps` has changed."""
        config, progress = self.config, self.progress
        if config.optimizer.decay == "constant" and progress.planned_steps != config.train.steps:
            progress.rate_plan = plan_rate(config, progress.rate_plan, progress.step)
            progress.planned_steps, progress.validations_since_best = config.train.steps, 0

    def _is_due(self, interval: int) -> bool:
        """Whether the step is a multiple of `interval`, or the last one."""
        step = self.progress.step
        return step % interval == 0 or step == self.progress.get_end_step(self.config.train.steps)

    def _should_stop_early(self) -> bool:
        """A `constant` schedule starts its cooldown instead."""
        return self._has_plateaued() and not self.progress.rate_plan

    def _has_plateaued(self) -> bool:
        return 0 < self.config.train.patience <= self.progress.validations_since_best

    def _save_checkpoint(self, writer: MetricsWriter) -> None:
        progress, state = self.progress, self.state
        self.checkpoint_writer.wait_until_finished()
        self._prune_checkpoints()
        writer.flush()
        self.checkpoint_writer.start_save(
            progress.step, state.params, state._replace(params={}), progress.to_json()
        )
        self.last_saved_step = progress.step

    def _prune_checkpoints(self) -> None:
        """Deletes old checkpoints, unless the last gradient was non-finite."""
        if self.is_gradient_finite:
            kept_steps = [self.last_saved_step, *self.progress.best_steps, *self.final_model_steps]
            self.process_group.run_on_primary(lambda: prune_checkpoints(self.run, kept_steps))

    def _log_setup(self, devices: Sequence[jax.Device], precision: str, param_count: int) -> None:
        process_count = self.process_group.process_count
        microbatch_count = self.plan.microbatch_count
        processes = f"{process_count} process{'es' * (process_count > 1)}"
        microbatches = f"{microbatch_count} microbatch{'es' * (microbatch_count > 1)}"
        microbatches += f" of {self.plan.microbatch_size * self.batch_shape.target_length:,} tokens"
        device_summary = f"{len(devices)} x {devices[0].device_kind}"
        log.info("Devices: %s in %s, computing in %s.", device_summary, processes, precision)
        log.info(
            "Method %s, %s parameters. Each batch has %d rows of %d target tokens, in %s.",
            self.config.method,
            f"{param_count:,}",
            self.batch_shape.row_count,
            self.batch_shape.target_length,
            microbatches,
        )


def _prefetch_items[Item](items: Iterator[Item]) -> Generator[Item]:
    """Computes the next item of an endless iterator in a thread.

    A step with a data-dependent loop blocks its caller on a GPU, so dispatch alone cannot overlap.
    """
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items)
        while True:
            item, future = future.result(), pool.submit(next, items)
            yield item
