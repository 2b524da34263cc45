"""Typed settings, named methods and recipes. Nothing here imports JAX."""

from collab_nmt.config.schema import (
    BASE,
    BIG,
    IWSLT,
    LIGHT_OBJECTIVE,
    SMALL,
    TINY,
    Config,
    DataConfig,
    DecodeConfig,
    Download,
    HintConfig,
    ModelConfig,
    ObjectiveConfig,
    OptimizerConfig,
    TrainConfig,
)

__all__ = [
    "BASE",
    "BIG",
    "IWSLT",
    "LIGHT_OBJECTIVE",
    "SMALL",
    "TINY",
    "Config",
    "DataConfig",
    "DecodeConfig",
    "Download",
    "HintConfig",
    "ModelConfig",
    "ObjectiveConfig",
    "OptimizerConfig",
    "TrainConfig",
]
