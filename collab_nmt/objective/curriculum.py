"""The dynamic mask curriculum (DMCL): the hint's mask ratio, and the tokens that it reveals.

The hint is a partly masked copy of the reference that each NAR layer attends to during the first
`Config.hint_steps` updates.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from collab_nmt.config import HintConfig
from collab_nmt.model.segment_ops import (
    TokenMask,
    count_per_segment,
    make_content_mask,
    rank_in_segment,
)
from collab_nmt.objective import rng
from collab_nmt.sequences import Batch

_EPSILON = 1e-6  # Absorbs rounding errors: in float32, 0.6 x 5 is slightly more than 3.


def compute_mask_ratio(
    config: HintConfig, loss: Float[Array, ""], elapsed: Float[Array, ""]
) -> Float[Array, ""]:
    """DMCL Eq. 6, or a schedule of its Tables 2-3.

    `loss` is the previous update's NAR loss, in unsmoothed nats per token. `elapsed` is the
    fraction of the hint's updates that are done.
    """
    min_ratio = config.min_ratio
    ratios: dict[str, Array | float] = {
        "loss": jnp.sqrt(config.loss_min / loss * (1 - min_ratio**2) + min_ratio**2),
        "fixed": min_ratio,
        "linear": elapsed * (1 - min_ratio) + min_ratio,
        "sqrt": jnp.sqrt(elapsed * (1 - min_ratio**2) + min_ratio**2),
        "ladder": jnp.floor(5 * elapsed + _EPSILON) * 0.1 + min_ratio,
        "exponent": min_ratio ** (1 - elapsed),
    }
    return jnp.minimum(1.0, ratios[config.schedule])


def sample_hint_mask(
    key: PRNGKeyArray, batch: Batch, ratio: Float[Array, ""], is_masked: TokenMask
) -> TokenMask:
    """The tokens that the hint reveals, after randomly masking ceil(`ratio` * token count).

    At least one token in `is_masked`, the decoder's own mask, is masked in the hint too.
    """
    target, content_mask = batch.target, make_content_mask(batch.target)
    sort_keys = rng.sample_per_token(key, batch)
    # Sorting one token of `is_masked` first changes the sample only if all of them were revealed.
    is_first_masked = is_masked & (rank_in_segment(target, is_masked, sort_keys) == 0)
    sort_keys = jnp.where(is_first_masked, -1.0, sort_keys)
    mask_count = (ratio - _EPSILON) * count_per_segment(target, content_mask)
    return content_mask & (rank_in_segment(target, content_mask, sort_keys) >= mask_count)
