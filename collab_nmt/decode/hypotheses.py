"""The result type of all searches."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Hypotheses(NamedTuple):
    tokens: Int[Array, "rows candidates length"]
    """Content tokens, EOS, then padding."""
    scores: Float[Array, "rows candidates"]
    """Higher is better. An absent candidate has -inf."""
    overflowed: Bool[Array, " rows"]
    """True where the search needed a longer row. Those hypotheses are invalid."""

    def sort_by_score(self) -> Hypotheses:
        order = jnp.argsort(-self.scores, axis=1)
        tokens = jnp.take_along_axis(self.tokens, order[..., None], axis=1)
        return Hypotheses(tokens, jnp.take_along_axis(self.scores, order, axis=1), self.overflowed)


def apply_length_penalty[Scores: (float, Array)](
    log_probs: Scores, token_counts: Scores, length_penalty: float
) -> Scores:
    """The score by which AR ranks a hypothesis. `token_counts` includes EOS."""
    return log_probs / token_counts**length_penalty
