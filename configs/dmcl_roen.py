"""WMT16 Romanian to English with DMCL's model and optimizer.

It downloads 290 MB into data/wmt16, validates on newsdev2016 and tests on newstest2016. TFDS's
URL for SETIMES is dead, so en-ro.tmx.gz (v2) comes from OPUS's object storage, and is checked
against TFDS's SHA-256. OPUS lists the same file size as TFDS, but we have not fetched that URL.

Published BLEU (Tables 1 and 4; its convention is not stated, and we take it to be tokenized, with
Romanian lacking its diacritics). In brackets: five lengths, rescored by an AR model.
                    RO-EN           EN-RO
    ar              36.64           34.65
    cmlm            35.22           32.96
    dmcl-cmlm       35.87
    nat             26.46 (28.83)   25.32 (27.07)
    dmcl-nat        30.47 (33.27)   28.81 (31.76)

The paper trains on a subset of 220K pairs that cannot be identified, with BPE, and its NAT copies
by fertility (model.copy=fertility). This recipe takes all 610K pairs through SentencePiece.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import Config, DataConfig, Download
from collab_nmt.config.presets import make_dmcl_config

SETIMES = Download(
    "https://object.pouta.csc.fi/OPUS-SETIMES/v2/tmx/en-ro.tmx.gz",
    "56bfaa2a8c8bdfccb7b50cc926067e2291347d807004e81faab8762ddbf26302",
)


def get_config() -> Config:
    data = DataConfig(
        source_lang="ro",
        target_lang="en",
        train="tfds:wmt16_translate/ro-en:train",
        valid="tfds:wmt16_translate/ro-en:validation",
        test="tfds:wmt16_translate/ro-en:test",
        dir="data/wmt16",
        unescape=True,
        vocab_size=32_000,
        convention="wmt16",
        downloads=(SETIMES,),
    )
    return make_dmcl_config(data, steps=60_000)
