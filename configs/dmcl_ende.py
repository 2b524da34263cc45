"""WMT16 English to German with DMCL's model and optimizer.

It downloads 1.7 GB into data/wmt16, validates on newstest2015 and tests on newstest2016.

Published BLEU (Table 1; its convention is not stated, and we take it to be tokenized). In
brackets: five lengths, rescored by an AR model. DE-EN has no score.
                    EN-DE
    ar              22.13
    cmlm            18.43
    nat             12.56 (12.92)
    dmcl-nat        14.74 (15.44)

The paper trains on a subset of 1M pairs that cannot be identified, with BPE, and names no test
set. Its NAT copies by fertility (model.copy=fertility). This recipe takes all 4.5M pairs through
SentencePiece.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import Config, DataConfig
from collab_nmt.config.presets import make_dmcl_config


def get_config() -> Config:
    data = DataConfig(
        source_lang="en",
        target_lang="de",
        train="tfds:wmt16_translate/de-en:train",
        valid="tfds:wmt16_translate/de-en:validation",
        test="tfds:wmt16_translate/de-en:test",
        dir="data/wmt16",
        unescape=True,
        vocab_size=32_000,
        convention="moses",
    )
    return make_dmcl_config(data, steps=300_000)
