"""WMT21 German to English with DCMCL's big model, optimizer and weights, on raw data.

Put train, newstest2020 and newstest2021, each as .de and .en plain text, in data/wmt21.

Published BLEU, AR / NAR (Table IV; its convention is not stated, and we take it to be tokenized).
                    DE-EN
    ar / cmlm       31.78 / 31.09
    dcmcl-hybrid    32.53 / 32.05

The paper trains on over 100M pairs from github.com/jungokasai/GENIE_wmt2021-de-en, with BPE, and
names no validation set. This recipe takes your files through SentencePiece. EN-DE has no score.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import BIG, Config, DataConfig
from collab_nmt.config.presets import make_dcmcl_config


def get_config() -> Config:
    data = DataConfig(
        source_lang="de",
        target_lang="en",
        train="train",
        valid="newstest2020",
        test="newstest2021",
        dir="data/wmt21",
        vocab_size=32_000,
        convention="moses",
    )
    return make_dcmcl_config(data, BIG, dropout=0.1, steps=300_000, tokens_per_batch=65_536)
