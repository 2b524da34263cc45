"""The checkpointed state: `TrainState` on the devices, and `TrainerState` on the host."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.data.batch_iterator import IteratorState
from collab_nmt.model.transformer import Params, Transformer
from collab_nmt.train.optimizer import get_optimizer
from collab_nmt.train.schedule import RatePlan

# The fields of `TrainerState` that checkpoints store under another key.
_JSON_KEYS = {
    "iterator_state": "cursor",
    "is_validation_pending": "unvalidated",
    "best_checkpoints": "best",
    "validations_since_best": "stale",
}


class TrainState(NamedTuple):
    """Checkpoints store the leaves as a list, so the order of the fields must not change."""

    step: Int[Array, ""]
    params: Params
    optimizer_state: optax.OptState
    nar_loss: Float[Array, ""]
    """The last update's unsmoothed NAR loss, which sets the next mask ratio."""
    skipped_count: Int[Array, ""]
    """The number of consecutive updates skipped because their gradient was not finite."""


def init_train_state(config: Config, model: Transformer) -> TrainState:
    params = nar.init_params(model, jax.random.key(config.seed), config.hint_steps > 0)
    uniform_loss = jnp.log(jnp.float32(model.vocab_size))
    optimizer_state = get_optimizer(config).init(params)
    return TrainState(jnp.int32(0), params, optimizer_state, uniform_loss, jnp.int32(0))


@dataclass
class TrainerState:
    step: int = 0
    iterator_state: IteratorState = field(default_factory=IteratorState)
    target_tokens: int = 0
    seconds: float = 0.0
    """Time spent on updates: no compilation, validation or saving."""
    is_validation_pending: bool = False
    """Whether this step's validation is still to be recorded. Its checkpoint is saved first."""
    best_checkpoints: list[tuple[float, int]] = field(default_factory=list)
    """(AR + NAR BLEU, step), best first. Of equal scores, the later wins."""
    best_bleu: dict[str, float] = field(default_factory=dict)
    """Each decoder's BLEU at the best checkpoint."""
    validations_since_best: int = 0
    parent_bleu: dict[str, float] = field(default_factory=dict)
    """Each decoder's BLEU before fine-tuning. The final model must match or exceed each."""
    rate_plan: RatePlan | None = None
    """With `optimizer.decay=constant`."""
    planned_steps: int = 0
    """The `train.steps` for which `rate_plan` was made."""

    def get_end_step(self, configured_steps: int) -> int:
        return self.rate_plan.end_step if self.rate_plan else configured_steps

    def is_below_parent(self, bleu: dict[str, float]) -> bool:
        return any(bleu[decoder] < score for decoder, score in self.parent_bleu.items())

    def record_validation(self, bleu: dict[str, float], keep_best: int) -> None:
        if self.is_below_parent(bleu):
            self.validations_since_best += 1
            return
        score = sum(bleu.values())
        is_improved = not self.best_checkpoints or score > self.best_checkpoints[0][0]
        self.validations_since_best = 0 if is_improved else self.validations_since_best + 1
        candidates = [*self.best_checkpoints, (score, self.step)]
        self.best_checkpoints = sorted(candidates, reverse=True)[:keep_best]
        if self.best_steps[0] == self.step:
            self.best_bleu = bleu

    @property
    def best_steps(self) -> list[int]:
        return [step for _, step in self.best_checkpoints]

    def to_json(self) -> dict[str, Any]:
        return {_JSON_KEYS.get(name, name): x for name, x in dataclasses.asdict(self).items()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> TrainerState:
        field_names = {key: name for name, key in _JSON_KEYS.items()}
        values = {field_names.get(key, key): value for key, value in record.items()}
        values["iterator_state"] = IteratorState(*values["iterator_state"])
        values["best_checkpoints"] = list(map(tuple, values["best_checkpoints"]))
        if values.get("rate_plan"):
            values["rate_plan"] = RatePlan(*values["rate_plan"])
        return cls(**values)
