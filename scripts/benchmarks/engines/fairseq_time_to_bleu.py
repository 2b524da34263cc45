"""Trains fairseq's Transformer from scratch and translates with it, for `benchmarks.race`."""

import argparse
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import sentencepiece
import torch

from scripts.benchmarks.engines import fairseq_model
from scripts.benchmarks.engines.worker import read_job


def train_and_translate(job: SimpleNamespace) -> None:
    schedule = f"--lr 4e-3 --lr-scheduler polynomial_decay --total-num-update {job.update_count}"
    schedule += f" --warmup-updates {job.update_count // 6} --clip-norm 1 --adam-betas (0.9,0.98)"
    config, task, model = fairseq_model.build_model_and_task(job, schedule)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=job.precision == "bfloat16")
    trainer = fairseq_model.build_trainer(config, task, model, autocast)
    data = fairseq_model.load_dataset(job, task)
    trainer.begin_epoch(1)
    batches = data.batch_by_size(data.ordered_indices(), max_tokens=job.tokens_per_batch)
    epochs = (np.random.permutation(len(batches)) for _ in itertools.count())
    for index in itertools.islice(itertools.chain.from_iterable(epochs), job.update_count):
        examples = [data[example_index] for example_index in batches[index]]
        trainer.train_step([data.collater(examples)])

    tokenizer = sentencepiece.SentencePieceProcessor(job.tokenizer_path)
    model.eval().prepare_for_inference_(config)
    generator = task.build_generator([model], argparse.Namespace(beam=4))
    lines, translations = json.loads(Path(job.input_path).read_bytes()), {}
    sources = [torch.tensor([*ids, task.src_dict.eos()]) for ids in tokenizer.encode(lines)]
    source_dataset = task.build_dataset_for_inference(sources, [len(ids) for ids in sources])
    order = source_dataset.ordered_indices()
    for batch_indices in source_dataset.batch_by_size(order, max_sentences=64):
        batch = source_dataset.collater([source_dataset[index] for index in batch_indices])
        results = task.inference_step(generator, [model], batch)
        for index, (best, *_) in zip(batch["id"].tolist(), results, strict=True):
            ids = best["tokens"]
            content_ids = ids[ids >= fairseq_model.NUM_SPECIAL_TOKENS]
            translations[index] = tokenizer.decode(content_ids.tolist())
    output_lines = [translations[index] for index in range(len(lines))]
    Path(job.output_path).write_text(json.dumps(output_lines))


if __name__ == "__main__":
    job = read_job()
    torch.set_num_threads(job.thread_count)
    torch.manual_seed(0)
    np.random.seed(0)
    train_and_translate(job)
