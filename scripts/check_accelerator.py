"""Checks one GPU or TPU against the CPU in float32, trains Multi30k on it, and prints a table.

    python scripts/check_accelerator.py [--data_dir DIR]

It needs only the project's requirements. The exit status is 1 if any check fails.
"""

import argparse
import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from collab_nmt import Translator, nar
from collab_nmt.config import Config
from collab_nmt.config.methods import METHODS
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.batch_iterator import collate_batch
from collab_nmt.data.bigrams import count_bigrams
from collab_nmt.data.indexed_dataset import (
    SIDES,
    IndexedDataset,
    TokenArray,
    flatten_sequences,
    get_token_dtype,
)
from collab_nmt.data.packing import BatchShape
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import synthetic
from collab_nmt.devices import get_device_spec
from collab_nmt.model.transformer import Params
from collab_nmt.sequences import NUM_SPECIAL_TOKENS, Batch
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.text.tokenizer import Tokenizer
from collab_nmt.train import job
from collab_nmt.train.device_defaults import create_training_model
from collab_nmt.train.optimizer import get_optimizer
from collab_nmt.train.sharding import make_mesh, plan_sharding
from collab_nmt.train.state import TrainState
from collab_nmt.train.step import jit_train_step

SMALL_MODEL_SETTINGS = {
    "model.layers": 1,
    "model.width": 32,
    "model.ffn": 12,
    "model.heads": 2,
    "model.dropout": 0.1,
    "model.max_length": 32,
    "objective.coupling_ramp": 0,
    "optimizer.name": "adam",
    "optimizer.beta1": 0,  # Adam's first moment then equals the gradient.
}
STEP_VOCAB_SIZE = 60
BATCH_SHAPE = BatchShape(4, 22, 22, 3)
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
MIN_CPU_AGREEMENT = 0.95
SEARCHES = {
    "AR greedy": ("ar", {"beam": 1}),
    "AR beam 4": ("ar", {"beam": 4}),
    "Mask-Predict, reranked": ("dcmcl", {"decoder": "nar", "rerank": True}),
    "DisCo easy-first": ("disco", {}),
    "NAT": ("nat", {}),
    "DAG lookahead": ("dag", {"path_search": "lookahead"}),
    "DAG Viterbi": ("dag", {"path_search": "viterbi"}),
    "DAG beam, reranked": (
        "combined-dag",
        {"decoder": "nar", "path_search": "beam", "rerank": True},
    ),
    "Speculative": ("combined-dag", {"speculative": True}),
}


class Check(NamedTuple):
    name: str
    value: float
    minimum: float = 0
    maximum: float = np.inf

    @property
    def passed(self) -> bool:
        return self.minimum <= self.value <= self.maximum


def make_random_params(config: Config, vocab_size: int) -> Params:
    """Biases and scales are random too, since initial values of 0 or 1 could hide an error."""
    model = nar.create_model(config.model, vocab_size)
    with_hint = config.hint_steps > 0
    shapes = jax.eval_shape(lambda: nar.init_params(model, jax.random.key(0), with_hint))
    rng = np.random.default_rng(0)

    def sample_param(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.Array:
        mean = float("scale" in str(path))
        return jax.device_put(rng.normal(mean, 0.3, leaf.shape).astype(np.float32))

    return jax.tree.map_with_path(sample_param, shapes)


def make_random_batch() -> Batch:
    """A packed batch of sentences that have one to six random tokens."""
    row_count, sentences_per_row = BATCH_SHAPE.row_count, BATCH_SHAPE.max_sentences
    example_ids = np.arange(row_count * sentences_per_row, dtype=np.int32).reshape(row_count, -1)
    rng, dtype = np.random.default_rng(0), get_token_dtype(STEP_VOCAB_SIZE)
    with tempfile.TemporaryDirectory() as directory:
        for side in SIDES:
            sentences = [
                rng.integers(NUM_SPECIAL_TOKENS, STEP_VOCAB_SIZE, length).tolist()
                for length in rng.integers(1, 7, example_ids.size)
            ]
            TokenArray.append(Path(directory, side), flatten_sequences(sentences), dtype)
        return collate_batch(IndexedDataset.load(Path(directory), dtype), example_ids, BATCH_SHAPE)


def run_train_step(config: Config, device: jax.Device, precision: str) -> tuple[float, np.ndarray]:
    """The loss and the flattened gradient of one update."""
    config = apply_overrides(config, {"train.precision": precision})
    model = create_training_model(config, STEP_VOCAB_SIZE, BATCH_SHAPE, get_device_spec(device))
    plan = plan_sharding(config, BATCH_SHAPE, make_mesh(config, [device]), sys.maxsize)
    params = make_random_params(config, STEP_VOCAB_SIZE)
    optimizer_state = get_optimizer(config).init(params)
    state = TrainState(np.int32(0), params, optimizer_state, np.float32(4), np.int32(0))
    state, batch = plan.shard_state(state), plan.shard_batch(make_random_batch())
    step = jit_train_step(config, model, plan)
    with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
        state, metrics = jax.device_get(step(state, batch))
    gradient = np.concatenate(
        [leaf.ravel() for leaf in jax.tree.leaves(state.optimizer_state[1].mu)]
    )
    return float(metrics["loss"]), gradient


def check_step(device: jax.Device, method: str) -> list[Check]:
    """Compares the loss and the gradient on `device` with those on the CPU in float32."""
    config = load_recipe(f"demo:{method}", SMALL_MODEL_SETTINGS)
    expected_loss, expected_gradient = run_train_step(config, jax.devices("cpu")[0], "float32")
    expected_norm = np.linalg.norm(expected_gradient)
    checks = []
    for precision, tolerance in TOLERANCES.items():
        loss, gradient = run_train_step(config, device, precision)
        loss_error = abs(loss / expected_loss - 1)
        gradient_error = np.linalg.norm(gradient - expected_gradient) / expected_norm
        error = np.maximum(loss_error, gradient_error)  # Unlike max, it propagates NaN.
        checks.append(Check(f"{method}, {precision}: relative error", error, maximum=tolerance))
    return checks


def measure_cpu_agreement(
    create_translator: Callable[..., Translator], lines: list[str], **options: Any
) -> float:
    """The fraction of `lines` with the same float32 translation by default and on the CPU."""
    outputs = []
    for devices in ((), jax.devices("cpu")[:1]):
        translator = create_translator("float32", devices=devices)
        translator.warn = lambda *_: None
        outputs.append(translator.translate(lines, **options))
    return float(np.mean([a == b for a, b in zip(*outputs, strict=True)]))


def check_search(tokenizer: Tokenizer, name: str) -> list[Check]:
    method, options = SEARCHES[name]
    config = load_recipe(f"demo:{method}", SMALL_MODEL_SETTINGS)
    params = make_random_params(config, len(tokenizer))
    pairs = list(synthetic.generate_pairs("test", "de", "en"))[:64]
    sources, targets = map(list, zip(*pairs, strict=True))
    counts = count_bigrams(flatten_sequences(tokenizer.encode(targets)).tokens)
    create_translator = functools.partial(
        Translator, config, tokenizer, params, bigram_counts=counts
    )
    agreement = measure_cpu_agreement(create_translator, sources, batch_size=16, **options)
    return [Check(f"{name}: agreement with the CPU", agreement, MIN_CPU_AGREEMENT)]


def check_multi30k(device: jax.Device, data_directory: str) -> Iterator[Check]:
    config = load_recipe("multi30k", {"data.dir": data_directory})
    with tempfile.TemporaryDirectory() as run_directory:
        results = job.train(config, run_directory, [device])
        yield Check("Multi30k: target tokens/s", results["target_tokens"] / results["seconds"])
        load_translator = functools.partial(Translator.load, run_directory)
        dataset = PreparedDataset(RunDirectory(run_directory).data_directory)
        sources = dataset.read_split("valid")[0][:64]
        for decoder, min_bleu in (("ar", 38), ("nar", 33)):
            name = f"Multi30k, {decoder.upper()}"
            yield Check(f"{name}: test BLEU", results["test"][decoder]["bleu"], min_bleu)
            agreement = measure_cpu_agreement(load_translator, sources, decoder=decoder)
            yield Check(f"{name}: agreement with the CPU", agreement, MIN_CPU_AGREEMENT)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data_dir", default="data/multi30k", help="Multi30k is downloaded here.")
    parser.add_argument("--allow_cpu", action="store_true", help="Run without an accelerator.")
    arguments = parser.parse_args()
    start, device = time.perf_counter(), jax.devices()[0]
    if device.platform == "cpu" and not arguments.allow_cpu:
        parser.error("JAX finds no GPU or TPU. Install its build with ACCELERATOR=cuda or tpu")
    lines = itertools.chain(*synthetic.generate_pairs("valid", "de", "en"))
    tokenizer = Tokenizer.train(lines, 450)
    checks = list(check_multi30k(device, arguments.data_dir))
    with ThreadPoolExecutor() as pool:  # Most of the time is compilation, which releases the GIL.
        step_checks = pool.map(functools.partial(check_step, device), METHODS)
        search_checks = pool.map(functools.partial(check_search, tokenizer), SEARCHES)
        checks += itertools.chain(*step_checks, *search_checks)
    print(f"{device.device_kind}, JAX {jax.__version__}, {time.perf_counter() - start:.0f} s\n")
    print("| Check | Value | Allowed range | Result |\n|---|---|---|---|")
    for check in checks:
        allowed_range = f"{check.minimum} to {check.maximum}"
        result = "ok" if check.passed else "FAILED"
        print(f"| {check.name} | {check.value:.4g} | {allowed_range} | {result} |")
    return 0 if all(check.passed for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
