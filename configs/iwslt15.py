"""IWSLT15 English to Vietnamese with DCMCL's IWSLT model, optimizer and weights.

It downloads Luong and Manning's tokenized files into data/iwslt15, and unescapes their entities. So
its model reads and writes Moses tokens, and its sacreBLEU is of such text too.

Published BLEU, AR / NAR (Table II). It is tokenized and cased.
                    EN-VI           VI-EN
    ar / cmlm       30.00 / 25.40   28.78 / 24.70
    disco                   23.77           24.07
    dcmcl           30.69 / 27.86   29.18 / 27.68
    dcmcl-disco     30.66 / 27.37   29.18 / 26.09

The paper trains on the same 130K pairs, with BPE. This recipe uses SentencePiece.
We have not reproduced these scores, and none is published for combined.
"""

from collab_nmt.config import IWSLT, Config, DataConfig, Download
from collab_nmt.config.presets import make_dcmcl_config

BASE_URL = "https://nlp.stanford.edu/projects/nmt/data/iwslt15.en-vi/"
SHA256 = {
    "train.en": "c26dfeed74b6bf3752f5ca552f2412456f0de153f7c804df8717931fb3a5c78a",
    "train.vi": "707206edf2dc0280273952c7b70544ea8a1363aa69aaeb9d70514b888dc3067d",
    "tst2012.en": "b8fbcd0d4199d41276421d1f7228298df67dd9e2c5c134c2ee8cdf3ec27801e2",
    "tst2012.vi": "01004078b3f36b0c46e81b65fc6851230b3c823405c76d1d82ef3b786b512ff0",
    "tst2013.en": "3860ce60bc5b85d96cc2d3d580cf1bc9d62440e939c1b964676d3607c4e8f1df",
    "tst2013.vi": "29af16842808da2812b8fd4d47fc05d082ba870e60ab7755090ad04b380994cd",
}


def get_config() -> Config:
    data = DataConfig(
        source_lang="en",
        target_lang="vi",
        train="train",
        valid="tst2012",
        test="tst2013",
        dir="data/iwslt15",
        unescape=True,
        vocab_size=10_000,
        convention="tokenized",
        downloads=tuple(Download(BASE_URL + name, sha) for name, sha in SHA256.items()),
    )
    return make_dcmcl_config(data, IWSLT, dropout=0.3, steps=100_000, tokens_per_batch=8192)
