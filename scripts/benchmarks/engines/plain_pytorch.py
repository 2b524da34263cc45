"""The accelerator's baseline: one encoder, an AR and a CMLM decoder, from PyTorch's own layers.

Its batches are the best case. Every sentence has the corpus's mean length, so nothing is
padded, attention needs no mask, and one shape is compiled.
"""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmarks.engines.worker import read_job, serve_rounds

BOS, MASK = 2, 4
TOKENS_PER_MICROBATCH = 32_768
DROPOUT = 0.1


class TransformerStack(nn.Module):
    def __init__(self, layer_class: type[nn.Module], config: SimpleNamespace) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(config.max_length, config.width))
        self.norm = nn.LayerNorm(config.width)
        arguments = config.width, config.heads, config.ffn, DROPOUT
        layers = [
            layer_class(*arguments, batch_first=True, norm_first=True) for _ in range(config.layers)
        ]
        for layer in layers:
            # collab_nmt applies dropout only to embeddings and residual branches.
            layer.dropout.p = 0.0
            for submodule in layer.children():
                if isinstance(submodule, nn.MultiheadAttention):
                    submodule.dropout = 0.0
        # Equal layers share their compiled code. `layer.compile()` would skip PyTorch's own.
        self.layers = nn.ModuleList(torch.compile(layer, dynamic=False) for layer in layers)

    def forward(self, embeddings: Tensor, *source: Tensor, **masks: object) -> Tensor:
        x = embeddings * embeddings.shape[2] ** 0.5 + self.positions[: embeddings.shape[1]]
        x = functional.dropout(x, DROPOUT)
        for layer in self.layers:
            x = layer(x, *source, **masks)
        return self.norm(x)


@torch.compile(dynamic=False)
def compute_loss(states: Tensor, embedding: Tensor, tokens: Tensor) -> Tensor:
    logits = states.flatten(0, 1) @ embedding.T
    return functional.cross_entropy(logits, tokens.flatten(), label_smoothing=0.1)


class Model(nn.Module):
    def __init__(self, config: SimpleNamespace, vocab_size: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, config.width)
        nn.init.normal_(self.embed.weight, std=config.width**-0.5)
        self.encoder = TransformerStack(nn.TransformerEncoderLayer, config)
        self.ar, self.nar = (TransformerStack(nn.TransformerDecoderLayer, config) for _ in range(2))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        memory, length = self.encoder(self.embed(source)), target.shape[1]
        causal_mask = nn.Transformer.generate_square_subsequent_mask(length, target.device)
        shifted_target = functional.pad(target[:, :-1], (1, 0), value=BOS)
        ar = self.ar(self.embed(shifted_target), memory, tgt_mask=causal_mask, tgt_is_causal=True)
        # CMLM masks half the tokens on average. Exactly half keeps the shapes fixed.
        masked_positions = torch.randperm(length, device=target.device)[: length // 2]
        masked_target = target.index_fill(1, masked_positions, MASK)
        nar = self.nar(self.embed(masked_target), memory)[:, masked_positions]
        embedding = self.embed.weight
        ar_loss = compute_loss(ar, embedding, target)
        return ar_loss + compute_loss(nar, embedding, target[:, masked_positions])


def main(job: SimpleNamespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and job.tokens_per_batch > TOKENS_PER_MICROBATCH:
        raise SystemExit("This PyTorch finds no GPU. Name another Python in --torch_python.")
    model = Model(SimpleNamespace(**job.model_config), job.vocab_size).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, (0.9, 0.98), fused=True)

    arrays = list(np.load(job.dataset_path).values())
    microbatch_count = -(-job.tokens_per_batch // TOKENS_PER_MICROBATCH)
    lengths = [round(side.mean()) for side in arrays[1::2]]
    row_count = job.tokens_per_batch // microbatch_count // lengths[1]
    token_arrays = [
        np.resize(tokens, (microbatch_count, row_count, length)).astype(np.int64)
        for tokens, length in zip(arrays[::2], lengths, strict=True)
    ]
    sources, targets = (torch.from_numpy(tokens).to(device) for tokens in token_arrays)

    def train_step() -> Tensor:
        optimizer.zero_grad()
        for source, target in zip(sources, targets, strict=True):
            with torch.autocast(device, torch.bfloat16):
                loss = model(source, target) / microbatch_count
            loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 3.0)
        optimizer.step()
        return norm

    def run_round() -> tuple[int, list[str]]:
        norms = torch.stack([train_step() for _ in range(job.update_count)])
        if not norms.isfinite().all():  # This also waits for the device.
            raise SystemExit("The baseline's gradient is not finite.")
        return job.update_count * targets.numel(), []

    serve_rounds(run_round, run_round)


if __name__ == "__main__":
    main(read_job())
