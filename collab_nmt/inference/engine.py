"""Runs the compiled searches on tokenized sentences of any count and length."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool

from collab_nmt import nar
from collab_nmt.config import DecodeConfig, ModelConfig
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.devices import get_device_spec
from collab_nmt.errors import UserError, handle_out_of_memory
from collab_nmt.inference.bucketing import (
    FIXED_BUCKET_LENGTHS,
    BatchLimits,
    RunBatch,
    SearchShape,
    list_shapes,
    map_over_buckets,
)
from collab_nmt.inference.device_defaults import (
    create_inference_model,
    get_batch_limits,
    get_search_limits,
    resolve_precision,
)
from collab_nmt.inference.device_mesh import MESH_AXIS, run_on_mesh
from collab_nmt.inference.params import InferenceParams, convert_params
from collab_nmt.inference.search import (
    predict_nar_row_lengths,
    score_targets,
    search_ar,
    search_nar,
)
from collab_nmt.model.transformer import Params, remove_training_params
from collab_nmt.sequences import BigramCounts, PackedSequences, Shortlist, pad_sequences

type Sentences = Sequence[list[int]]

# From this `length_beam` x `iterations`, exact row lengths are worth an extra encoder pass.
_MIN_COST_TO_PREDICT_LENGTHS = 10


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Content tokens, EOS, then padding."""
    score: float


class Engine:
    """A model whose parameters are converted to `precision`, and replicated on `devices`."""

    def __init__(
        self,
        config: ModelConfig,
        params: Params,
        whitespace_mask: Bool[np.ndarray, " vocab"],
        precision: str,
        devices: Sequence[jax.Device] = (),
        bigram_counts: BigramCounts | None = None,
        shortlist: Shortlist | None = None,
    ) -> None:
        self.mesh = Mesh(devices or jax.local_devices(), MESH_AXIS)
        first_device = self.mesh.devices[0]
        self.device_spec = get_device_spec(first_device)
        self.precision = precision = resolve_precision(precision, self.device_spec)
        self.model = create_inference_model(
            config, len(whitespace_mask), precision, self.device_spec
        )
        self.max_length = config.max_length
        self._has_fixed_shapes = False
        # Once the arrays are committed to a device, a search runs there from any thread.
        params = jax.device_put(remove_training_params(params), first_device)
        self.params = convert_params(self.model, params, precision)
        if bigram_counts is not None:
            bigrams = BigramModel.from_counts(bigram_counts, len(whitespace_mask))
            self.params = self.params._replace(bigrams=jax.device_put(bigrams, first_device))
        self.params = self.params._replace(shortlist=jax.device_put(shortlist, first_device))
        self.whitespace_mask = jnp.asarray(whitespace_mask)  # Uncommitted: any device may use it.

    def search(
        self, sources: Sentences, decoder: str, settings: DecodeConfig
    ) -> list[list[Hypothesis]]:
        """Each source's hypotheses, best first."""

        def search_batch(indices: list[int], shape: SearchShape) -> dict[int, list[Hypothesis]]:
            result = self._search_batch(decoder, settings, [sources[x] for x in indices], shape)
            fields = (x[: len(indices)].tolist() for x in result)
            return {
                index: _make_hypotheses(tokens, scores)
                for index, tokens, scores, overflowed in zip(indices, *fields, strict=True)
                if not overflowed
            }

        lengths = [len(source) + 1 for source in sources]
        if decoder == "nar":
            target_lengths = self._estimate_nar_lengths(sources, lengths, settings)
            lengths = list(map(max, lengths, target_lengths, strict=True))
        limits = self._get_search_limits(decoder, settings)
        hypotheses = self._run_batches(search_batch, lengths, limits)
        if not all(hypotheses):
            raise UserError(
                "the model's scores are not finite, so its training diverged. "
                "Start a run with a lower optimizer.learning_rate."
            )
        return hypotheses

    def score(self, sources: Sentences, targets: Sentences, batch_size: int | None) -> list[float]:
        """The AR decoder's log-probability of each target, or NaN for a pair over `max_length`."""
        lengths = [1 + max(map(len, pair)) for pair in zip(sources, targets, strict=True)]

        def score_batch(indices: list[int], shape: SearchShape) -> dict[int, float]:
            valid_indices = [index for index in indices if lengths[index] <= self.max_length]
            sides = (
                _pad_batch([side[x] for x in valid_indices], shape) for side in (sources, targets)
            )
            scores = self._run_on_devices(score_targets, (self.model,), shape, *sides).tolist()
            return dict.fromkeys(indices, math.nan) | dict(zip(valid_indices, scores, strict=False))

        limits = get_batch_limits(self.model, self.device_spec, self.mesh.size, batch_size)
        return self._run_batches(score_batch, lengths, limits)

    def fix_shapes(self, decoder: str, settings: DecodeConfig) -> list[Callable[[], object]]:
        """Restricts searches to fewer shapes, and returns a function that compiles each."""
        self._has_fixed_shapes = True
        search_shapes = list_shapes(self._get_search_limits(decoder, settings))
        calls = [partial(self._search_batch, decoder, settings, [], x) for x in search_shapes]
        if decoder == "nar" and _should_predict_lengths(settings):
            limits = get_batch_limits(
                self.model, self.device_spec, self.mesh.size, settings.batch_size
            )
            calls += [partial(self._predict_lengths, settings, [], x) for x in list_shapes(limits)]
        return [self.search_context()(call) for call in calls]

    @contextlib.contextmanager
    def search_context(self) -> Iterator[None]:
        """Keeps float32 matmuls at full precision, and turns out-of-memory into a `UserError`."""
        # By default, accelerators round the operands of a float32 matmul to TF32 or bfloat16.
        needs_highest = self.model.dtype == jnp.float32 and not self.device_spec.is_cpu
        remedy = "Lower batch_size (in training, decode.batch_size), beam or length_beam."
        with (
            jax.default_matmul_precision("highest" if needs_highest else None),
            handle_out_of_memory(remedy),
        ):
            yield

    def _estimate_nar_lengths(
        self, sources: Sentences, source_lengths: list[int], settings: DecodeConfig
    ) -> list[int]:
        """The row length that each NAR search needs: predicted if it is expensive, else guessed."""
        length_beam = settings.length_beam or 1
        if not _should_predict_lengths(settings):
            decoder = nar.get_decoder(self.model.config.nar)
            return [decoder.estimate_row_length(length, length_beam) for length in source_lengths]

        def predict_batch(indices: list[int], shape: SearchShape) -> dict[int, int]:
            lengths = self._predict_lengths(settings, [sources[index] for index in indices], shape)
            return dict(zip(indices, lengths.tolist(), strict=False))

        limits = get_batch_limits(self.model, self.device_spec, self.mesh.size, settings.batch_size)
        return self._run_batches(predict_batch, source_lengths, limits)

    def _get_search_limits(self, decoder: str, settings: DecodeConfig) -> BatchLimits:
        limits = get_search_limits(self.model, self.device_spec, self.mesh.size, decoder, settings)
        if not self._has_fixed_shapes:
            return limits
        lengths = FIXED_BUCKET_LENGTHS if self.device_spec.is_cpu else limits.bucket_lengths
        return limits._replace(bucket_lengths=lengths, queue_size_factor=1)

    def _search_batch(
        self, decoder: str, settings: DecodeConfig, sources: Sentences, shape: SearchShape
    ) -> Any:
        search_fn = search_ar if decoder == "ar" else search_nar
        return self._run_search(
            search_fn, replace(settings, batch_size=shape.row_count), sources, shape
        )

    def _predict_lengths(
        self, settings: DecodeConfig, sources: Sentences, shape: SearchShape
    ) -> Any:
        options = DecodeConfig(length_beam=settings.length_beam)  # No other option recompiles this.
        return self._run_search(predict_nar_row_lengths, options, sources, shape)

    def _run_batches[Result](
        self, run_batch: RunBatch[Result], required_lengths: list[int], limits: BatchLimits
    ) -> list[Result]:
        # Each thread must enter the context itself.
        return map_over_buckets(self.search_context()(run_batch), required_lengths, limits)

    def _run_search(
        self,
        function: Callable[..., Any],
        options: DecodeConfig,
        sources: Sentences,
        shape: SearchShape,
    ) -> Any:
        static_args = self.model, options
        return self._run_on_devices(
            function, static_args, shape, _pad_batch(sources, shape), self.whitespace_mask
        )

    def _run_on_devices(
        self,
        function: Callable[..., Any],
        static_args: tuple[Hashable, ...],
        shape: SearchShape,
        *args: Any,
    ) -> Any:
        """The host copy of `function(*static_args, params, *args)`, on the devices of `shape`."""
        if shape.device_count == 1:
            return jax.device_get(function(*static_args, self.params, *args))
        return run_on_mesh(self.mesh, function, static_args, self._replicated_params, *args)

    @cached_property
    def _replicated_params(self) -> InferenceParams:
        return jax.device_put(self.params, NamedSharding(self.mesh, PartitionSpec()))


def _should_predict_lengths(settings: DecodeConfig) -> bool:
    return (settings.length_beam or 1) * (settings.iterations or 1) >= _MIN_COST_TO_PREDICT_LENGTHS


def _pad_batch(sentences: Sentences, shape: SearchShape) -> PackedSequences:
    return pad_sequences(sentences, shape.device_count * shape.queue_size, shape.row_length)


def _make_hypotheses(tokens: list[list[int]], scores: list[float]) -> list[Hypothesis]:
    """Drops absent candidates (-inf) and those of a diverged model (NaN)."""
    return [x for x in map(Hypothesis, tokens, scores, strict=True) if math.isfinite(x.score)]
