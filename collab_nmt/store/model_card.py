"""An export's model card, in Markdown."""

from collections.abc import Iterator
from typing import Any

import jax

from collab_nmt import __version__
from collab_nmt.config import Config
from collab_nmt.evaluate.summary import SYNTHETIC_NOTICE, format_test_results
from collab_nmt.model.transformer import Params

_CTRANSLATE2_USAGE = (
    "Load the directory with `ctranslate2.Translator`, and give it the SentencePiece pieces of "
    "`tokenizer.model`. Any scores below are those of collab_nmt's own search."
)


def iter_model_card_lines(
    config: Config, params: Params, vocab_size: int, results: dict[str, Any], is_native: bool
) -> Iterator[str]:
    data, model = config.data, config.model
    decoders = model.decoders if is_native else ("ar",)
    usage = "Run `collab-nmt decode --workdir=DIR`." if is_native else _CTRANSLATE2_USAGE
    yield "# Translation model\n"
    yield f"Exported by collab_nmt {__version__}. {usage}\n"
    fields = {
        "Languages": f"{data.source_lang} to {data.target_lang}"
        + ", and back" * (data.bidirectional and is_native),
        "Recipe and method": f"{config.recipe}, {config.method}",
        "Decoders": " and ".join("AR" if x == "ar" else f"NAR ({model.nar})" for x in decoders),
        "Parameters": is_native and f"{sum(x.size for x in jax.tree.leaves(params)):,}",
        "Vocabulary": f"{vocab_size:,} pieces",
        "Bigram counts": is_native and config.decode.bigram_weight and "of the training targets",
        "Shortlist": is_native and config.decode.shortlist and "from the training pairs",
        "Maximum length": f"{model.max_length} tokens",
        "Fine-tuned from": config.train.init_from,
        "Training data": data.train,
        "Validation data": data.valid or "sampled from the training data",
        "Test data": data.test,
        "Updates": results.get("step", "the run was unfinished"),
    }
    # Indented lines are a code block, so paths are not parsed as Markdown.
    yield from (f"    {name}: {' '.join(str(x).split())}" for name, x in fields.items() if x)
    test_scores = {name: x for name, x in results.get("test", {}).items() if name in decoders}
    yield from (f"    {line}" for line in format_test_results(test_scores))
    if data.is_synthetic:
        yield f"\n{SYNTHETIC_NOTICE}"
    yield ""
