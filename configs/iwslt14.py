"""IWSLT14 German to English with DCMCL's IWSLT model, optimizer and weights.

It downloads de-en.tgz (TED and WIT3; CC BY-NC-ND 3.0) into data/iwslt14. No hash is published.

Published BLEU, AR / NAR (Table II). It is tokenized and lowercased.
                    DE-EN           EN-DE
    ar / cmlm       35.01 / 31.54   28.91 / 23.74
    disco                   30.64           22.68
    dcmcl           36.38 / 33.66   29.40 / 26.33
    dcmcl-disco     35.87 / 32.62   29.60 / 26.04

The paper trains on the 160K lowercased pairs that fairseq's script makes, with Moses tokens and
BPE. This recipe makes the same splits with sacremoses, and uses SentencePiece. So its model reads
and writes lowercased Moses tokens, and its sacreBLEU is of such text too.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import IWSLT, Config, DataConfig, Download
from collab_nmt.config.presets import make_dcmcl_config

ARCHIVE_URL = "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz"


def get_config() -> Config:
    data = DataConfig(
        source_lang="de",
        target_lang="en",
        train="iwslt14:train",
        valid="iwslt14:valid",
        test="iwslt14:test",
        dir="data/iwslt14",
        vocab_size=10_000,
        convention="tokenized",
        downloads=(Download(ARCHIVE_URL, None),),
    )
    return make_dcmcl_config(data, IWSLT, dropout=0.3, steps=100_000, tokens_per_batch=8192)
