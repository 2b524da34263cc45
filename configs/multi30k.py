"""Multi30k German to English (Elliott et al. 2016): 29,000 image captions, tiny model.

The corpus is for research and education. docs/results.md has this recipe's scores and cost.
"""

from collab_nmt.config import (
    LIGHT_OBJECTIVE,
    Config,
    DataConfig,
    DecodeConfig,
    Download,
    HintConfig,
    ModelConfig,
    OptimizerConfig,
    TrainConfig,
)

BASE_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"
)
SHA256 = {
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
}


def get_config() -> Config:
    return Config(
        data=DataConfig(
            source_lang="de",
            target_lang="en",
            train="train",
            valid="val",
            test="test_2016_flickr",
            dir="data/multi30k",
            vocab_size=8000,
            downloads=tuple(Download(BASE_URL + name, sha) for name, sha in SHA256.items()),
        ),
        model=ModelConfig(dropout=0.05, max_length=64),
        objective=LIGHT_OBJECTIVE,
        hint=HintConfig(share=0.05),
        optimizer=OptimizerConfig(
            name="muon", learning_rate=1.5e-2, warmup=60, decay="linear", weight_decay=0.1
        ),
        train=TrainConfig(
            steps=1000, tokens_per_batch=2048, validate_every=250, average_within=1.0
        ),
        decode=DecodeConfig(length_prior=0.5, doubt_neighbours=True, refined_lengths=3),
    )
