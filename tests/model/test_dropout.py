import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.model.dropout import Dropout

RATE, SHAPE = 0.3, (1024, 512)


def apply_dropout(seed):
    rngs = {"dropout": jax.random.key(seed)}
    return np.asarray(Dropout(RATE, 0).apply({}, jnp.ones(SHAPE), rngs=rngs))


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.fixture(scope="module")
def output():
    return apply_dropout(0)


def test_dropout_preserves_the_mean(output):
    assert output.mean() == pytest.approx(1, abs=0.005)


def test_dropout_zeroes_each_column_at_its_rate(output):
    is_dropped, binomial_std = output == 0, (RATE * (1 - RATE) / SHAPE[0]) ** 0.5
    assert is_dropped.mean() == pytest.approx(RATE, abs=0.003)
    assert is_dropped.mean(0).std() == pytest.approx(binomial_std, rel=0.2)


def test_dropout_is_uncorrelated_across_keys(output):
    assert abs(compute_correlation(output, apply_dropout(1))) < 0.01


@pytest.mark.parametrize("shift", [1, 2, 3, 128, 512, 32_768])
def test_dropout_is_uncorrelated_across_elements(output, shift):
    assert abs(compute_correlation(output, np.roll(output, shift))) < 0.01


def test_dropout_is_the_identity_without_rng():
    assert (Dropout(RATE, 0).apply({}, jnp.ones(SHAPE)) == 1).all()
