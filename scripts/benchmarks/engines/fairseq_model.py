"""fairseq's Transformer or CMLM, through its own trainer and generators."""

import argparse
import dataclasses
import itertools
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import sentencepiece
import torch

from scripts.benchmarks.engines.worker import (
    make_word_start_mask,
    read_job,
    serve_rounds,
    serve_translations,
)

# fairseq's special tokens come first too, so the other token ids are the same.
NUM_SPECIAL_TOKENS = 4
METHOD_FLAGS = {
    "ar": "--task translation --arch transformer --criterion label_smoothed_cross_entropy",
    "cmlm": "--task translation_lev --arch cmlm_transformer --criterion nat_loss"
    " --noise random_mask --decoder-learned-pos --apply-bert-init",
}
COMMON_FLAGS = (
    "--cpu --source-lang de --target-lang en --share-all-embeddings --dropout 0.1"
    " --label-smoothing 0.1 --optimizer adam"
)
SCHEDULE_FLAGS = "--lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 10000 --clip-norm 3"


def _make_hashable_dataclass(
    cls: type | None = None, original_dataclass: Any = dataclasses.dataclass, **options: Any
) -> Any:
    """Python 3.11 rejects unhashable dataclass defaults, and fairseq has many."""
    if cls is None:
        return lambda cls: _make_hashable_dataclass(cls, **options)
    cls = original_dataclass(cls, **options)
    cls.__hash__ = cls.__hash__ or object.__hash__
    return cls


with mock.patch("dataclasses.dataclass", _make_hashable_dataclass):
    from fairseq import options, tasks
    from fairseq.data import LanguagePairDataset
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer


def build_model_and_task(
    job: SimpleNamespace, schedule: str = SCHEDULE_FLAGS
) -> tuple[Any, Any, Any]:
    """Returns fairseq's config, task and model."""
    flags, sizes = f"{METHOD_FLAGS[job.method]} {COMMON_FLAGS} {schedule}", job.model_config
    for side in ("--encoder", "--decoder"):
        flags += f" {side}-layers {sizes['layers']} {side}-embed-dim {sizes['width']}"
        flags += f" {side}-ffn-embed-dim {sizes['ffn']} {side}-attention-heads {sizes['heads']}"
        flags += f" {side}-normalize-before"
    with tempfile.TemporaryDirectory() as directory:
        for language in ("de", "en"):
            entries = (f"{token_id} 1\n" for token_id in range(NUM_SPECIAL_TOKENS, job.vocab_size))
            Path(directory, f"dict.{language}.txt").write_text("".join(entries))
        parsed = options.parse_args_and_arch(
            options.get_training_parser(), [directory, *flags.split()]
        )
        config = convert_namespace_to_omegaconf(parsed)
        task = tasks.setup_task(config.task)
    return config, task, task.build_model(config.model)


def load_dataset(job: SimpleNamespace, task: Any) -> Any:
    arrays, sides = list(np.load(job.dataset_path).values()), []
    for tokens, lengths in (arrays[:2], arrays[2:]):
        tokens = torch.from_numpy(tokens.astype(np.int64))
        tokens[np.cumsum(lengths) - 1] = task.tgt_dict.eos()
        sides += [tokens.split(lengths.tolist()), lengths, task.tgt_dict]
    return LanguagePairDataset(*sides, append_bos=job.method == "cmlm")


def build_trainer(config: Any, task: Any, model: Any, autocast: torch.autocast) -> Any:
    criterion = task.build_criterion(config.criterion)
    criterion.forward = autocast(criterion.forward)
    return Trainer(config, task, model, criterion)


def benchmark_training(job: SimpleNamespace, autocast: torch.autocast) -> None:
    config, task, model = build_model_and_task(job)
    trainer = build_trainer(config, task, model, autocast)
    data = load_dataset(job, task)
    # max_tokens counts the longer side with padding. Scale it to match the target token count.
    order = data.ordered_indices()
    batch_count = len(data.batch_by_size(order, max_tokens=job.tokens_per_batch))
    mean_target_tokens = data.tgt_sizes.sum() / batch_count
    max_tokens = int(job.tokens_per_batch**2 / mean_target_tokens)
    batches = data.batch_by_size(order, max_tokens=max_tokens)
    # Batches are sorted by length. A golden-ratio sequence spreads each round over all lengths.
    batch_order = np.argsort(np.arange(len(batches)) * 0.618034 % 1)
    batch_iterator = itertools.cycle(batches[index] for index in np.roll(batch_order, -1))

    def train_step() -> int:
        batch_indices = next(batch_iterator)
        trainer.train_step([data.collater([data[index] for index in batch_indices])])
        return int(data.tgt_sizes[batch_indices].sum())

    trainer.begin_epoch(1)
    serve_rounds(train_step, lambda: (sum(train_step() for _ in range(job.update_count)), []))


def benchmark_decoding(job: SimpleNamespace, autocast: torch.autocast) -> None:
    config, task, model = build_model_and_task(job)
    tokenizer = sentencepiece.SentencePieceProcessor(job.tokenizer_path)
    # Only tokens that start a word get high logits, so the word count equals the token count.
    word_start_mask = torch.tensor(make_word_start_mask(tokenizer))
    model.decoder.embed_tokens.weight.data[~word_start_mask] *= 0.05
    if job.method == "ar":
        length = job.sentence_length
        search = {"beam": job.options["beam"], "min_len": length, "max_len_b": length}
    else:
        search = {
            "iter_decode_max_iter": job.options["iterations"] - 1,  # It counts from zero.
            "iter_decode_with_beam": job.options["length_beam"],
            "iter_decode_force_max_iter": True,
        }
        _adapt_cmlm(model, job.sentence_length, getattr(torch, job.precision))
    config.generation.beam = search.get("beam", 1)
    model.prepare_for_inference_(config)
    generator = task.build_generator([model], argparse.Namespace(**search))

    def translate(lines: list[str]) -> list[str]:
        tokens = torch.tensor([[*ids, task.src_dict.eos()] for ids in tokenizer.encode(lines)])
        source = {"src_tokens": tokens, "src_lengths": torch.full([len(lines)], tokens.shape[1])}
        hypotheses = task.inference_step(generator, [model], {"net_input": source})
        best = (candidates[0]["tokens"] for candidates in hypotheses)
        return [tokenizer.decode(ids[ids >= NUM_SPECIAL_TOKENS].tolist()) for ids in best]

    with autocast:  # Entered once, it keeps its converted weights from call to call.
        serve_translations(job, translate)


def _adapt_cmlm(model: Any, sentence_length: int, dtype: torch.dtype) -> None:
    """Fixes the predicted length. Casts scores to `dtype` for the decoder, and back to float32."""
    forward_decoder = model.forward_decoder

    def forward_with_casts(state: Any, *inputs: Any, **keywords: Any) -> Any:
        state = state._replace(output_scores=state.output_scores.to(dtype))
        state = forward_decoder(state, *inputs, **keywords)
        return state._replace(output_scores=state.output_scores.float())

    model.forward_decoder = forward_with_casts
    length = sentence_length + 2  # With BOS and EOS.
    model.decoder.forward_length_prediction = lambda x, **_: torch.full([len(x)], length)


if __name__ == "__main__":
    job = read_job()
    torch.set_num_threads(job.thread_count)
    torch.manual_seed(0)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=job.precision == "bfloat16")
    run_benchmark = benchmark_training if hasattr(job, "dataset_path") else benchmark_decoding
    run_benchmark(job, autocast)
