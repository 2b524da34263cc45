"""The loss terms, one for each equation. Each returns a value per token or sentence, unreduced."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

type PerToken = Float[Array, " *tokens"]


class Distribution(NamedTuple):
    """A categorical distribution. Its log-normalizer is computed once, for all loss terms."""

    logits: Float[Array, "*tokens vocab"]
    log_normalizer: PerToken

    @classmethod
    def from_logits(cls, logits: Float[Array, "*tokens vocab"]) -> Distribution:
        return cls(logits, compute_log_normalizer(logits))


@jax.custom_jvp
def compute_log_normalizer(logits: Float[Array, "*tokens vocab"]) -> PerToken:
    """Log-sum-exp, whose derivative recomputes the probabilities instead of storing them."""
    return jax.nn.logsumexp(logits, axis=-1)


@compute_log_normalizer.defjvp
def _compute_log_normalizer_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    log_normalizer = compute_log_normalizer(*primals)
    probability = jnp.exp(primals[0] - log_normalizer[..., None])
    return log_normalizer, jnp.sum(probability * tangents[0], axis=-1)


def negative_log_likelihood(
    prediction: Distribution, target_ids: Int[Array, " *tokens"]
) -> PerToken:
    """DCMCL Eqs. 11-12."""
    # The gradient of a gather is a scatter, for which XLA writes a float32 copy of the logits.
    is_target = target_ids[..., None] == jnp.arange(prediction.logits.shape[-1])
    return prediction.log_normalizer - jnp.sum(prediction.logits, axis=-1, where=is_target)


def cross_entropy(
    prediction: Distribution, target_ids: Int[Array, " *tokens"], smoothing: float
) -> PerToken:
    """DCMCL Eqs. 11-12, with `smoothing` of the target's probability spread over all classes."""
    uniform_loss = prediction.log_normalizer - prediction.logits.mean(axis=-1)
    return (1 - smoothing) * negative_log_likelihood(
        prediction, target_ids
    ) + smoothing * uniform_loss


def clipped_class_loss(
    logits: Float[Array, "*tokens classes"], counts: Int[Array, " *tokens"]
) -> PerToken:
    """Negative log-likelihood of lengths or fertilities. The last class covers higher counts."""
    class_ids = jnp.minimum(counts, logits.shape[-1] - 1)
    return negative_log_likelihood(Distribution.from_logits(logits), class_ids)


def kl_divergence(student: Distribution, teacher: Distribution) -> PerToken:
    """DCMCL Eqs. 13-14: KL(teacher || student)."""
    probability = jnp.exp(teacher.logits - teacher.log_normalizer[..., None])
    expected_difference = jnp.sum(probability * (teacher.logits - student.logits), axis=-1)
    return expected_difference - teacher.log_normalizer + student.log_normalizer


def contrastive_loss(
    student: Float[Array, "groups sentences dim"],
    teacher: Float[Array, "groups candidates dim"],
    teacher_mask: Bool[Array, "groups candidates"],
    positive_ids: Int[Array, " sentences"] | None = None,
) -> Float[Array, "groups sentences"]:
    """DCMCL Eqs. 17-18 within each group. By default, candidate i is the positive of sentence i."""
    similarity = _l2_normalize(student) @ _l2_normalize(teacher).mT
    # With -inf, a group that is all padding would have NaN gradients.
    log_normalizer = jax.nn.logsumexp(jnp.where(teacher_mask[:, None], similarity, -1e9), axis=-1)
    if positive_ids is None:
        return log_normalizer - jnp.diagonal(similarity, axis1=1, axis2=2)
    return log_normalizer - similarity[:, jnp.arange(len(positive_ids)), positive_ids]


def cosine_similarity(
    first: Float[Array, "*tokens dim"], second: Float[Array, "*tokens dim"]
) -> PerToken:
    """DCMCL Figure 3: the similarity of two decoders' states. It is logged, not optimized."""
    return jnp.sum(_l2_normalize(first) * _l2_normalize(second), axis=-1)


def _l2_normalize(vectors: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12)
