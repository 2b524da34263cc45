"""The worker side of the protocol of `WorkerRunner`. The baselines' Python imports this too.

The job is JSON in the first argument. Each line on standard input requests a round, and each reply
is a line of JSON. An initial empty reply signals the end of the warm-up.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

RoundFn = Callable[[], tuple[float, list[str]]]
"""Runs one round. Returns its count of tokens, sentences or FLOPs, and its output lines."""


def read_job() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(sys.argv[1]))


def serve_rounds(warm_up: Callable[[], object], run_round: RoundFn) -> None:
    reply_stream = _redirect_stdout()
    warm_up()
    print("{}", file=reply_stream, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        unit_count, output = run_round()
        seconds = (time.perf_counter() - start) / unit_count
        print(json.dumps({"seconds": seconds, "output": output}), file=reply_stream, flush=True)


def serve_translations(job: SimpleNamespace, translate: Callable[[list[str]], list[str]]) -> None:
    """With `job.is_command`, prints the translations and returns."""
    lines = Path(job.input_path).read_text(encoding="utf-8").split("\n")[:-1]
    chunk_size = job.lines_per_call
    chunks = [lines[start : start + chunk_size] for start in range(0, len(lines), chunk_size)]

    def run_round() -> tuple[int, list[str]]:
        return len(lines), [text for chunk in chunks for text in translate(chunk)]

    if job.is_command:
        print("\n".join(run_round()[1]))
    else:
        serve_rounds(lambda: translate(chunks[0]), run_round)


def make_word_start_mask(processor: Any) -> list[bool]:
    """For each piece of a SentencePiece vocabulary, whether it starts a word of letters."""
    pieces = processor.id_to_piece(list(range(len(processor))))
    return [piece[0] == "▁" and piece[1:].isalpha() for piece in pieces]


def _redirect_stdout() -> TextIO:
    """Returns the original stdout. Later prints go to stderr, so they cannot corrupt replies."""
    original_stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return original_stdout
