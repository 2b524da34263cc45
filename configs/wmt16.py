"""WMT16 English to Romanian with DCMCL's base model, optimizer and weights, on raw data.

It downloads 290 MB into data/wmt16, validates on newsdev2016 and tests on newstest2016. TFDS's
URL for SETIMES is dead, so en-ro.tmx.gz (v2) comes from OPUS's object storage, and is checked
against TFDS's SHA-256. OPUS lists the same file size as TFDS, but we have not fetched that URL.

Published BLEU, AR / NAR (Table II). It is tokenized, and Romanian probably lacks its diacritics,
which puts it several points above sacreBLEU.
                    EN-RO           RO-EN
    ar / cmlm       35.20 / 32.86   34.30 / 32.87
    disco                   32.34           32.25
    dcmcl           35.85 / 33.76   35.15 / 33.93
    dcmcl-disco     35.53 / 32.94   34.87 / 33.24
    dcmcl-hybrid    36.25 / 34.34   35.62 / 34.51

The paper trains on a preprocessed copy of the 610K pairs, with BPE. This recipe takes the raw
text through SentencePiece, and keeps the diacritics.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import BASE, Config, DataConfig, Download
from collab_nmt.config.presets import make_dcmcl_config

SETIMES = Download(
    "https://object.pouta.csc.fi/OPUS-SETIMES/v2/tmx/en-ro.tmx.gz",
    "56bfaa2a8c8bdfccb7b50cc926067e2291347d807004e81faab8762ddbf26302",
)


def get_config() -> Config:
    data = DataConfig(
        source_lang="en",
        target_lang="ro",
        train="tfds:wmt16_translate/ro-en:train",
        valid="tfds:wmt16_translate/ro-en:validation",
        test="tfds:wmt16_translate/ro-en:test",
        dir="data/wmt16",
        unescape=True,
        vocab_size=32_000,
        convention="wmt16",
        downloads=(SETIMES,),
    )
    return make_dcmcl_config(data, BASE, dropout=0.3, steps=300_000, tokens_per_batch=65_536)
