"""Times `serve` against `Translator` on a trained run's test set, and then overloads it."""

import argparse
import asyncio
import contextlib
import itertools
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import aiohttp
import numpy as np

from collab_nmt import Translator
from collab_nmt.cli.allocator import configure_malloc
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.report.latency import select_evenly_spaced
from collab_nmt.store.run_directory import RunDirectory
from scripts.benchmarks.runners import MAIN_COMMAND

_CLIENT_COUNT = 64
_OVERLOAD_CLIENT_COUNT = 400
_TIMED_SENTENCE_COUNT = 200
_ROUND_COUNT = 3
_MEMORY_SAMPLE_COUNT = 5


@contextlib.contextmanager
def start_server(*flags: str) -> Iterator[tuple[str, int]]:
    """The URL and the process id of a server that is ready."""
    command = [*MAIN_COMMAND, "serve", "--port=0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if line.startswith("Ready on "):
                    threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
                    yield line.split()[-1], process.pid
                    return
                sys.stderr.write(line)
            sys.exit("The server did not start.")
        finally:
            process.terminate()
            process.wait()


async def post_text(session: aiohttp.ClientSession, target_lang: str, text: str) -> str:
    fields = {"q": text, "source": "auto", "target": target_lang}
    async with session.post("/translate", json=fields, raise_for_status=True) as response:
        return (await response.json())["translatedText"]


async def time_clients(post, lines: Sequence[str], client_count: int) -> list[float]:
    """Each request's seconds. A client sends its next request when it has a response."""
    remaining, durations = iter(lines), []

    async def run_client() -> None:
        for line in remaining:
            start = time.perf_counter()
            await post(line)
            durations.append(time.perf_counter() - start)

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return durations


def time_call(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def format_percentiles(durations: Sequence[float]) -> str:
    return "p50 {:.1f} ms, p99 {:.1f} ms".format(*1000 * np.percentile(durations, (50, 99)))


async def compare_speed(post, translate, lines: list[str]) -> None:
    """The server and `Translator` alternate, so that other load affects both."""
    sample = [lines[index] for index in select_evenly_spaced(len(lines), _TIMED_SENTENCE_COUNT)]
    for line in sample:  # Compiles the shapes of `Translator`.
        translate([line])
    pairs = [(*await time_clients(post, [x], 1), time_call(translate, [x])) for x in sample]
    served, direct = np.transpose(pairs)
    overhead = 1000 * np.median(served - direct)
    print(f"One client: {format_percentiles(served)}, {overhead:.1f} ms over Translator")

    ratios, durations = [], []
    for _ in range(_ROUND_COUNT):
        start = time.perf_counter()
        durations += await time_clients(post, lines, _CLIENT_COUNT)
        served_seconds = time.perf_counter() - start
        ratios.append(time_call(translate, lines) / served_seconds)
    throughput = f"{np.median(ratios):.0%} of the throughput of one Translator call"
    print(f"{_CLIENT_COUNT} clients: {format_percentiles(durations)}, {throughput}")


async def overload(session, post, translations: dict[str, str], seconds: float, pid: int) -> None:
    """Of ten requests, one is malformed and one is dropped. A number is copied, and so is an id."""
    requests, outcomes = enumerate(itertools.cycle(translations)), Counter()

    async def send_request(index: int, line: str) -> str:
        if index % 10 == 0:
            await session.post("/translate", data=b'{"q": ', raise_for_status=True)
        async with asyncio.timeout(0.05 if index % 10 == 1 else None):
            translation, _, request_id = (await post(f"{line}\n{index}")).partition("\n")
        if request_id != str(index):
            return "another request's response"
        return "correct" if translation == translations[line] else "different from Translator"

    async def run_client() -> None:
        for index, line in requests:
            try:
                outcomes[await send_request(index, line)] += 1
            except TimeoutError:
                outcomes["dropped"] += 1
            except aiohttp.ClientResponseError as error:
                outcomes[f"status {error.status}"] += 1
                await asyncio.sleep(0.5)

    clients = [asyncio.create_task(run_client()) for _ in range(_OVERLOAD_CLIENT_COUNT)]
    megabytes = []
    for _ in range(_MEMORY_SAMPLE_COUNT):
        await asyncio.sleep(seconds / _MEMORY_SAMPLE_COUNT)
        status = Path(f"/proc/{pid}/status").read_text()
        megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024)
    outcomes["failed clients"] = sum(not client.cancel() for client in clients)
    print(f"Overload: {dict(outcomes)}, with resident MiB of {megabytes}")


async def run_benchmark(arguments: argparse.Namespace, url: str, pid: int) -> None:
    translator = Translator.load(arguments.workdir)
    lines = PreparedDataset(RunDirectory(arguments.workdir).data_directory).read_split("test")[0]
    translate = partial(translator.translate, decoder=arguments.decoder)
    translations = dict(zip(lines, translate(lines), strict=True))
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        post = partial(post_text, session, translator.config.data.target_lang)
        await compare_speed(post, translate, lines)
        if arguments.overload_seconds:
            await overload(session, post, translations, arguments.overload_seconds, pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, help="A finished run with a test set.")
    parser.add_argument("--decoder", choices=("ar", "nar"), default="ar")
    parser.add_argument("--overload_seconds", type=float, default=300, help="0 skips that part.")
    arguments = parser.parse_args()
    configure_malloc()
    with start_server(f"--workdir={arguments.workdir}", f"--decoder={arguments.decoder}") as server:
        asyncio.run(run_benchmark(arguments, *server))


if __name__ == "__main__":
    main()
