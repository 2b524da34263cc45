"""Your own corpus, with a base model that has six encoder layers and two decoder layers.

The encoder runs once for a sentence and the decoder once for each token, so a shallow decoder and a
shortlist cut the time of a search. It is for millions of pairs and an accelerator to train on. Set
data.source_lang, data.target_lang and data.train. We have not trained a model of this size.
"""

from dataclasses import replace

from collab_nmt.config import (
    BASE,
    LIGHT_OBJECTIVE,
    Config,
    DataConfig,
    DecodeConfig,
    HintConfig,
    TrainConfig,
)


def get_config() -> Config:
    return Config(
        data=DataConfig(vocab_size=32_000),
        model=replace(BASE, decoder_layers=2),
        objective=replace(LIGHT_OBJECTIVE, coupling_ramp=30_000),
        hint=HintConfig(share=0.05),
        train=TrainConfig(
            steps=100_000, tokens_per_batch=24_576, validate_every=2000, checkpoint_every=2000
        ),
        decode=DecodeConfig(
            shortlist=True, length_prior=0.5, doubt_neighbours=True, refined_lengths=3
        ),
    )
