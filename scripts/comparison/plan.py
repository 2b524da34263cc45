"""The experiments of the method comparison, their search options, and the published gains."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from collab_nmt.config import DecodeConfig, ModelConfig
from collab_nmt.config.sizing import PRESETS

type Settings = Mapping[str, Any]


class Experiment(NamedTuple):
    method: str
    overrides: Settings = MappingProxyType({})
    distilled: bool = False
    """Whether its targets are the translations of its group's `ar`."""

    @property
    def name(self) -> str:
        return self.method + self.suffix + "-distilled" * self.distilled

    @property
    def suffix(self) -> str:
        """The suffix that its name shares with the name of its NAR baseline."""
        return "-fertility" * (self.overrides.get("model.copy") == "fertility")


class ExperimentGroup(NamedTuple):
    recipe: str
    overrides: Settings
    experiments: list[Experiment]


_METHODS = ["ar", "cmlm", "disco", "nat", "dmcl-cmlm", "dmcl-nat", "shared", "dcmcl"]
_METHODS += ["dcmcl-disco", "dcmcl-hybrid", "combined", "dag", "combined-dag"]
_FERTILITY = {"model.copy": "fertility"}
_SINGLE_PASS = [
    Experiment("nat", distilled=True),
    Experiment("nat", _FERTILITY),
    Experiment("dmcl-nat", _FERTILITY),
    Experiment("combined", {"model.nar": "nat", **_FERTILITY}),
]
_LONG_DROPOUT = {"ar": 0.2, "cmlm": 0.1, "shared": 0.15, "dcmcl": 0.1, "combined": 0.075}
_LONG_DROPOUT |= {"combined-dag": 0.1}
_LONG = [Experiment(method, {"model.dropout": rate}) for method, rate in _LONG_DROPOUT.items()]
_TATOEBA_SETTINGS = PRESETS["tiny"].settings | {"model.size": "none", "optimizer.decay": "linear"}
_TATOEBA_SETTINGS |= {"train.steps": 3000, "train.validate_every": 500}

GROUPS = {
    "short": ExperimentGroup("multi30k", {}, [*map(Experiment, _METHODS), *_SINGLE_PASS]),
    "long": ExperimentGroup("multi30k", {"train.steps": 4000}, _LONG),
    "tatoeba": ExperimentGroup(
        "custom", _TATOEBA_SETTINGS, [*map(Experiment, ("ar", "cmlm", "combined", "combined-dag"))]
    ),
}

PUBLISHED_GAINS = {
    # DCMCL's Tables II and VII: IWSLT14 DE-EN, and WMT14 DE-EN for the hybrid.
    ("shared", "ar"): -0.40,
    ("shared", "nar"): 1.03,
    ("dcmcl", "ar"): 1.37,
    ("dcmcl", "nar"): 2.12,
    ("dcmcl-disco", "ar"): 0.86,
    ("dcmcl-disco", "nar"): 1.98,
    ("dcmcl-hybrid", "ar"): 1.09,
    ("dcmcl-hybrid", "nar"): 1.54,
    # DMCL's Tables 1 and 4: WMT16 RO-EN.
    ("dmcl-nat", "nar"): 4.01,
    ("dmcl-nat-fertility", "nar"): 4.01,
    ("dmcl-cmlm", "nar"): 0.65,
}
"""The papers' gains in BLEU over the same decoder trained alone."""


def get_searches(model: ModelConfig) -> dict[str, dict[str, Any]]:
    """The decoding options by label. They are the same for every method, whatever its defaults."""
    base_options = {"decoder": "nar", "doubt_neighbours": model.nar == "cmlm", "refined_lengths": 0}
    if model.nar == "dag":
        base_options["bigram_weight"] = DecodeConfig().bigram_weight
    nar_options = base_options | {"length_prior": 0 if model.nar == "dag" else 0.5}
    options_by_label: dict[str, dict[str, Any]] = {"AR": {"decoder": "ar"}} if model.ar else {}
    if model.ar and model.nar == "dag":
        options_by_label["AR, greedy"] = {"decoder": "ar", "beam": 1}
        options_by_label["AR, speculative"] = {"decoder": "ar", "speculative": True}
    if model.nar:
        options_by_label["NAR"] = nar_options
    if model.nar in ("cmlm", "disco"):
        options_by_label["NAR, 4 passes"] = nar_options | {"iterations": 4}
        options_by_label["NAR, 1 pass"] = nar_options | {"iterations": 1, "length_beam": 1}
    if model.nar and model.ar:
        options_by_label["NAR, reranked"] = base_options | {"rerank": True}
    return options_by_label
