"""Defaults for decoders that predict the target's length, then one token for each position."""

import abc
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from collab_nmt.config import Config
from collab_nmt.decode.hypotheses import Hypotheses
from collab_nmt.decode.iterative_refinement import compute_mean_log_prob
from collab_nmt.model.output_projection import DecoderOutput, predict_tokens
from collab_nmt.model.segment_ops import (
    TokenMask,
    make_content_mask,
    make_segment_one_hot,
    make_sequences,
    mean_pool,
)
from collab_nmt.model.transformer import DecoderInputs, EncoderOutput, Params, Transformer
from collab_nmt.nar.protocol import ForwardPass, NarDecoder, SearchInputs, TraceStep
from collab_nmt.objective import terms
from collab_nmt.objective.chunked import LossSums
from collab_nmt.sequences import MASK, Batch, PackedSequences

type PredictFn = Callable[[DecoderInputs, TokenMask], DecoderOutput]
"""One decoder iteration: the most probable token at each position in the mask."""


class LengthConditionedDecoder(NarDecoder):
    """Trains on per-position cross-entropy and a length classifier, and decodes a length beam.

    A subclass defines `make_training_inputs` and `fill_candidates`.
    """

    supported_settings = frozenset({"hint.share", "decode.length_prior", "decode.shortlist"})

    @abc.abstractmethod
    def fill_candidates(
        self, predict: PredictFn, candidates: PackedSequences, inputs: SearchInputs
    ) -> DecoderOutput:
        """Replaces the MASK tokens of `candidates`. Those of one source are consecutive rows."""

    def init_params(self, key: PRNGKeyArray, model: Transformer) -> Params:
        states = jax.ShapeDtypeStruct((1, model.config.width), jnp.float32)
        return {"length": _make_length_classifier(model).lazy_init(key, states)["params"]}

    def resize_param(
        self, path: tuple[str, ...], inherited: np.ndarray, initial: np.ndarray
    ) -> np.ndarray:
        """The classes are length differences, centered on zero. New ones get the lowest bias."""
        size = initial.shape[-1]
        padding = [(0, 0)] * (inherited.ndim - 1) + [(size, size)]
        padded = np.pad(inherited, padding, constant_values=inherited.min() * (path[-1] == "bias"))
        start = (padded.shape[-1] - size) // 2
        return padded[..., start : start + size]

    def compute_length_logits(
        self, model: Transformer, params: Params, source: EncoderOutput, sentence_count: int
    ) -> Float[Array, "rows sentences lengths"]:
        """Logits of 0 to `max_length` - 1 target tokens before EOS, from the mean encoder state.

        The classes are differences from the source's length, which generalize across lengths.
        """
        sequences, max_length = source.sequences, model.config.max_length
        one_hot = make_segment_one_hot(sequences, sequences.segment_ids > 0, sentence_count)
        classifier = _make_length_classifier(model).bind({"params": params["length"]})
        logits_by_difference = classifier(mean_pool(source.states, one_hot))
        classes = max_length + jnp.arange(max_length) - one_hot.sum(-1, keepdims=True)
        return jnp.take_along_axis(logits_by_difference, classes, axis=-1)

    def get_loss_weights(self, config: Config) -> dict[str, float]:
        return {"ce_nar": 1.0, "length": config.objective.length}

    def count_loss_targets(self, batch: Batch) -> dict[str, Int[Array, ""]]:
        return {"length": jnp.sum(batch.example_ids >= 0)}

    def compute_loss(self, forward: ForwardPass) -> LossSums:
        target, example_ids = forward.batch.target, forward.batch.example_ids
        sentence_count = example_ids.shape[1]
        logits = self.compute_length_logits(
            forward.model, forward.params, forward.source, sentence_count
        )
        lengths = make_segment_one_hot(target, make_content_mask(target), sentence_count).sum(-1)
        return {
            "length": jnp.sum(terms.clipped_class_loss(logits, lengths), where=example_ids >= 0)
        }

    def get_required_lengths(self, inputs: SearchInputs) -> Int[Array, " rows"]:
        return self._predict_lengths(inputs)[0].max(axis=1) + 1

    def search(self, inputs: SearchInputs) -> Hypotheses:
        """Fills the most probable lengths, and scores each by its mean token log-probability."""
        source = inputs.source.sequences
        row_count, row_length = source.tokens.shape
        lengths, length_log_probs = self._predict_lengths(inputs)
        overflowed = lengths.max(axis=1) >= row_length
        is_active = make_content_mask(source).any(axis=1) & ~overflowed
        candidates = make_sequences((lengths * is_active[:, None]).ravel(), row_length, MASK)
        output = self.fill_candidates(_make_predict_fn(inputs), candidates, inputs)

        # The mean alone favors a short candidate that omits the difficult tokens.
        prior = inputs.options.length_prior * length_log_probs / lengths
        scores = compute_mean_log_prob(output, make_content_mask(candidates)) + prior.ravel()
        tokens = output.tokens.reshape(row_count, -1, row_length)
        return Hypotheses(tokens, scores.reshape(row_count, -1), overflowed)

    def trace(self, inputs: SearchInputs, tokens: list[int]) -> list[TraceStep]:
        """Repeats the search for the length of `tokens`, and records each iteration."""
        length, row_length = len(tokens), inputs.source.sequences.tokens.shape[1]
        candidates = make_sequences(jnp.array([length]), row_length, MASK)
        predict = _make_predict_fn(inputs)
        steps = [TraceStep(np.full(length, MASK), np.ones(length, bool))]

        def predict_and_record(decoder_inputs: DecoderInputs, mask: TokenMask) -> DecoderOutput:
            output = predict(decoder_inputs, mask)
            predicted, updated = (np.asarray(x)[0, :length] for x in (output.tokens, mask))
            if updated.any():
                steps.append(TraceStep(np.where(updated, predicted, steps[-1].tokens), updated))
            return output

        self.fill_candidates(predict_and_record, candidates, inputs)
        return steps[1:]

    def _predict_lengths(
        self, inputs: SearchInputs
    ) -> tuple[Int[Array, "rows candidates"], Float[Array, "rows candidates"]]:
        """The `length_beam` most probable nonzero lengths, and their log-probabilities."""
        logits = self.compute_length_logits(inputs.model, inputs.params, inputs.source, 1)
        log_probs = jax.nn.log_softmax(logits)[:, 0, 1:]
        count = min(inputs.options.length_beam or 1, log_probs.shape[1])
        top_log_probs, indices = jax.lax.top_k(log_probs, count)
        return 1 + indices, top_log_probs


def _make_length_classifier(model: Transformer) -> nn.Dense:
    return nn.Dense(2 * model.config.max_length, kernel_init=nn.initializers.zeros)


def _make_predict_fn(inputs: SearchInputs) -> PredictFn:
    def predict(decoder_inputs: DecoderInputs, mask: TokenMask) -> DecoderOutput:
        states = inputs.model.bind_params(inputs.params).decode_nar(inputs.source, decoder_inputs)
        projection, whitespace_mask = inputs.output_projection, inputs.whitespace_mask
        return predict_tokens(
            states,
            projection,
            decoder_inputs.sequences,
            mask,
            whitespace_mask,
            inputs.model.chunk_limits,
        )

    return predict
