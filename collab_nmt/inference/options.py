"""Validates decoding options against a model, and fills in its defaults."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from collab_nmt import nar
from collab_nmt.config import Config, DecodeConfig, ModelConfig
from collab_nmt.config.overrides import Setting, apply_overrides
from collab_nmt.config.schema import MAX_BEAM
from collab_nmt.errors import UserError

_OPTIONAL_NAR_OPTIONS = (
    "length_prior",
    "doubt_neighbours",
    "refined_lengths",
    "path_search",
    "bigram_weight",
)
_DECODER_BY_OPTION = dict.fromkeys(("beam", "sampling", "speculative"), "ar") | dict.fromkeys(
    ("iterations", "length_beam", *_OPTIONAL_NAR_OPTIONS, "rerank"),
    "nar",
)
# Names that users may pass as options, and what to use instead.
_ALTERNATIVES = {
    "beam_size": "beam",
    "num_beams": "beam",
    "nbest": "Translator.nbest(lines, count)",
    "precision": "Translator.load(folder, precision)",
}


def parse_segment(value: object) -> bool:
    """Parses `segment` like a boolean setting, so that the string "false" is not true."""
    return value is None or Setting("segment", True, bool, "", 0, 1).parse(value)


def resolve_options(
    config: Config,
    decoder: str | None,
    options: Mapping[str, Any],
    nbest: int = 1,
    has_rescorer: bool = False,
) -> tuple[str, DecodeConfig]:
    """The decoder to use and its settings, defaults filled in. Options that are None are unset."""
    available = config.model.decoders
    decoder = decoder or available[0]
    if decoder not in available:
        raise UserError(
            f"this model (method {config.method}) has no '{decoder}' decoder. "
            f"It can decode with: {', '.join(available)}."
        )
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides.keys() & _ALTERNATIVES.keys():
        raise UserError(f"{name} is not a decoding option. Use {_ALTERNATIVES[name]}.")
    settings = apply_overrides(config.decode, overrides)
    for name in overrides:
        is_draft_option = name == "bigram_weight" and settings.speculative
        required = decoder if is_draft_option else _DECODER_BY_OPTION.get(name, decoder)
        if required != decoder and getattr(settings, name):
            remedy = f"Choose decoder={required}"
            if required not in available:
                remedy = "This model has none"
            raise UserError(f"{name} is an option of the {required} decoder. {remedy}.")
    if decoder == "nar":
        settings = _resolve_nar_settings(config.model, settings, overrides, has_rescorer)

    if not 1 <= nbest <= MAX_BEAM:
        raise UserError(f"nbest must be at least 1 and at most {MAX_BEAM}, not {nbest}.")
    for name in ("beam",) if decoder == "ar" else ("length_beam", "refined_lengths"):
        if 0 < (candidate_count := getattr(settings, name)) < nbest:
            if name in overrides:
                raise UserError(
                    f"nbest={nbest} cannot exceed {name}={candidate_count}. "
                    f"Raise {name}, or leave it unset."
                )
            settings = apply_overrides(settings, {name: nbest})
    if decoder == "nar" and supports_option(config.model, "path_search"):
        settings = _resolve_path_search(settings, has_rescorer)
    if decoder == "ar" and settings.sampling:
        has_beam = "beam" in overrides and settings.beam > 1
        if has_beam or nbest > 1 or (overrides.get("speculative") and settings.speculative):
            raise UserError(
                "sampling gives one translation. Leave beam, nbest and speculative unset."
            )
        settings = dataclasses.replace(settings, beam=1, speculative=False)
    if decoder == "ar" and settings.speculative:
        _check_speculative(config, settings, overrides, nbest)
        settings = dataclasses.replace(settings, beam=1, shortlist=False)
    return decoder, settings


def count_candidates(decoder: str, settings: DecodeConfig) -> int:
    """The most candidates that a search with resolved `settings` returns."""
    if decoder == "ar":
        return settings.beam
    return min(settings.length_beam or 1, settings.refined_lengths or MAX_BEAM)


def supports_option(model: ModelConfig, option: str) -> bool:
    return bool(model.nar) and f"decode.{option}" in nar.get_decoder(model.nar).supported_settings


def _check_speculative(
    config: Config, settings: DecodeConfig, overrides: Mapping[str, Any], nbest: int
) -> None:
    if not supports_option(config.model, "speculative"):
        raise UserError(
            f"speculative needs a NAR decoder that drafts, and this model ({config.method}) has "
            "none. Train one with the method combined-dag."
        )
    if "shortlist" in overrides and settings.shortlist:
        raise UserError("speculative searches the full vocabulary. Leave shortlist unset.")
    if nbest > 1 or ("beam" in overrides and settings.beam > 1):
        raise UserError(
            "speculative is a greedy search. Leave beam and nbest unset, or set speculative=false."
        )


def _resolve_path_search(settings: DecodeConfig, has_rescorer: bool) -> DecodeConfig:
    name, has_one_candidate = settings.path_search, settings.length_beam == 1
    if name == "auto":  # AR finds a better translation among candidates of different lengths.
        name = "viterbi" if has_one_candidate or settings.rerank or has_rescorer else "beam"
    if name == "lookahead" and not has_one_candidate:
        raise UserError(
            "path_search=lookahead finds one path, but nbest, length_beam, rerank and rescorer "
            "need several. Choose viterbi or beam."
        )
    return dataclasses.replace(settings, path_search=name)


def _resolve_nar_settings(
    model: ModelConfig, settings: DecodeConfig, overrides: Mapping[str, Any], has_rescorer: bool
) -> DecodeConfig:
    """Rejects `overrides` that would have no effect, and sets `iterations` and `length_beam`."""
    is_ranked_by_ar = settings.rerank or has_rescorer
    if settings.rerank and not model.ar:
        raise UserError("rerank needs an AR decoder, and this model has none. Set rescorer.")
    if "length_penalty" in overrides and not is_ranked_by_ar:
        raise UserError("length_penalty applies to AR scores. With decoder=nar, set rerank.")
    if "length_prior" in overrides and is_ranked_by_ar:
        raise UserError(
            "length_prior applies to NAR scores, which rerank and rescorer replace. Leave it unset."
        )
    for name in (*_OPTIONAL_NAR_OPTIONS, "shortlist"):
        is_enabled = name in overrides and getattr(settings, name) not in (0, "auto")
        if is_enabled and not supports_option(model, name):
            raise UserError(f"model.nar={model.nar} does not support {name}. Leave it unset.")
    is_iterative = supports_option(model, "iterations")
    if not is_iterative and (settings.iterations or 1) > 1:
        raise UserError(
            f"model.nar={model.nar} runs a single iteration, not iterations={settings.iterations}. "
            "To try several lengths, set length_beam."
        )
    if is_ranked_by_ar and "refined_lengths" not in overrides:  # AR gains from every candidate.
        settings = dataclasses.replace(settings, refined_lengths=0)
    has_several_candidates = is_iterative or is_ranked_by_ar or settings.path_search == "beam"
    return dataclasses.replace(
        settings,
        iterations=settings.iterations or (10 if is_iterative else 1),
        shortlist=settings.shortlist and supports_option(model, "shortlist"),
        length_beam=settings.length_beam or (5 if has_several_candidates else 1),
    )
