"""The endpoints, their limits and their error responses."""

import asyncio
import itertools
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import babel
from aiohttp import web
from aiohttp.typedefs import Handler

from collab_nmt.serve.batcher import Batcher, Candidates
from collab_nmt.serve.documents import Document, HtmlDocument, SplitDocument, TextDocument
from collab_nmt.serve.parameters import (
    TranslationRequest,
    make_request_error,
    parse_texts,
    parse_translation_request,
    read_parameters,
)
from collab_nmt.text.languages import Languages, get_base_language

log = logging.getLogger(__name__)

_MAX_INLINE_SIZE = 10_000  # In characters. A larger request would block the event loop.
_RETRY_HEADERS = {"Retry-After": "1"}


@dataclass
class TranslationService:
    batcher: Batcher
    languages: Languages
    api_key: str | None
    max_requests: int
    max_request_bytes: int
    segment: bool = True
    is_ready: bool = False
    request_count: int = 0

    def create_app(self) -> web.Application:
        app = web.Application(
            middlewares=[_format_errors, self._limit_requests],
            client_max_size=self.max_request_bytes,
            handler_args={"auto_decompress": False},
        )
        app.router.add_post("/translate", self._translate)
        app.router.add_post("/detect", self._detect)
        app.router.add_get("/languages", self._list_languages)
        app.router.add_get("/health", self._check_health)
        return app

    @web.middleware
    async def _limit_requests(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Counts a request before its body is read, so that the limit bounds memory."""
        if request.method != "POST":
            return await handler(request)
        if self.request_count >= self.max_requests:
            message = f"Slowdown: {self.max_requests} requests are in progress."
            raise web.HTTPTooManyRequests(text=message, headers=_RETRY_HEADERS)
        self.request_count += 1
        try:
            return await handler(request)
        finally:
            self.request_count -= 1

    async def _translate(self, request: web.Request) -> web.Response:
        self._require_ready()
        parameters = await read_parameters(request, self.api_key)
        query = parse_translation_request(parameters, self.languages)
        is_large = sum(map(len, query.texts)) + len(query.texts) > _MAX_INLINE_SIZE
        run = asyncio.to_thread if is_large else _call_inline
        documents = await run(lambda: self._parse_documents(query))
        results = await self.batcher.translate([x for item in documents for x in item.lines])
        versions = await run(
            lambda: list(_render_documents(documents, results, 1 + query.alternative_count))
        )
        fields: dict[str, list[Any]] = {"translatedText": [texts[0] for texts in versions]}
        if query.alternative_count:
            fields["alternatives"] = [texts[1:] for texts in versions]
        if query.is_source_auto:
            fields["detectedLanguage"] = [self._describe_source()] * len(versions)
        return web.json_response({name: x if query.is_list else x[0] for name, x in fields.items()})

    async def _detect(self, request: web.Request) -> web.Response:
        parse_texts(await read_parameters(request, self.api_key))
        return web.json_response([self._describe_source()])

    async def _list_languages(self, request: web.Request) -> web.Response:
        source, target = self.languages
        targets = {source: [target], target: []}
        return web.json_response(
            [{"code": code, "name": _get_name(code), "targets": x} for code, x in targets.items()]
        )

    async def _check_health(self, request: web.Request) -> web.Response:
        self._require_ready()
        return web.json_response({"status": "ok"})

    def _parse_documents(self, query: TranslationRequest) -> list[Document]:
        try:
            documents: list[Document] = [
                HtmlDocument(text) if query.is_html else TextDocument(text) for text in query.texts
            ]
        except ValueError:
            raise make_request_error("q has an invalid character reference") from None
        return (
            [SplitDocument(x, self.languages[0]) for x in documents] if self.segment else documents
        )

    def _require_ready(self) -> None:
        if not self.is_ready:
            raise web.HTTPServiceUnavailable(
                text="The server is starting or stopping.", headers=_RETRY_HEADERS
            )

    def _describe_source(self) -> dict[str, Any]:
        """The model has one source language, and nothing checks that a text is in it."""
        return {"confidence": 0.0, "language": self.languages[0]}


@web.middleware
async def _format_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        headers = {x: error.headers[x] for x in ("Allow", "Retry-After") if x in error.headers}
        return web.json_response({"error": error.text}, status=error.status, headers=headers)
    except Exception as error:  # Its message may quote a user's text, so that is not logged.
        cause = error.__cause__ or error
        stack = "".join(traceback.format_tb(cause.__traceback__))
        log.error("A request failed with %s:\n%s", type(cause).__name__, stack)
        return web.json_response({"error": "Cannot translate text."}, status=500)


def _render_documents(
    documents: Sequence[Document], results: Sequence[Candidates], max_count: int
) -> Iterator[list[str]]:
    """Each one's distinct translations. The k-th has each line's k-th candidate, or its last."""
    remaining = iter(results)
    for document in documents:
        lines = list(itertools.islice(remaining, len(document.lines)))
        ranks = range(min(max_count, max(map(len, lines), default=1)))
        versions = (document.render([x[min(rank, len(x) - 1)] for x in lines]) for rank in ranks)
        yield list(dict.fromkeys(versions))


async def _call_inline[Result](function: Callable[[], Result], /) -> Result:
    return function()


def _get_name(code: str) -> str:
    return str(babel.Locale("en").languages.get(get_base_language(code), code))
