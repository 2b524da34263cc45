import jax
import numpy as np

from collab_nmt.config import ObjectiveConfig
from collab_nmt.model.output_projection import ChunkLimits
from collab_nmt.objective.token_loss import Labels, compute_token_loss


def test_token_loss_memory_does_not_scale_with_tokens_times_vocab():
    weights = dict.fromkeys(("ce_ar", "ce_nar", "mutual_ar", "mutual_nar"), 1.0)

    @jax.jit
    @jax.grad
    def compute_gradients(inputs, labels):
        return compute_token_loss(*inputs, labels, weights, ObjectiveConfig(), ChunkLimits(64, 64))[
            0
        ]

    def get_temp_bytes(token_count):
        embeddings = dict.fromkeys(("ar", "nar"), np.zeros((8000, 8), "f"))
        states = dict.fromkeys(("ar", "nar"), np.zeros((1, token_count, 8), "f"))
        mask = np.ones((1, token_count), bool)
        labels = Labels(np.zeros((1, token_count), "i"), mask, mask, {"ar": mask, "nar": mask})
        compiled = compute_gradients.lower((embeddings, states), labels).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    # The float32 logits of the additional tokens would take 490 MB.
    assert get_temp_bytes(16_384) - get_temp_bytes(1024) < 10_000_000
