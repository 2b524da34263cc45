"""BLEU and chrF, computed by sacreBLEU on raw text."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import TypedDict

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from collab_nmt.errors import UserError, make_unknown_name_error
from collab_nmt.text.languages import get_base_language

log = logging.getLogger(__name__)

_NOT_NFC_WARNING = (
    "%d lines of the %s are not in composed Unicode (NFC). "
    "sacreBLEU treats the composed and decomposed forms of a letter as different."
)
_TOKENIZER_FALLBACK_WARNING = (
    "The default BLEU tokenizer does not suit the reference's script, so '%s' is used. "
    "Give --target_lang or --tokenize to choose another."
)

_TOKENIZERS_BY_LANGUAGE = (
    {"ja": "ja-mecab", "ko": "ko-mecab"}
    | dict.fromkeys(("zh", "yue", "wuu", "lzh"), "zh")
    | dict.fromkeys(("th", "lo", "km", "my", "shn", "bo", "dz"), "char")
)
_HAN_CHARACTER = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese, kana, Yi, Javanese and Hangul.
_OTHER_UNSPACED_CHARACTER = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\u3040-\u30ff\ua000-\ua4cf"
    "\ua980-\ua9ff\uaa60-\uaadf\uac00-\ud7af]"
)


class Scores(TypedDict):
    bleu: float
    bleu_signature: str
    chrf: float
    chrf_signature: str


def make_chrf_metric(with_word_ngrams: bool = False) -> CHRF:
    """chrF or, with word unigrams and bigrams as in DCMCL's Table V, chrF++."""
    return CHRF(word_order=2 if with_word_ngrams else 0)


def select_bleu_tokenizer(language: str, references: Sequence[str] = ()) -> str:
    """The sacreBLEU tokenizer for `language`, or else for the script of `references`.

    sacreBLEU's default splits at spaces, which gives 0 for a script that has none between words.
    """
    if name := _TOKENIZERS_BY_LANGUAGE.get(get_base_language(language)):
        return name
    text = "".join(references)
    han_count = len(_HAN_CHARACTER.findall(text))
    other_count = len(_OTHER_UNSPACED_CHARACTER.findall(text))
    if 4 * (han_count + other_count) <= len(text):
        return BLEU.TOKENIZER_DEFAULT
    name = "zh" if han_count > 10 * other_count else "char"
    log.warning(_TOKENIZER_FALLBACK_WARNING, name)
    return name


def make_bleu_metric(
    language: str, references: Sequence[str] = (), tokenize: str | None = None
) -> BLEU:
    """BLEU with the tokenizer named `tokenize`, or else that of `select_bleu_tokenizer`."""
    name = tokenize or select_bleu_tokenizer(language, references)
    if name not in BLEU.TOKENIZERS:
        raise make_unknown_name_error("tokenizer", name, BLEU.TOKENIZERS)
    try:
        return BLEU(tokenize=name)
    except RuntimeError:
        extra = name.removesuffix("-mecab")
        raise UserError(
            f"BLEU's tokenizer '{name}' is not installed. Run: pip install 'sacrebleu[{extra}]'"
        ) from None


def compute_scores(
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str,
    tokenize: str | None = None,
    extra_references: Sequence[Sequence[str]] = (),
) -> Scores:
    """Each of `extra_references` is another complete reference, line for line."""
    reference_sets = [references, *extra_references]
    named_texts = [("translation", hypotheses), *(("reference", lines) for lines in reference_sets)]
    for name, lines in named_texts:
        if decomposed_count := sum(not unicodedata.is_normalized("NFC", line) for line in lines):
            log.warning(_NOT_NFC_WARNING, decomposed_count, name)
    bleu, chrf = make_bleu_metric(language, references, tokenize), make_chrf_metric()
    return Scores(
        bleu=bleu.corpus_score(hypotheses, reference_sets).score,
        bleu_signature=str(bleu.get_signature()),
        chrf=chrf.corpus_score(hypotheses, reference_sets).score,
        chrf_signature=str(chrf.get_signature()),
    )


def format_scores(scores: Scores) -> str:
    return (
        f"BLEU {scores['bleu']:.2f} ({scores['bleu_signature']})\n"
        f"chrF {scores['chrf']:.2f} ({scores['chrf_signature']})"
    )
