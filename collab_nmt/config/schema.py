"""Every setting, with its default, its help text and its range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Positions = Literal["sinusoidal", "learned"]
Selection = Literal["all", "random", "high-inter", "high-union", "low-inter", "low-union"]
Schedule = Literal["loss", "fixed", "linear", "sqrt", "ladder", "exponent"]
Convention = Literal["none", "tokenized", "moses", "wmt14", "iwslt14", "wmt16"]
PathSearch = Literal["auto", "lookahead", "viterbi", "beam"]
ModelSize = Literal["none", "auto", "tiny", "small", "iwslt", "base", "big"]
Precision = Literal["float32", "bfloat16"]
DecodePrecision = Literal[Precision, "int8"]

MAX_BEAM = 256
CORPUS_KEYS = ("data.train", "data.valid", "data.test", "data.monolingual")

VALUES_WHEN_ABSENT: dict[str, Any] = {
    "data.reader_version": 1,
    "data.relative_ratio": False,
    "data.filter_copies": False,
    "data.placeholder_share": 0.0,
    "data.bidirectional": False,
    "model.size": "none",
    "objective.glance_share": 1.0,
    "decode.refined_lengths": 0,
    "decode.bigram_weight": 0.0,
    "decode.shortlist": False,
    "decode.sampling": 0,
}
"""The value of each setting for a stored run that lacks it, where a recipe has another.

A resumed run keeps its stored values of these settings, unless they are overridden.
"""


def setting(default: Any, help: str, minimum: float = 0, maximum: float = math.inf) -> Any:
    """A dataclass field with a help text. A numeric value must lie in [minimum, maximum]."""
    return field(default=default, metadata={"help": help, "minimum": minimum, "maximum": maximum})


def split_names(spec: str) -> list[str]:
    """The items of a comma-separated list."""
    return list(filter(None, map(str.strip, spec.split(","))))


class Download(NamedTuple):
    url: str
    sha256: str | None
    """None if the publisher provides no checksum."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class DataConfig:
    source_lang: str = setting("", "Source language code, and the suffix of its files.")
    target_lang: str = setting("", "Target language code, and the suffix of its files.")
    train: str = setting("", "Training corpora, comma-separated: file, prefix or tfds:NAME:SPLIT.")
    valid: str = setting("", "Validation corpus. Default: sampled from the training corpus.")
    test: str = setting("", "Test corpus, scored once at the end. Optional.")
    weights: str = setting("", "How often an epoch has each corpus of data.train, such as 1,2.5.")
    bidirectional: bool = setting(False, "Train both directions in one model.")
    monolingual: str = setting("", "Target-language files to back-translate, comma-separated.")
    reverse_model: str = setting("", "A run that translates data.monolingual. Default: train one.")
    columns: str = setting("", "The columns of tables without a header, in order: en,de.")
    encoding: str = setting("UTF-8", "Encoding of corpus text files without a byte-order mark.")
    reader_version: int = setting(2, "Corpus reader version of a run. Do not change it.", 1, 2)
    dir: str = setting(".", "Directory that is searched for corpora, and holds downloads.")
    cache: str = setting("", "Cache directory for prepared data. Default: the user's cache.")
    unescape: bool = setting(False, "Unescape Moses entities, such as &apos;, in all splits.")
    max_ratio: float | None = setting(4.0, "Maximum length ratio of a training pair.", 1)
    relative_ratio: bool = setting(True, "Make data.max_ratio relative to the median length ratio.")
    filter_copies: bool = setting(True, "Drop training pairs whose target equals their source.")
    vocab_size: int = setting(8000, "Maximum size of the joint vocabulary.", 300, 1_000_000)
    placeholder_share: float = setting(
        0.1, "Fraction of training pairs that get a copy with placeholders for spans.", maximum=1
    )
    alignments: str = setting("", "Pharaoh word alignments for fertilities. Default: run eflomal.")
    convention: Convention = setting("none", "A paper's tokenized BLEU to report beside sacreBLEU.")
    downloads: tuple[Download, ...] = ()

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def target_languages(self) -> tuple[str, ...]:
        return self.languages[::-1] if self.bidirectional else (self.target_lang,)

    @property
    def corpus_weights(self) -> list[float]:
        """One for each corpus of `train`."""
        if not self.weights:
            return [1.0] * len(split_names(self.train))
        return list(map(float, self.weights.split(",")))

    @property
    def is_synthetic(self) -> bool:
        return "synthetic:" in self.train + self.valid + self.test


@dataclass(frozen=True)
class ModelConfig:
    size: ModelSize = setting("none", "A preset. With one, unset settings follow from the corpus.")
    layers: int = setting(3, "Layers in the encoder.", 1)
    decoder_layers: int | None = setting(None, "Layers in each decoder. Default: model.layers.", 1)
    width: int = setting(128, "Size of embeddings and hidden states.", 2)
    ffn: int = setting(512, "Hidden size of the feed-forward blocks.", 1)
    heads: int = setting(4, "Attention heads.", 1)
    dropout: float = setting(0.1, "Dropout on embeddings and residual branches.", maximum=0.9)
    norm: Literal["pre", "post"] = setting("pre", "Layer norm before or after each block.")
    max_length: int = setting(128, "Maximum sentence length in tokens, including EOS.", 8, 2048)
    ar: bool = setting(True, "Whether there is an autoregressive decoder.")
    nar: str | None = setting("cmlm", "The non-autoregressive decoder, or none.")
    copy: Literal["uniform", "fertility"] = setting("uniform", "How NAT copies the source.")
    upsampling: float | None = setting(
        None, "DAG vertices per source token. Default: from the corpus's length ratio.", 1, 8
    )
    hybrid: bool = setting(False, "Use both decoders' combined states as the teacher of each.")
    share_encoder: bool = setting(True, "One encoder and embedding table for both decoders.")
    tie_output: bool = setting(True, "Tie the output projections to the embedding table.")
    tie_hybrid_output: bool = setting(True, "Apply model.tie_output to the hybrid teacher too.")
    encoder_positions: Positions = setting("sinusoidal", "Position embeddings of the encoder.")
    ar_positions: Positions = setting("sinusoidal", "Position embeddings of the AR decoder.")
    nar_positions: Positions = setting("learned", "Position embeddings of the NAR decoder.")

    @property
    def decoder_depth(self) -> int:
        return self.decoder_layers or self.layers

    @property
    def decoders(self) -> tuple[str, ...]:
        is_enabled = {"ar": self.ar, "nar": self.nar is not None}
        return tuple(name for name in is_enabled if is_enabled[name])


TINY = ModelConfig()
SMALL = ModelConfig(width=256, ffn=1024)
IWSLT = ModelConfig(layers=6, width=512, ffn=1024, heads=4, max_length=256)
BASE = ModelConfig(layers=6, width=512, ffn=2048, heads=8, max_length=256)
BIG = ModelConfig(layers=6, width=1024, ffn=4096, heads=16, max_length=256)


@dataclass(frozen=True)
class ObjectiveConfig:
    label_smoothing: float = setting(0.1, "Label smoothing of the cross-entropy.", maximum=0.9)
    length: float = setting(0.1, "Weight of the length predictor's loss.")
    fertility: float = setting(1.0, "Weight of the fertility predictor's loss.")
    mask_ratio: float | None = setting(None, "Fixed fraction of tokens that CMLM masks.", maximum=1)
    glance: float = setting(0.0, "Target tokens revealed per NAR error (glancing).", maximum=0.9)
    glance_end: float | None = setting(
        None, "The value that objective.glance reaches, linearly, when glancing ends.", maximum=0.9
    )
    glance_share: float = setting(1.0, "Fraction of train.steps with glancing.", 0.01, 1)
    glance_schedule: Literal["errors", "hint"] = setting(
        "errors", "What sets how much glancing reveals: the errors, or the hint's mask ratio."
    )
    mutual_ar: float = setting(1.0, "Weight of mutual learning with AR as the student.")
    mutual_nar: float = setting(1.0, "Weight of mutual learning with NAR as the student.")
    contrastive_ar: float = setting(1.0, "Weight of contrastive learning with AR as the student.")
    contrastive_nar: float = setting(1.0, "Weight of contrastive learning with NAR as the student.")
    coupling: float = setting(1.0, "DCMCL's lambda: scales mutual and contrastive weights.", 1e-6)
    coupling_ramp: int = setting(30_000, "Updates of linear warm-up for objective.coupling.")
    gate_ar: bool = setting(False, "Teach AR only where its teacher rates the target token higher.")
    gate_nar: bool = setting(False, "Teach NAR only where the next token is not visible to it.")
    selection: Selection = setting("all", "Which of the predicted tokens get mutual learning.")
    negatives: Literal["group", "batch"] = setting(
        "group", "The sentences that are each other's contrastive negatives."
    )
    group_rows: int = setting(4, "Packed rows in a group of contrastive negatives.", 1)
    detach_teacher: bool = setting(True, "Stop the coupling terms' gradient to their teacher.")

    @property
    def has_batch_negatives(self) -> bool:
        return self.negatives == "batch" and bool(self.contrastive_ar or self.contrastive_nar)


# Tuned on small corpora, with the tiny model.
LIGHT_OBJECTIVE = ObjectiveConfig(
    mutual_ar=0.5,
    contrastive_ar=0.1,
    contrastive_nar=0.1,
    coupling_ramp=1000,
    gate_ar=True,
    gate_nar=True,
    glance=0.5,
)


@dataclass(frozen=True)
class HintConfig:
    share: float = setting(0.5, "Fraction of train.steps with the hint; 0 for none.", maximum=0.95)
    steps: int | None = setting(None, "Updates with the hint. Overrides hint.share.")
    schedule: Schedule = setting("loss", "Schedule of the hint's mask ratio.")
    min_ratio: float = setting(0.5, "Initial mask ratio, c0; constant under `fixed`.", 0.01, 1)
    loss_min: float = setting(1.5, "Nats per token at which the hint is fully masked.", 1e-6)
    loss_min_from: str = setting("", "A finished AR run whose training loss replaces loss_min.")
    score_revealed: bool = setting(False, "Include the tokens that the hint reveals in the loss.")


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adam", "muon"] = setting("adam", "Optimizer. Muon updates layer matrices only.")
    learning_rate: float = setting(5e-4, "Peak learning rate.", 1e-12)
    warmup: int = setting(4000, "Updates of linear warm-up.", 1)
    decay: Literal["inverse_sqrt", "linear", "constant"] = setting(
        "inverse_sqrt", "The rate after warm-up. `constant` ends with a linear cooldown."
    )
    cooldown: float = setting(0.4, "The cooldown's fraction of a constant schedule.", maximum=0.9)
    beta1: float = setting(0.9, "Decay rate of the first moment (momentum).", maximum=0.9999)
    beta2: float = setting(0.98, "Decay rate of Adam's second moment.", maximum=0.99999)
    weight_decay: float = setting(0.0, "Decoupled weight decay on matrices.")
    clip_norm: float | None = setting(
        1.0, "Global norm at which gradients are clipped, or none.", 1e-6
    )


@dataclass(frozen=True)
class TrainConfig:
    steps: int = setting(10_000, "Number of optimizer updates.", 1)
    epochs: float | None = setting(None, "Passes over the corpus, instead of train.steps.", 1e-6)
    tokens_per_batch: int = setting(2048, "Global batch size: target tokens per update.", 1)
    tokens_per_pass: int | None = setting(
        None, "Microbatch size: target tokens per device. Default: from its memory.", 1
    )
    weight_shards: int = setting(1, "FSDP shards of weights and optimizer state; 0 is all devices.")
    remat: bool = setting(False, "Rematerialize layers (gradient checkpointing) to save memory.")
    precision: Literal["auto", Precision] = setting("auto", "Matmul dtype. Weights stay float32.")
    fused_attention: bool = setting(True, "Use cuDNN fused attention where it is supported.")
    init_from: str = setting("", "A run or an export to fine-tune, with its vocabulary and sizes.")
    log_every: int = setting(50, "Updates between rows of metrics.jsonl.", 1)
    validate_every: int = setting(1000, "Updates between validations.", 1)
    checkpoint_every: int = setting(1000, "Updates between checkpoints.", 1)
    keep_best: int = setting(5, "Best checkpoints to keep and average.", 1)
    average_within: float | None = setting(2.0, "Average checkpoints within this BLEU of the best.")
    patience: int = setting(10, "Early stopping: validations without improvement; 0 disables it.")


@dataclass(frozen=True)
class DecodeConfig:
    exact_spans: bool = setting(True, "Keep numbers, URLs, format placeholders and tags unchanged.")
    beam: int = setting(4, "AR beam size; 1 is greedy.", 1, MAX_BEAM)
    length_penalty: float = setting(1.0, "Exponent of AR length normalization.", maximum=10)
    sampling: int = setting(0, "Sample each AR token from this many best; 0 is off.", 0, MAX_BEAM)
    speculative: bool = setting(False, "Greedy AR search that verifies the DAG's drafts.")
    shortlist: bool = setting(False, "Search only frequent tokens and the source's translations.")
    iterations: int | None = setting(None, "NAR iterations. Default: 10; NAT and DAG, 1.", 1, 2048)
    length_beam: int | None = setting(
        None, "NAR candidates. Default: 5; NAT and DAG without rescoring, 1.", 1, MAX_BEAM
    )
    path_search: PathSearch = setting(
        "auto", "DAG search. auto: viterbi, or beam for n-best lists."
    )
    bigram_weight: float = setting(
        0.3, "Weight of the training targets' bigram statistics in a DAG search.", maximum=3
    )
    length_prior: float = setting(0.0, "Weight of the NAR length log-probability.", maximum=10)
    doubt_neighbours: bool = setting(False, "Remask adjacent tokens from the same iteration first.")
    refined_lengths: int = setting(
        0, "Candidates that Mask-Predict keeps after its first iteration; 0 is all.", 0, MAX_BEAM
    )
    rerank: bool = setting(False, "Rerank the NAR candidates with the AR decoder.")
    batch_size: int | None = setting(
        None, "Sentences that a device decodes at one time. Default: from the device.", 1, 65_536
    )


@dataclass(frozen=True)
class Config:
    recipe: str = ""
    method: str = "combined"
    seed: int = setting(0, "Seed of the weights, data order, masks and dropout.", maximum=2**31 - 1)
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    hint: HintConfig = HintConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    sizing: str = field(default="", compare=False)
    """What `model.size` has chosen, and why."""
    automatic_keys: frozenset[str] = field(default=frozenset(), compare=False)
    """The settings that `model.size` chooses. They are not stored."""
    paper_settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The overrides that the papers' methods apply to this recipe. They are not stored."""
    overridden_keys: frozenset[str] = field(default=frozenset(), compare=False)
    """The settings that the user overrode. They are not stored."""

    @property
    def hint_steps(self) -> int:
        """The number of updates, from the first, that have the hint."""
        if self.hint.steps is not None:
            return self.hint.steps
        return int(self.hint.share * self.train.steps)

    @property
    def glancing_steps(self) -> int:
        """The number of updates, from the first, that have glancing if it is enabled."""
        return math.ceil(self.objective.glance_share * self.train.steps)

    @property
    def curriculum_steps(self) -> int:
        """The number of updates in which the mask ratio, of the hint or of glancing, is below 1."""
        return self.glancing_steps if self.objective.glance_schedule == "hint" else self.hint_steps
