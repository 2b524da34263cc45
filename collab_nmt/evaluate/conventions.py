"""The papers' tokenised BLEU. It is for comparison with their tables, and is not sacreBLEU."""

import re
import unicodedata
from collections.abc import Sequence

from sacrebleu.metrics.bleu import BLEU

from collab_nmt.errors import UserError
from collab_nmt.text.languages import get_base_language
from collab_nmt.text.tokenizer import make_moses_tokenizer

CONVENTIONS = {
    "tokenized": "text that is already tokenised, as it stands",
    "moses": "Moses tokens, cased",
    "wmt14": "Moses tokens, cased, hyphenated compounds split",
    "iwslt14": "Moses tokens, lowercased",
    "wmt16": "Moses tokens, cased, Romanian without diacritics",
}
_DIACRITIC = re.compile("[\u0300-\u036f]")


def describe_convention(convention: str) -> str:
    return f"convention {convention}: {CONVENTIONS[convention]}; not sacreBLEU"


def tokenize_lines(lines: Sequence[str], convention: str, language: str) -> list[str]:
    if convention == "tokenized":
        return list(lines)
    if not language:
        raise UserError(f"the {convention} convention depends on the language. Give --target_lang.")
    language = get_base_language(language)
    if convention == "wmt16" and language == "ro":
        lines = [_DIACRITIC.sub("", unicodedata.normalize("NFD", line)) for line in lines]
    lines = list(map(make_moses_tokenizer(language), lines))
    if convention == "wmt14":
        return [re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in lines]
    return [line.lower() for line in lines] if convention == "iwslt14" else lines


def compute_tokenized_bleu(
    hypotheses: Sequence[str],
    references: Sequence[str],
    convention: str,
    language: str,
    extra_references: Sequence[Sequence[str]] = (),
) -> float:
    """Unsmoothed BLEU over white-space tokens, as Moses' multi-bleu.perl computes it."""
    texts = hypotheses, references, *extra_references
    hypotheses, *reference_sets = (tokenize_lines(lines, convention, language) for lines in texts)
    metric = BLEU(tokenize="none", smooth_method="none", force=True)
    return metric.corpus_score(hypotheses, reference_sets).score
