"""Replays the NAR search for the best hypothesis, to show its words after each iteration."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from collab_nmt import nar
from collab_nmt.config import DecodeConfig
from collab_nmt.inference.bucketing import COARSE_BUCKET_LENGTHS, get_bucket_length
from collab_nmt.inference.engine import Engine
from collab_nmt.inference.search import make_search_inputs
from collab_nmt.nar.protocol import TraceStep
from collab_nmt.sequences import EOS, pad_sequences
from collab_nmt.text.tokenizer import Tokenizer


class Word(NamedTuple):
    text: str
    remasked: bool
    """Whether the next iteration updates one of its tokens or, if it updates all, changes one."""


type Iteration = list[Word]


def trace_search(
    engine: Engine, tokenizer: Tokenizer, parts: list[list[int]], settings: DecodeConfig
) -> list[Iteration]:
    """The merged iterations of all `parts` of a segment."""
    traces = []
    for source, (best, *_) in zip(parts, engine.search(parts, "nar", settings), strict=True):
        steps = _replay_search(engine, source, best.tokens[: best.tokens.index(EOS)], settings)
        masks = [_make_remasked_mask(*pair) for pair in itertools.pairwise(steps)]
        masks.append(np.zeros_like(steps[-1].updated_mask))
        pairs = zip(steps, masks, strict=True)
        traces.append([_decode_words(tokenizer, step.tokens, mask) for step, mask in pairs])
    return merge_traces(traces)


def merge_traces(traces: list[list[Iteration]]) -> list[Iteration]:
    """Concatenates the words of each iteration. A shorter trace repeats its last iteration."""
    return [
        [word for trace in traces for word in trace[min(index, len(trace) - 1)]]
        for index in range(max(map(len, traces), default=0))
    ]


def _replay_search(
    engine: Engine, source: list[int], tokens: list[int], settings: DecodeConfig
) -> list[TraceStep]:
    required_length = max(len(source), len(tokens)) + 1
    length = get_bucket_length(required_length, COARSE_BUCKET_LENGTHS, engine.max_length)
    with jax.disable_jit(), engine.search_context():  # The search's loops then run in Python.
        sequences = jax.tree.map(jnp.asarray, pad_sequences([source], 1, length))
        inputs, _ = make_search_inputs(
            engine.model, settings, engine.params, sequences, engine.whitespace_mask
        )
        *steps, last_step = nar.get_decoder(engine.model.config.nar).trace(inputs, tokens)
    # The replay has other shapes than the search, so at low precision it can round differently.
    return [*steps, last_step._replace(tokens=np.array(tokens))]


def _make_remasked_mask(step: TraceStep, next_step: TraceStep) -> np.ndarray:
    if next_step.updated_mask.all():
        return next_step.tokens != step.tokens
    return next_step.updated_mask


def _decode_words(tokenizer: Tokenizer, tokens: np.ndarray, remasked_mask: np.ndarray) -> Iteration:
    word_ends = np.cumsum(tokenizer.count_tokens_per_word(tokens.tolist()))[:-1]
    words = zip(np.split(tokens, word_ends), np.split(remasked_mask, word_ends), strict=True)
    return [Word(tokenizer.decode(ids.tolist()), bool(mask.any())) for ids, mask in words]
