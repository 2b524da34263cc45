"""The named methods.

A recipe describes `combined`. Every other method overrides its decoders, and the training
settings that its paper specifies. All methods keep the recipe's decode settings, so that their
scores are comparable.
"""

import dataclasses
from typing import Any

from collab_nmt.config.overrides import apply_overrides
from collab_nmt.config.schema import Config
from collab_nmt.errors import make_unknown_name_error

COUPLING_TERMS = ("mutual_ar", "mutual_nar", "contrastive_ar", "contrastive_nar")
COUPLING_KEYS = tuple(f"objective.{term}" for term in COUPLING_TERMS)

_AS_PUBLISHED = {"objective.coupling_ramp": 0, "objective.glance": 0.0}
_AS_PUBLISHED |= {"objective.gate_ar": False, "objective.gate_nar": False}
_UNCOUPLED = dict.fromkeys(COUPLING_KEYS, 0.0)
_NO_HINT = {"hint.share": 0.0, "hint.steps": None}
_PAPER_HINT = {"hint.share": 0.5, "hint.steps": None}
_SINGLE_DECODER = _AS_PUBLISHED | _UNCOUPLED | _NO_HINT | {"model.ar": False, "model.hybrid": False}
_BOTH_DECODERS = {"model.ar": True, "model.nar": "cmlm", "model.hybrid": False}
_DCMCL = _AS_PUBLISHED | dict.fromkeys(COUPLING_KEYS, 1.0) | _NO_HINT | _BOTH_DECODERS
_DAG = _NO_HINT | {"model.nar": "dag", "objective.glance": 0.5, "objective.glance_end": 0.1}
_DAG |= {"objective.glance_share": 0.5}
_DAG_COUPLING = {
    "objective.mutual_ar": 0.0,
    "objective.mutual_nar": 0.5,
    "objective.contrastive_ar": 0.1,
    "objective.contrastive_nar": 0.1,
    "objective.gate_ar": True,
    "objective.gate_nar": False,
}

METHODS: dict[str, dict[str, Any]] = {
    "ar": _SINGLE_DECODER | {"model.ar": True, "model.nar": None},
    "cmlm": _SINGLE_DECODER | {"model.nar": "cmlm"},
    "disco": _SINGLE_DECODER | {"model.nar": "disco"},
    "nat": _SINGLE_DECODER | {"model.nar": "nat"},
    "dag": _SINGLE_DECODER | _DAG,
    "dmcl-cmlm": _SINGLE_DECODER | _PAPER_HINT | {"model.nar": "cmlm"},
    "dmcl-nat": _SINGLE_DECODER | _PAPER_HINT | {"model.nar": "nat", "hint.score_revealed": True},
    "shared": _DCMCL | _UNCOUPLED,
    "dcmcl": _DCMCL,
    "dcmcl-disco": _DCMCL | {"model.nar": "disco"},
    "dcmcl-hybrid": _DCMCL | {"model.hybrid": True},
    "combined": {},
    "combined-dag": _BOTH_DECODERS | _DAG | _DAG_COUPLING,
}
_OWN_METHODS = ("combined", "dag", "combined-dag")  # Neither paper has them.


def apply_method(config: Config, method: str) -> Config:
    if method not in METHODS:
        raise make_unknown_name_error("method", method, METHODS)
    paper_settings = {} if method in _OWN_METHODS else config.paper_settings
    config = apply_overrides(config, {**METHODS[method], **paper_settings})
    return dataclasses.replace(config, method=method, paper_settings=paper_settings)
