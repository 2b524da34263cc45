"""WMT14 English to German with DCMCL's base model, optimizer and weights, on raw data.

It downloads 1.7 GB into data/wmt14, validates on newstest2013 and tests on newstest2014.

Published BLEU, AR / NAR (Table II). It is tokenized, cased and has compounds split, which puts it
0.7 or more above sacreBLEU.
                    EN-DE           DE-EN
    ar / cmlm       27.71 / 24.60   31.09 / 29.40
    disco                   24.94           28.66
    dcmcl           28.18 / 25.95   31.55 / 30.34
    dcmcl-disco     28.40 / 25.73   31.57 / 29.20
    dcmcl-hybrid    28.86 / 26.73   32.18 / 30.94

The paper trains on the 3.9M pairs that fairseq's script keeps, with Moses tokens and BPE. This
recipe takes the 4.5M raw pairs through SentencePiece, and applies that script's filter (a ratio
of 1.5) to subwords, not to Moses tokens.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import BASE, Config, DataConfig
from collab_nmt.config.presets import make_dcmcl_config


def get_config() -> Config:
    data = DataConfig(
        source_lang="en",
        target_lang="de",
        train="tfds:wmt14_translate/de-en:train",
        valid="tfds:wmt14_translate/de-en:validation",
        test="tfds:wmt14_translate/de-en:test",
        dir="data/wmt14",
        unescape=True,
        max_ratio=1.5,
        vocab_size=32_000,
        convention="wmt14",
    )
    return make_dcmcl_config(
        data, BASE, dropout=0.1, steps=300_000, tokens_per_batch=65_536, coupling=0.5
    )
