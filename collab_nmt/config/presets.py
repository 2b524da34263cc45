"""The two papers' training configurations, which their recipes share."""

from dataclasses import replace

from collab_nmt.config.schema import (
    BASE,
    Config,
    DataConfig,
    ModelConfig,
    ObjectiveConfig,
    OptimizerConfig,
    TrainConfig,
)

# A fixed number of updates, and then the average of the five best checkpoints.
_PAPER_TRAIN_CONFIG = TrainConfig(
    log_every=100, validate_every=2000, checkpoint_every=2000, patience=0, average_within=None
)
_PAPER_SETTINGS = {
    "model.norm": "post",  # The original Transformer's, on which both papers build.
    "model.tie_hybrid_output": False,  # DCMCL Eq. 21.
    "objective.negatives": "batch",  # DCMCL Eqs. 17-18.
    # DMCL's value is the loss of a converged AR model, which `hint.loss_min_from` reads. At this
    # default, the hint reveals a fifth of the tokens at a NAR loss of 2 nats.
    "hint.loss_min": 1.0,
}


def _apply_paper_data_settings(data: DataConfig) -> DataConfig:
    """The papers filter by a fixed length ratio, keep untranslated copies and add no pairs."""
    return replace(data, relative_ratio=False, filter_copies=False, placeholder_share=0.0)


def make_dcmcl_config(
    data: DataConfig,
    model: ModelConfig,
    *,
    dropout: float,
    steps: int,
    tokens_per_batch: int,
    coupling: float = 1.0,
) -> Config:
    """DCMCL, Section IV-A. `coupling` is the value of both its lambdas."""
    return Config(
        data=_apply_paper_data_settings(data),
        model=replace(model, dropout=dropout),
        objective=ObjectiveConfig(coupling=coupling),
        optimizer=OptimizerConfig(learning_rate=5e-4, warmup=10_000, clip_norm=3.0),
        train=replace(_PAPER_TRAIN_CONFIG, steps=steps, tokens_per_batch=tokens_per_batch),
        paper_settings=_PAPER_SETTINGS,
    )


def make_dmcl_config(data: DataConfig, *, steps: int) -> Config:
    """DMCL, Section 4.2.

    It gives no batch size or dropout, and refers to the original Transformer. That had a dropout
    of 0.1 and about 25,000 target tokens in a batch. Neither mentions gradient clipping.
    """
    return Config(
        data=_apply_paper_data_settings(data),
        model=BASE,
        optimizer=OptimizerConfig(learning_rate=5e-4, warmup=4000),
        train=replace(_PAPER_TRAIN_CONFIG, steps=steps, tokens_per_batch=24_576),
        paper_settings=_PAPER_SETTINGS | {"optimizer.clip_norm": None},
    )
