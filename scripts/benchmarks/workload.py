"""The inputs that all systems share: a prepared corpus, its sentences, and random models."""

import itertools
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
import sentencepiece

from collab_nmt import nar
from collab_nmt.config import Config, ModelConfig
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.bigrams import count_bigrams
from collab_nmt.data.indexed_dataset import IndexedDataset
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.inference.options import supports_option
from collab_nmt.model.transformer import NAR_LAYERS, Params
from collab_nmt.sequences import EOS, NUM_SPECIAL_TOKENS
from collab_nmt.store.corpus_statistics import write_bigram_counts
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import serialize_weights
from collab_nmt.text.tokenizer import Tokenizer
from scripts.benchmarks.cases import BenchmarkCase, CorpusSpec
from scripts.benchmarks.engines.worker import make_word_start_mask
from scripts.benchmarks.runners import MAIN_COMMAND, format_flags

RECIPE = "wmt14"


class Workload:
    def __init__(self, corpus_prefix: Path, spec: CorpusSpec, directory: Path) -> None:
        self.sentence_length, self.directory = spec.sentence_length, directory
        self._settings = {
            "data.source_lang": "de",
            "data.target_lang": "en",
            "data.train": corpus_prefix.resolve(),
            "data.valid": "",
            "data.test": "",
            "data.convention": "none",
            "data.max_ratio": 4,
            "data.vocab_size": spec.vocab_size,
            "data.cache": directory / "cache",
            "model.max_length": spec.max_length,
            "decode.exact_spans": False,  # Random weights would lose every number.
            # The baselines' architecture, for every method.
            "model.norm": "pre",
            "model.tie_hybrid_output": True,
            "objective.negatives": "group",
        }
        run = RunDirectory(directory / "prepared")
        flags = format_flags(self._settings, "config.")
        _run_main("prepare", f"--config={RECIPE}", f"--workdir={run.path}", *flags)
        self.tokenizer_path, self.tokenizer = run.tokenizer_path, run.read_tokenizer()
        self.dataset = PreparedDataset(run.data_directory).load_dataset()

    def get_settings(self, case: BenchmarkCase) -> dict[str, object]:
        names = ("layers", "decoder_layers", "width", "ffn", "heads")
        sizes = {f"model.{name}": getattr(case.model_config, name) for name in names}
        return self._settings | sizes

    def make_config(self, case: BenchmarkCase, method: str) -> Config:
        return load_recipe(f"{RECIPE}:{method}", self.get_settings(case))

    @cached_property
    def dataset_path(self) -> Path:
        return write_dataset(self.dataset, self.directory)

    def write_sentences(self, line_count: int) -> Path:
        """Writes source sentences that are truncated to exactly `sentence_length` tokens."""
        length, tokenizer = self.sentence_length, self.tokenizer
        truncated = (tokenizer.decode(tokens[:length]) for tokens in self.dataset.source)
        exact = (line for line in truncated if len(tokenizer.encode([line], 1)[0]) == length)
        lines = list(itertools.islice(exact, line_count))
        if len(lines) < line_count:
            sys.exit(f"The corpus needs {line_count} sentences of at least {length} tokens.")
        path = self.directory / f"{line_count}.txt"
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path

    def export_model(self, case: BenchmarkCase, method: str) -> Path:
        run = RunDirectory(self.directory / f"{case.model_size}-{method}")
        if not run.path.exists():
            settings = self.get_settings(case) | {"model.ar_positions": "learned"}
            config = load_recipe(f"{RECIPE}:{method}", settings)
            write_random_export(run, config, self.tokenizer, self.sentence_length)
        return run.path

    def export_ctranslate2_model(self, case: BenchmarkCase) -> Path:
        """Converts the AR export, so that both systems have the same weights."""
        native_directory = self.export_model(case, "ar")
        output_directory = native_directory.with_suffix(".ct2")
        if not output_directory.exists():
            flags = format_flags({"workdir": native_directory, "output": output_directory})
            _run_main("export", "--format=ctranslate2", *flags)
        return output_directory


def write_dataset(dataset: IndexedDataset, directory: Path) -> Path:
    """Writes the baselines' training data: each side's concatenated tokens, and its lengths."""
    path, source, target = directory / "pairs.npz", dataset.source, dataset.target
    np.savez(path, source.tokens, source.lengths, target.tokens, target.lengths)
    return path


def write_random_export(
    run: RunDirectory, config: Config, tokenizer: Tokenizer, sentence_length: int
) -> None:
    """Writes a model that translates `sentence_length` tokens into as many one-token words."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
    run.path.mkdir()
    if not supports_option(config.model, "bigram_weight"):
        config = apply_overrides(config, {"decode.bigram_weight": 0})
    run.write_config(config, {}, tokenizer, "export")
    run.tokenizer_path.write_bytes(tokenizer.model)
    params = _make_random_params(config.model, len(tokenizer))
    word_start_mask = np.array(make_word_start_mask(processor))
    _force_output_length(params, config.model, word_start_mask, sentence_length)
    run.weights_path.write_bytes(serialize_weights(params))
    if config.decode.bigram_weight:
        # As many pairs as a large corpus has, because their number sets the lookup time.
        tokens = np.random.default_rng(0).integers(NUM_SPECIAL_TOKENS, len(tokenizer), 10**6)
        write_bigram_counts(run, count_bigrams(np.tile(tokens, 2)))


def check_lengths(
    translations: list[str], line_count: int, sentence_length: int, max_error: int
) -> None:
    """Accepts word counts within `max_error` of `sentence_length`."""
    lengths = [len(line.split()) for line in translations]
    if len(lengths) != line_count or any(abs(x - sentence_length) > max_error for x in lengths):
        raise RuntimeError(
            f"unequal work: expected {line_count} lines of {sentence_length} words, got {lengths}."
        )


def _make_random_params(config: ModelConfig, vocab_size: int) -> Params:
    rng = np.random.default_rng(0)

    def sample_param(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if leaf.ndim == 1:
            return np.full(leaf.shape, path[-1].key == "scale", np.float32)
        fan_in = leaf.shape[0] if path[-1].key == "kernel" else config.width
        return rng.standard_normal(leaf.shape, np.float32) * fan_in**-0.5

    model = nar.create_model(config, vocab_size)
    shapes = jax.eval_shape(lambda: nar.init_params(model, jax.random.key(0), False))
    return jax.tree.map_with_path(sample_param, shapes)


def _force_output_length(
    params: Params, config: ModelConfig, word_start_mask: np.ndarray, sentence_length: int
) -> None:
    embedding = params["embedding_shared"]
    # Only tokens that start a word get high logits, so the word count equals the token count.
    embedding[~word_start_mask] *= 0.05
    if config.ar:
        # Feature 0 changes sign at position `sentence_length`, and only EOS's logit depends on it.
        embedding[:, 0], embedding[EOS, 0] = 0, 4
        eos_feature = np.where(np.arange(config.max_length) < sentence_length, -50, 50)
        params["decoder_ar"]["positions"][:, 0] = eos_feature
    if config.nar == "dag":
        # Jumps of two or three vertices give about as many tokens as the source has.
        params[NAR_LAYERS]["jump_bias"][:, 1:3] = 20
    elif config.nar:
        # The length classes are offsets from the source length, which includes EOS.
        offsets = np.arange(2 * config.max_length) - config.max_length + 1
        params["length"]["kernel"][:] = 0
        params["length"]["bias"][:] = -abs(offsets)


def _run_main(*arguments: str) -> None:
    result = subprocess.run([*MAIN_COMMAND, *arguments], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
