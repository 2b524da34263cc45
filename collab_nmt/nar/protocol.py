"""What training and inference require of a non-autoregressive decoder."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from collab_nmt.config import Config, DecodeConfig, ModelConfig
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.decode.hypotheses import Hypotheses
from collab_nmt.decode.speculative import Drafter
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.dense import Matrix
from collab_nmt.model.output_projection import WhitespaceMask
from collab_nmt.model.segment_ops import TokenMask
from collab_nmt.model.shortlist import ShortlistProjection
from collab_nmt.model.transformer import DecoderInputs, EncoderOutput, Params, Transformer
from collab_nmt.objective.chunked import LossSums
from collab_nmt.sequences import Batch, PackedSequences

type Alignment = Int[Array, "rows target"]
"""For each target token, the index in its row of the decoder position that stands for it."""


class ForwardPass(NamedTuple):
    """A NAR decoder's forward pass over a training batch."""

    model: Transformer
    params: Params
    batch: Batch
    source: EncoderOutput
    inputs: DecoderInputs
    states: HiddenStates
    """One state for each position of `inputs`."""
    output_embedding: Float[Array, "vocab dim"]
    glancing_alignment: Alignment | None = None
    """Where glancing has written each target token into `inputs`, or -1 where it has not."""
    target_scores: Any = None
    """The result of the decoder's `score_targets`."""


class SearchInputs(NamedTuple):
    """An encoded batch of one sentence per row, with all that a search needs to decode it."""

    model: Transformer
    params: Params
    source: EncoderOutput
    output_projection: Matrix | ShortlistProjection
    """A matrix, unless the decoder supports `decode.shortlist`."""
    whitespace_mask: WhitespaceMask
    options: DecodeConfig
    """Resolved, so `iterations` and `length_beam`, the number of hypotheses, are not None."""
    bigrams: BigramModel | None = None
    """Of the training targets, if the run was trained with `decode.bigram_weight`."""


class TraceStep(NamedTuple):
    """One sentence after one decoding iteration, without EOS."""

    tokens: Int[np.ndarray, " length"]
    updated_mask: Bool[np.ndarray, " length"]


class NarDecoder(Protocol):
    """The module `nar.NAME` provides one as `DECODER`. Methods with a body are defaults."""

    supported_settings: frozenset[str]
    """Those of `nar.OPTIONAL_SETTINGS` that this decoder implements."""
    min_source_length: int = 1
    """Packing reserves at least this many source positions for each sentence."""

    def adapt_to_corpus(
        self,
        config: ModelConfig,
        source_lengths: Int[np.ndarray, " pairs"],
        target_lengths: Int[np.ndarray, " pairs"],
    ) -> tuple[ModelConfig, int]:
        """Resolves settings from the training pairs' token counts, once, when a run starts.

        It also returns the number of pairs whose target the decoder cannot produce.
        """
        return config, 0

    def get_max_input_length(self, config: ModelConfig) -> int:
        """The most decoder positions that one sentence can have."""
        return config.max_length

    def init_params(self, key: PRNGKeyArray, model: Transformer) -> Params:
        """The decoder's additional parameters, under top-level names that `model` does not use."""
        return {}

    def resize_param(
        self, path: tuple[str, ...], inherited: np.ndarray, initial: np.ndarray
    ) -> np.ndarray:
        """Adapts one of `init_params` when fine-tuning changes its shape. By default, resets it."""
        return initial

    def make_training_inputs(
        self, key: PRNGKeyArray, batch: Batch, config: Config
    ) -> tuple[DecoderInputs, TokenMask]:
        """The inputs, in rows of any length, and the mask of the target tokens to predict."""
        ...

    def score_targets(self, forward: ForwardPass) -> Any:
        """Arrays that both `align_targets` and `compute_loss` need, as `forward.target_scores`."""
        return None

    def align_targets(self, forward: ForwardPass) -> Alignment | None:
        """None if decoder position i stands for target token i.

        Mutual and contrastive learning, the hybrid teacher, `ce_nar` and glancing use the states at
        the aligned positions. No gradient flows through the choice of positions.
        """
        return None

    def get_loss_weights(self, config: Config) -> dict[str, float]:
        """The weight of each term of `compute_loss`, and of `ce_nar` if the decoder trains on it.

        `ce_nar` is the cross-entropy at the aligned positions. The train step always computes it.
        """
        ...

    def count_loss_targets(self, batch: Batch) -> dict[str, Int[Array, ""]]:
        """The number of tokens or sentences in `batch` that each term of `compute_loss` covers."""
        ...

    def compute_loss(self, forward: ForwardPass) -> LossSums:
        """Each term's unweighted sum over the batch. A term without a weight is only logged."""
        ...

    def estimate_row_length(self, source_length: int, candidate_count: int) -> int:
        """A row length that usually suffices for `search`. One that overflows is doubled."""
        return source_length * 9 // 8 + candidate_count // 2 + 1

    def get_required_lengths(self, inputs: SearchInputs) -> Int[Array, " rows"]:
        """The row length with which `search` does not overflow. By default, the source's.

        It is called only before expensive searches, and only `length_beam` is set in the options.
        """
        return (inputs.source.sequences.segment_ids > 0).sum(axis=1)

    def search(self, inputs: SearchInputs) -> Hypotheses:
        """Up to `length_beam` hypotheses per row, in any order, of up to `max_length` tokens."""
        ...

    def make_drafter(self, inputs: SearchInputs) -> Drafter:
        """Needed only by a decoder that supports `decode.speculative`."""
        raise TypeError(f"{type(self).__name__} does not support decode.speculative.")

    def trace(self, inputs: SearchInputs, tokens: list[int]) -> list[TraceStep]:
        """The iterations that produced `tokens`, the best hypothesis of a one-row `search`.

        It runs without `jit`. The default is a single iteration.
        """
        return [TraceStep(np.array(tokens), np.ones(len(tokens), bool))]


def score_and_align(
    decoder: NarDecoder, forward: ForwardPass
) -> tuple[ForwardPass, Alignment | None]:
    """`forward` with its `target_scores`, and the alignment."""
    forward = forward._replace(target_scores=decoder.score_targets(forward))
    return forward, decoder.align_targets(forward)


def make_identity_alignment(target: PackedSequences) -> Alignment:
    return jnp.broadcast_to(jnp.arange(target.tokens.shape[1]), target.tokens.shape)


def gather_aligned_states(states: HiddenStates, alignment: Alignment | None) -> HiddenStates:
    """One state for each target position."""
    return states if alignment is None else jnp.take_along_axis(states, alignment[..., None], 1)
