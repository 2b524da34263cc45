"""The learning rate schedules."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from collab_nmt.config import Config, OptimizerConfig


class RatePlan(NamedTuple):
    """The rest of a `constant` schedule: warm-up from the current rate, the peak, and cooldown."""

    start_step: int
    start_fraction: float
    """The rate of update number `start_step`, as a fraction of the peak."""
    cooldown_step: int
    end_step: int


def get_learning_rate(
    config: Config, step: ArrayLike, plan: RatePlan | None = None
) -> Float[Array, ""]:
    """The learning rate at the zero-based `step`: linear warmup, then decay."""
    settings, update_count = config.optimizer, jnp.asarray(step) + 1
    if settings.decay == "constant":
        plan = plan or plan_rate(config, None, 0)
        return settings.learning_rate * _get_planned_fraction(settings, plan, update_count)
    if settings.decay == "inverse_sqrt":
        decay = jnp.sqrt(settings.warmup / update_count)
    else:
        end_step = config.train.steps + 1
        decay = (end_step - update_count) / max(end_step - settings.warmup, 1)
    return settings.learning_rate * jnp.minimum(update_count / settings.warmup, decay)


def plan_rate(config: Config, previous: RatePlan | None, step: int) -> RatePlan:
    """The plan from `step` updates to `train.steps`, which continues `previous` without a jump."""
    settings, end_step = config.optimizer, config.train.steps
    fraction = float(_get_planned_fraction(settings, previous, step)) if previous else 0.0
    cooldown_step = end_step - math.floor(settings.cooldown * (end_step - step))
    return RatePlan(step, fraction, cooldown_step, end_step)


def start_cooldown(settings: OptimizerConfig, plan: RatePlan, step: int) -> RatePlan:
    """Moves the cooldown to `step`, and shortens it in proportion."""
    end_step = min(math.ceil(step / (1 - settings.cooldown)), plan.end_step)
    return plan._replace(cooldown_step=step, end_step=end_step)


def _get_planned_fraction(
    settings: OptimizerConfig, plan: RatePlan, update_count: ArrayLike
) -> Float[Array, ""]:
    warm_up_count = jnp.minimum(update_count, plan.cooldown_step) - plan.start_step
    warm_up = jnp.minimum(plan.start_fraction + warm_up_count / settings.warmup, 1)
    cooldown = (plan.end_step + 1 - update_count) / (plan.end_step + 1 - plan.cooldown_step)
    return warm_up * jnp.minimum(cooldown, 1)
