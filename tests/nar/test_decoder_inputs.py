import jax
import numpy as np
import pytest

from collab_nmt.nar import disco, nat
from collab_nmt.sequences import EOS, pad_sequences
from tests.support import models


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_disco_state_depends_on_exactly_its_context_tokens(layers):
    config = models.make_config("disco", {"model.layers": layers})
    model, params = models.make_model(config)
    target = [20, 21, 22, 23, 24, 25]
    batch = models.make_batch([([7, 8], target, [3, 3])], [[0]], 8)

    def compute_states(embedding):
        bound = model.bind_params(params | {"embedding_shared": embedding})
        inputs, _ = disco.DECODER.make_training_inputs(jax.random.key(3), batch, config)
        source = bound.encode(batch.source, ("nar",))["nar"]
        return bound.decode_nar(source, inputs)[0, :6], inputs.mask

    jacobian, mask = jax.jit(jax.jacrev(compute_states, has_aux=True))(params["embedding_shared"])
    has_gradient = np.any(np.asarray(jacobian)[:, :, target] != 0, axis=(1, 3))
    assert has_gradient.any()
    assert not has_gradient.diagonal().any()
    assert (has_gradient == mask[0, :6, :6]).all()


def test_copy_source_repeats_each_token_by_its_fertility():
    examples = models.make_examples(9)
    batch = models.make_batch(examples, [[0, 1, 2], [3, 4, 5], [6, 7, 8]], fertility=True)
    inputs = nat.copy_source(batch.source, batch.target, batch.fertility)
    expected = [t for source, _, counts in examples for t in (*np.repeat(source, counts), EOS)]
    assert inputs.sequences.tokens[batch.target.segment_ids > 0].tolist() == expected


@pytest.mark.parametrize(
    ("fertility", "expected"),
    [
        (None, [8]),
        (None, [7, 9]),
        (None, [7, 8, 9]),
        (None, [7, 7, 8, 9, 9]),
        ([2, 0, 1, 0], [7, 7, 7, 7, 9, 9]),
        ([0.4, 0.4, 3.2, 0], [8, 9, 9, 9]),
    ],
)
def test_copy_source_resamples_to_the_target_length(fertility, expected):
    source, target = pad_sequences([[7, 8, 9]], 1, 4), pad_sequences([[5] * len(expected)], 1, 8)
    inputs = nat.copy_source(source, target, fertility and np.array([fertility]))
    assert inputs.sequences.tokens[0, : len(expected) + 1].tolist() == [*expected, EOS]
