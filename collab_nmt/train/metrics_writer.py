"""Writes training metrics to a progress bar or the log, to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import logging
import math
import tempfile
from collections.abc import Mapping
from typing import Self

from tensorboardX import SummaryWriter
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from collab_nmt.filesystem import copy_file, is_remote, write_atomically
from collab_nmt.store.run_directory import VALID_BLEU, RunDirectory
from collab_nmt.train.state import TrainerState

log = logging.getLogger(__name__)

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"
_BLEU_PREFIX = f"{VALID_BLEU}_"


def read_logged_validation(run: RunDirectory, step: int) -> dict[str, float]:
    """Each decoder's validation BLEU at `step`. Empty if that validation did not complete."""
    items = (item for row in run.read_metrics() if row["step"] == step for item in row.items())
    return {key.removeprefix(_BLEU_PREFIX): x for key, x in items if key.startswith(_BLEU_PREFIX)}


class MetricsWriter(contextlib.ExitStack):
    """A context manager. Only the primary process writes files or shows the progress bar."""

    def __init__(
        self,
        run: RunDirectory,
        progress: TrainerState,
        total_steps: int,
        epoch_tokens: int,
        is_primary: bool,
    ) -> None:
        super().__init__()
        self._run = run
        self._progress = progress
        self._total_steps = total_steps
        self._epoch_tokens = epoch_tokens
        self._is_primary = is_primary

    def __enter__(self) -> Self:
        if self._is_primary:
            self._open_files()
        progress_bar = tqdm(
            total=self._total_steps,
            initial=self._progress.step,
            disable=None if self._is_primary else True,  # None disables it outside a terminal.
            bar_format=_BAR_FORMAT,
        )
        self._progress_bar = self.enter_context(progress_bar)
        if not self._progress_bar.disable:
            self.enter_context(logging_redirect_tqdm([logging.getLogger("collab_nmt")]))
        return self

    def update_progress_bar(self, loss: float) -> None:
        self._progress_bar.total = self._progress.get_end_step(self._total_steps)
        self._progress_bar.set_description_str(self._format_status(loss), refresh=False)
        self._progress_bar.update()

    def write_training_row(self, metrics: Mapping[str, float]) -> None:
        totals = {"target_tokens": self._progress.target_tokens, "seconds": self._progress.seconds}
        self._write_row({**metrics, **totals, "epoch": self._epoch})
        if self._progress_bar.disable:
            log.info(self._format_status(metrics["loss"]))

    def write_validation_row(self, bleu: Mapping[str, float], loss: float | None) -> None:
        row = {_BLEU_PREFIX + decoder: score for decoder, score in bleu.items()}
        self._write_row(row if loss is None else row | {"valid_nll_ar": loss})
        self.flush()
        scores = ", ".join(f"{decoder.upper()} {score:.2f}" for decoder, score in bleu.items())
        loss_text = "" if loss is None else f"; AR loss {loss:.3f}"
        log.info("step %d: validation BLEU %s%s", self._progress.step, scores, loss_text)

    def flush(self) -> None:
        """Writes buffered metrics to the run directory."""
        if self._is_primary:
            self._summary_writer.flush()
            self._upload_files()

    @property
    def _epoch(self) -> float:
        return self._progress.target_tokens / self._epoch_tokens

    def _open_files(self) -> None:
        """Discards the metrics of steps after the restored checkpoint."""
        step = self._progress.step
        self._local_run = self._run
        if is_remote(self._run.path):  # Objects in a bucket are immutable, so `flush` uploads.
            self._local_run = RunDirectory(self.enter_context(tempfile.TemporaryDirectory()))
        metrics_path = self._local_run.metrics_path
        lines = (f"{json.dumps(row)}\n" for row in self._run.read_metrics() if row["step"] <= step)
        write_atomically(metrics_path, "".join(lines).encode())
        self.callback(self._upload_files)
        self._metrics_file = self.enter_context(metrics_path.open("a", buffering=1))
        self._summary_writer = self.enter_context(
            SummaryWriter(str(self._local_run.tensorboard_directory), purge_step=step + 1)
        )

    def _upload_files(self) -> None:
        if (local_run := self._local_run) is not self._run:
            for path in (local_run.metrics_path, *local_run.tensorboard_directory.iterdir()):
                copy_file(path, self._run.path / path.relative_to(local_run.path))

    def _format_status(self, loss: float) -> str:
        progress, end_step = self._progress, self._progress.get_end_step(self._total_steps)
        remaining_seconds = (end_step - progress.step) * progress.seconds / progress.step
        throughput = progress.target_tokens / progress.seconds
        return (
            f"step {progress.step}/{end_step}, epoch {self._epoch:.1f}, loss {loss:.3f}, "
            f"{throughput:,.0f} tokens/s, {tqdm.format_interval(remaining_seconds)} left"
        )

    def _write_row(self, values: Mapping[str, float]) -> None:
        """Non-finite values are null in metrics.jsonl, and omitted from TensorBoard."""
        if self._is_primary:
            step = self._progress.step
            finite_values = {name: x for name, x in values.items() if math.isfinite(x)}
            row = {"step": step} | dict.fromkeys(values) | finite_values
            self._metrics_file.write(json.dumps(row) + "\n")
            for name, value in finite_values.items():
                self._summary_writer.add_scalar(name, value, step)
