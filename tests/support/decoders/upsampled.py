"""A NAR decoder in one file, with its own input length, parameters, loss, alignment and search.

It has two positions per source token. Position i emits target token i, and the first EOS ends it.
"""

import jax
import jax.numpy as jnp

from collab_nmt.decode.hypotheses import Hypotheses
from collab_nmt.model.output_projection import compute_logits
from collab_nmt.model.segment_ops import make_content_mask, make_segment_mask, make_sequences
from collab_nmt.model.transformer import DecoderInputs
from collab_nmt.nar.protocol import NarDecoder, gather_aligned_states
from collab_nmt.sequences import EOS, NUM_SPECIAL_TOKENS, PackedSequences


def upsample_source(source):
    tokens, segment_ids, positions = (jnp.repeat(x, 2, axis=1) for x in source)
    positions = 2 * positions + jnp.arange(tokens.shape[1]) % 2
    sequences = PackedSequences(tokens, segment_ids, positions * (segment_ids > 0))
    return DecoderInputs(sequences, make_segment_mask(sequences, sequences))


def compute_log_probs(params, states, projection):
    return jax.nn.log_softmax(compute_logits(states, projection) + params["upsampled"]["bias"])


class UpsampledDecoder(NarDecoder):
    supported_settings = frozenset({"objective.glance"})

    def get_max_input_length(self, config):
        return 2 * config.max_length

    def init_params(self, key, model):
        return {"upsampled": {"bias": jnp.zeros(model.vocab_size)}}

    def make_training_inputs(self, key, batch, config):
        return upsample_source(batch.source), make_content_mask(batch.target)

    def align_targets(self, forward):
        target, inputs = forward.batch.target, forward.inputs.sequences
        is_same_position = target.positions[:, :, None] == inputs.positions[:, None]
        return jnp.argmax(make_segment_mask(target, inputs) & is_same_position, axis=-1)

    def get_loss_weights(self, config):
        return {"sequence": 1.0}

    def count_loss_targets(self, batch):
        return {"sequence": jnp.sum(batch.target.segment_ids > 0)}

    def compute_loss(self, forward):
        target = forward.batch.target
        states = gather_aligned_states(forward.states, self.align_targets(forward))
        log_probs = compute_log_probs(forward.params, states, forward.output_embedding.T)
        target_log_probs = jnp.take_along_axis(log_probs, target.tokens[..., None], -1)[..., 0]
        return {"sequence": -jnp.sum(target_log_probs, where=target.segment_ids > 0)}

    def search(self, inputs):
        decoder_inputs = upsample_source(inputs.source.sequences)
        states = inputs.model.bind_params(inputs.params).decode_nar(inputs.source, decoder_inputs)
        log_probs = compute_log_probs(inputs.params, states, inputs.output_projection)
        content_log_probs = log_probs[..., NUM_SPECIAL_TOKENS:]
        is_end = log_probs[..., EOS] > content_log_probs.max(axis=-1)
        is_end |= jnp.roll(decoder_inputs.sequences.segment_ids == 0, -1, axis=1)
        lengths = is_end.at[:, -1].set(True).argmax(axis=1)
        lengths = lengths.clip(1, inputs.model.config.max_length - 1)
        tokens = NUM_SPECIAL_TOKENS + content_log_probs.argmax(axis=-1)
        output = make_sequences(lengths, tokens.shape[1], tokens)
        scores = jnp.mean(content_log_probs.max(axis=-1), axis=1, where=make_content_mask(output))
        return Hypotheses(output.tokens[:, None], scores[:, None], jnp.zeros(len(tokens), bool))


DECODER = UpsampledDecoder()
