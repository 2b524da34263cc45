import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.sequences import BOS, pad_sequences
from tests.support import models


def decode_ar(model, params, source, target):
    bound = model.bind_params(params)
    return bound.decode_ar(bound.encode(source, ("ar",))["ar"], target)


@pytest.mark.parametrize("overrides", [{}, {"model.norm": "post", "model.ar_positions": "learned"}])
def test_decode_ar_cached_equals_uncached_decoding(overrides):
    model, params = models.make_model(models.make_config("ar", overrides))
    source = pad_sequences([[7, 8, 9], [10]], 2, 6)
    # Two beams share each source.
    target = pad_sequences(np.random.default_rng(0).integers(5, models.VOCAB_SIZE, (4, 5)), 4, 6)

    @jax.jit
    def decode_cached_and_uncached(source, target):
        encoded = model.bind_params(params).encode(source, ("ar",))["ar"]
        cache_indices = jnp.arange(12)

        def decode_step(carry, step):
            previous_tokens, cache = carry
            mask = (cache_indices % 2 == jnp.arange(2)[:, None]) & (cache_indices // 2 <= step)
            states, cache = model.bind_params(params).decode_ar_cached(
                encoded, previous_tokens.reshape(2, 2), step, cache, mask[None], 2 * step
            )
            return (target.tokens[:, step], cache), states.reshape(4, -1)

        initial_carry = jnp.full(4, BOS), model.init_cache(2, 12)
        _, cached = jax.lax.scan(decode_step, initial_carry, jnp.arange(6))
        repeated_source = jax.tree.map(lambda x: x.repeat(2, 0), source)
        return cached, decode_ar(model, params, repeated_source, target)

    cached, uncached = decode_cached_and_uncached(source, target)
    np.testing.assert_allclose(cached.swapaxes(0, 1), uncached, atol=1e-5)


def test_fused_attention_equals_unfused_attention(monkeypatch):
    attend = jax.nn.dot_product_attention  # Its default implementation replaces cuDNN's.
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *qkv, mask, implementation: attend(*qkv, mask=mask)
    )
    model, params = models.make_model(models.make_config("ar"))
    batch = models.make_batch(models.make_examples(5), [[0, 1, 2], [3, 4]])

    @jax.jit
    def decode_fused_and_unfused():
        variants = (model.clone(fused_attention=x) for x in (True, False))
        return [decode_ar(variant, params, batch.source, batch.target) for variant in variants]

    np.testing.assert_allclose(*decode_fused_and_unfused(), atol=1e-5)


def test_fused_attention_receives_no_fully_masked_query(monkeypatch):
    masks = []

    def record_mask(query, *_, mask, **__):
        masks.append(mask)
        return query

    monkeypatch.setattr(jax.nn, "dot_product_attention", record_mask)
    model, params = models.make_model(models.make_config("ar", {"model.layers": 1}))
    # The source fills its row, so the target's padding has no source padding to attend to.
    source, target = pad_sequences([[7, 8, 9]], 1, 4), pad_sequences([[10]], 1, 4)
    decode_ar(model.clone(fused_attention=True), params, source, target)
    assert [bool(mask.any(axis=-1).all()) for mask in masks] == [True] * 3


def test_separate_encoders_share_no_params():
    _, params = models.make_model(models.make_config("shared", {"model.share_encoder": False}))
    prefixes = "embedding", "encoder", "decoder"
    expected = {f"{prefix}_{decoder}" for prefix in prefixes for decoder in ("ar", "nar")}
    assert set(params) == expected | {"length"}
