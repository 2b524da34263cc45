"""Starts the server, compiles the model's searches, and stops on a signal."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aiohttp import web

from collab_nmt.errors import UserError
from collab_nmt.inference.options import count_candidates, resolve_options
from collab_nmt.inference.translator import Translator
from collab_nmt.serve.app import TranslationService
from collab_nmt.serve.batcher import Batcher, Candidates
from collab_nmt.text.glossary import Glossary

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 600
_RESPONSE_TIMEOUT_SECONDS = 10  # For the last responses to be sent.
_WARM_UP_LINE = "Warm up. A second sentence."  # Loads the text libraries.


class ServerOptions(NamedTuple):
    host: str
    port: int
    api_key: str | None
    max_requests: int
    max_request_bytes: int


def run_server(
    translator: Translator,
    search_options: Mapping[str, Any],
    segment: bool,
    glossary: Glossary | None,
    options: ServerOptions,
) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in progress have their responses."""
    overrides = {name: x for name, x in search_options.items() if name != "decoder"}
    decoder, settings = resolve_options(translator.config, search_options.get("decoder"), overrides)
    count = count_candidates(decoder, settings)
    translator.warn = log.debug  # Its line numbers would refer to a batch, not to a request.

    def translate_batch(lines: list[str]) -> list[Candidates]:
        results = translator.nbest(
            lines, count, segment=segment, glossary=glossary, **search_options
        )
        return [[candidate.text for candidate in candidates] for candidates in results]

    service = TranslationService(
        Batcher(translate_batch),
        translator.config.data.languages,
        options.api_key,
        options.max_requests,
        options.max_request_bytes,
        segment,
    )
    warm_ups = translator.engine.fix_shapes(decoder, settings)
    asyncio.run(_serve(service, options, [*warm_ups, lambda: translate_batch([_WARM_UP_LINE])]))


async def _serve(
    service: TranslationService, options: ServerOptions, warm_ups: Sequence[Callable[[], object]]
) -> None:
    should_stop = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, should_stop.set)
    runner = web.AppRunner(
        service.create_app(),
        handler_cancellation=True,
        shutdown_timeout=_RESPONSE_TIMEOUT_SECONDS,
        # Both logs would quote requests.
        access_log=None,
        logger=logging.Logger("disabled", logging.CRITICAL + 1),
    )
    await runner.setup()
    batch_loop = asyncio.create_task(service.batcher.run_forever())
    try:
        site = await _start_site(runner, options)
        log.info("Compiling the searches. Until then, %s/health answers 503.", site.name)
        for warm_up in warm_ups:
            if should_stop.is_set():
                return
            await asyncio.to_thread(warm_up)
        service.is_ready = True
        log.info("Ready on %s", site.name)
        await should_stop.wait()
        log.info("Stopping. Requests in progress: %d.", service.request_count)
        await site.stop()
        await _finish_requests(service)
    finally:
        await runner.cleanup()
        batch_loop.cancel()


async def _finish_requests(service: TranslationService) -> None:
    """aiohttp's own shutdown would discard the rest of a body that is still arriving."""
    service.is_ready = False
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
            while service.request_count:
                await asyncio.sleep(0.05)


async def _start_site(runner: web.AppRunner, options: ServerOptions) -> web.TCPSite:
    site = web.TCPSite(runner, options.host, options.port, backlog=1024)
    try:
        await site.start()
    except OSError as error:
        raise UserError(
            f"cannot listen on {options.host}:{options.port} ({error.strerror}). "
            "Choose another --host or --port."
        ) from None
    return site
