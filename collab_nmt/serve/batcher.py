"""Translates the lines of concurrent requests together."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

type Candidates = list[str]
"""The translations of one line, best first."""

_MIN_LINE_COST = 128  # In characters.
_JOB_COST = 64 * _MIN_LINE_COST
_BATCH_COST = 4 * _JOB_COST


class _Job(NamedTuple):
    lines: list[str]
    result: asyncio.Future[list[Candidates]]


class Batcher:
    """A batch has the jobs that arrived during the last one, so an idle server adds no delay."""

    def __init__(self, translate_batch: Callable[[list[str]], list[Candidates]]) -> None:
        self._translate_batch = translate_batch
        self._jobs: deque[_Job] = deque()
        self._has_jobs = asyncio.Event()
        self._executor = ThreadPoolExecutor(1)

    async def translate(self, lines: Sequence[str]) -> list[Candidates]:
        """A request queues one job at a time, so a long one does not starve the others."""
        results: dict[str, Candidates] = {}
        for job_lines in _split_into_jobs(lines):
            job = _Job(list(job_lines), asyncio.get_running_loop().create_future())
            self._jobs.append(job)
            self._has_jobs.set()
            try:
                results.update(zip(job_lines, await job.result, strict=True))
            finally:
                job.lines.clear()  # If the client has disconnected, the job may still be queued.
        return [results[line] for line in lines]

    async def run_forever(self) -> None:
        while True:
            await self._has_jobs.wait()
            jobs, lines, cost = [], list[str](), 0
            while self._jobs and cost < _BATCH_COST:
                job = self._jobs.popleft()
                jobs.append((job.result, slice(len(lines), len(lines) + len(job.lines))))
                lines += job.lines
                cost += sum(map(_get_cost, job.lines))
            if not self._jobs:
                self._has_jobs.clear()
            await self._run_batch(jobs, lines)
            await asyncio.sleep(0)  # A long request queues its next job before the next batch.

    async def _run_batch(
        self, jobs: list[tuple[asyncio.Future[list[Candidates]], slice]], lines: list[str]
    ) -> None:
        try:
            results = await asyncio.wrap_future(self._executor.submit(self._call_model, lines))
        except Exception as error:
            for future, _ in jobs:
                if not future.cancelled():
                    future.set_exception(error)
        else:
            for future, job_slice in jobs:
                if not future.cancelled():
                    future.set_result(results[job_slice])

    def _call_model(self, lines: list[str]) -> list[Candidates]:
        try:
            return self._translate_batch(lines)
        except BaseException as error:  # A panic in a Rust extension is not an `Exception`.
            raise RuntimeError("the batch failed") from error


def _split_into_jobs(lines: Sequence[str]) -> Iterator[list[str]]:
    """The distinct lines, sorted by length so that a job needs little padding."""
    job, cost = [], 0
    for line in sorted(dict.fromkeys(lines), key=len):
        job.append(line)
        if (cost := cost + _get_cost(line)) >= _JOB_COST:
            yield job
            job, cost = [], 0
    if job:
        yield job


def _get_cost(line: str) -> int:
    return max(len(line), _MIN_LINE_COST)
