"""A very small model on a synthetic German-English corpus. It needs no network and no files.

The corpus comes from the grammar in collab_nmt/data/sources/synthetic.py. It shows that training
and both decoders work. Its scores say nothing about translation quality.
"""

from collab_nmt.config import Config, DataConfig, ModelConfig, OptimizerConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(
            source_lang="de",
            target_lang="en",
            train="synthetic:train",
            valid="synthetic:valid",
            test="synthetic:test",
            vocab_size=640,
            placeholder_share=0,
        ),
        model=ModelConfig(layers=2, width=64, ffn=128, heads=4, dropout=0.0, max_length=32),
        optimizer=OptimizerConfig(name="muon", learning_rate=1e-2, warmup=40, decay="linear"),
        train=TrainConfig(steps=600, tokens_per_batch=512, validate_every=100),
    )
