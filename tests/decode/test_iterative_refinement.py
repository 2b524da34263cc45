import jax.numpy as jnp
import pytest

from collab_nmt.config import DecodeConfig
from collab_nmt.decode.iterative_refinement import mask_predict
from collab_nmt.model.output_projection import DecoderOutput
from collab_nmt.model.segment_ops import make_sequences
from collab_nmt.sequences import MASK

LOG_PROBS = jnp.array([[-0.1, -0.2, -1.0, -3.0, -1.5, -9.0, 0]])
SECOND_ITERATION_TOKEN = 99


@pytest.mark.parametrize(
    ("first_tokens", "penalize_adjacent", "expected_positions"),
    [
        ([10, 10, 12, 13, 14, 15], False, [3, 4, 5]),
        ([10, 11, 12, 13, 14, 15], True, [2, 3, 5]),  # Position 4 is a local maximum.
        ([10, 10, 12, 13, 14, 15], True, [1, 3, 5]),  # Position 1 is probable, but a repetition.
    ],
)
def test_mask_predict_remasks_the_least_confident_half(
    first_tokens, penalize_adjacent, expected_positions
):
    def predict(sequences, is_masked):
        is_first_iteration = is_masked.sum() == 6
        first_output = jnp.array([[*first_tokens, 0]])
        tokens = jnp.where(is_first_iteration, first_output, SECOND_ITERATION_TOKEN)
        return DecoderOutput(tokens, LOG_PROBS)

    options = DecodeConfig(iterations=2, doubt_neighbours=penalize_adjacent)
    output = mask_predict(predict, make_sequences(jnp.array([6]), 7, MASK), 1, options)
    assert jnp.flatnonzero(output.tokens == SECOND_ITERATION_TOKEN).tolist() == expected_positions
    assert (output.log_probs == LOG_PROBS).all()
