import jax
import numpy as np
import optax
import pytest

from collab_nmt.train.optimizer import get_optimizer
from collab_nmt.train.schedule import get_learning_rate
from tests.support import models


@pytest.mark.parametrize(
    ("decay", "expected"),
    [("inverse_sqrt", [0.25, 1, 2 / 3, 0.5]), ("linear", [0.25, 1, 8 / 13, 1 / 13])],
)
def test_learning_rate_warms_up_and_decays(decay, expected):
    overrides = {"optimizer.decay": decay, "optimizer.warmup": 4, "optimizer.learning_rate": 1}
    config = models.make_config("combined", overrides | {"train.steps": 16})
    assert get_learning_rate(config, np.array([0, 3, 8, 15])) == pytest.approx(expected)


@pytest.fixture(scope="module")
def muon_step():
    """Random gradients, and Muon's first updates for them."""
    rng = np.random.default_rng(0)
    grads = {
        name: {"kernel": rng.normal(size=(8, 32)).astype("f")} for name in ("decoder_ar", "hint")
    }
    grads["embedding"] = rng.normal(size=(8, 32)).astype("f")
    optimizer = get_optimizer(models.make_config("combined", {"optimizer.name": "muon"}))
    updates, _ = jax.jit(optimizer.update)(grads, optimizer.init(grads), grads)
    return grads, updates


def test_muon_uses_adam_for_embeddings(muon_step):
    grads, updates = muon_step
    assert np.allclose(updates["embedding"], np.sign(grads["embedding"]), atol=0.01)


@pytest.mark.parametrize("name", ["decoder_ar", "hint"])
def test_muon_orthogonalizes_each_matrix_separately(muon_step, name):
    grads, updates = muon_step
    left, _, right = np.linalg.svd(grads[name]["kernel"], full_matrices=False)
    singular_values = left.T @ updates[name]["kernel"] @ right.T / (0.2 * 32**0.5)
    assert np.allclose(singular_values, np.eye(8), atol=0.35)


@pytest.mark.parametrize(("clip_norm", "expected_scale"), [(1, 0.2), (None, 1)])
def test_gradients_are_clipped_unless_clip_norm_is_none(clip_norm, expected_scale):
    grads = {"bias": np.float32([3, 4])}
    optimizer = get_optimizer(models.make_config("ar", {"optimizer.clip_norm": clip_norm}))
    _, state = optimizer.update(grads, optimizer.init(grads), grads)
    first_moment = optax.tree.get(state, "mu")["bias"]
    assert first_moment == pytest.approx(0.1 * expected_scale * grads["bias"])
