"""The endpoints on 127.0.0.1, with a function of strings in place of a model."""

import asyncio
import contextlib
import threading

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer

from collab_nmt.serve.app import TranslationService
from collab_nmt.serve.batcher import Batcher

LANGUAGES = {"source": "de", "target": "en"}


class FakeModel:
    def __init__(self):
        self.batches, self.is_released = [], threading.Event()
        self.is_released.set()

    def __call__(self, lines):
        self.batches.append(lines)
        self.is_released.wait(timeout=600)
        if "secret" in lines:
            raise BaseException(lines)
        return [[line.upper(), line.title(), line.upper()] for line in lines]


@contextlib.asynccontextmanager
async def start_client(model=None, **options):
    options = {"api_key": None, "max_requests": 99, "max_request_bytes": 9999} | options
    batcher = Batcher(model or FakeModel())
    service = TranslationService(batcher, ("de", "en"), **{"is_ready": True} | options)
    batch_loop = asyncio.create_task(batcher.run_forever())
    async with TestClient(TestServer(service.create_app(), host="127.0.0.1")) as client:
        yield client, service
    batch_loop.cancel()


def send_request(path="/translate", method="POST", options=None, **arguments):
    async def send():
        async with start_client(**options or {}) as (client, _):
            response = await client.request(method, path, **arguments)
            return response.status, await response.json()

    return asyncio.run(send())


async def post_text(client, text):
    response = await client.post("/translate", json={"q": text, **LANGUAGES})
    return response.status, await response.json()


async def wait_until(condition):
    async with asyncio.timeout(600):
        while not condition():
            await asyncio.sleep(0.001)


def make_multipart_form(fields):
    return aiohttp.FormData(fields, default_to_multipart=True)


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda fields: {"json": fields},
        lambda fields: {"data": fields},
        lambda fields: {"params": fields},
        lambda fields: {"data": make_multipart_form(fields)},
        lambda fields: {"data": str(fields).replace("'", '"').encode()},
    ],
    ids=["JSON", "form", "query", "multipart", "JSON without its content type"],
)
def test_every_encoding_of_a_request_has_the_same_response(make_arguments):
    fields = {"q": "schön & 1+1\n x", "source": "de-AT", "target": "EN"}
    assert send_request(**make_arguments(fields)) == (200, {"translatedText": "SCHÖN & 1+1\n X"})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"q": ["bb", "", "a", "bb"]}, {"translatedText": ["BB", "", "A", "BB"]}),
        ({"q": []}, {"translatedText": []}),
        ({"q": "ab", "alternatives": 9}, {"translatedText": "AB", "alternatives": ["Ab"]}),
        ({"q": ["a"], "alternatives": 1}, {"translatedText": ["A"], "alternatives": [[]]}),
        ({"q": "<b>a&lt;</b>", "format": "html"}, {"translatedText": "<b>A&lt;</b>"}),
        (
            {"q": "a", "source": "auto", "format": None, "api_key": ""},
            {"translatedText": "A", "detectedLanguage": {"confidence": 0, "language": "de"}},
        ),
    ],
)
def test_response_has_the_shape_of_the_request(fields, expected):
    assert send_request(json=LANGUAGES | fields) == (200, expected)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ({"json": LANGUAGES}, 400, "missing q"),
        ({"json": {"q": "a", "target": "en"}}, 400, "missing source"),
        ({"json": {"q": "a", "source": "en", "target": "de"}}, 400, "de is not supported"),
        ({"json": {"q": ["a", 1], **LANGUAGES}}, 400, "q must be"),
        ({"json": {"q": "\ud800", **LANGUAGES}}, 400, "q must be"),
        ({"json": {"q": "a", "format": "pdf", **LANGUAGES}}, 400, "text or html"),
        ({"json": {"q": "a", "alternatives": -1, **LANGUAGES}}, 400, "alternatives"),
        ({"json": {"q": "a", "source": "de", "target": ["en"]}}, 400, "target has an invalid"),
        ({"json": ["a"]}, 400, "neither"),
        ({"data": b'{"q": '}, 400, "neither"),
        ({"data": b"q=sch%F6n&source=de&target=en"}, 400, "UTF-8"),
        ({"json": {"q": "a" * 9999, **LANGUAGES}}, 413, "9999"),
        ({"data": b"q=" + b"a" * 9999, "chunked": True}, 413, "9999"),
        ({"data": b"q=a", "headers": {"Content-Type": "a/b; charset=punycode"}}, 400, "charset"),
        ({"json": {"q": "&#" + "1" * 5000, "format": "html", **LANGUAGES}}, 400, "reference"),
        ({"method": "GET"}, 405, "Not Allowed"),
        ({"path": "/other"}, 404, "Not Found"),
        ({"options": {"is_ready": False}}, 503, "starting"),
        ({"options": {"is_ready": False}, "path": "/health", "method": "GET"}, 503, "starting"),
    ],
)
def test_errors_are_json_objects(arguments, status, message):
    actual_status, body = send_request(**arguments)
    assert (actual_status, list(body)) == (status, ["error"])
    assert message in body["error"]


@pytest.mark.parametrize("path", ["/translate", "/detect"])
@pytest.mark.parametrize(("key", "status"), [("kéy", 200), ("key", 403), ("", 403), (None, 403)])
def test_api_key_is_required_if_it_is_set(path, key, status):
    fields = {"q": "a", "api_key": key, **LANGUAGES}
    assert send_request(path, options={"api_key": "kéy"}, json=fields)[0] == status


def test_failed_batch_logs_no_text_and_the_next_succeeds(caplog):
    async def run_requests():
        async with start_client() as (client, _):
            return [(await post_text(client, text))[0] for text in ("secret", "a")]

    assert asyncio.run(run_requests()) == [500, 200]
    assert "BaseException" in caplog.text
    assert "'secret'" not in caplog.text


def test_waiting_requests_share_a_batch_without_the_rejected_and_the_disconnected():
    model = FakeModel()

    async def run_requests():
        async with start_client(model, max_requests=5) as (client, service):
            model.is_released.clear()
            tasks = [asyncio.create_task(post_text(client, "first"))]
            await wait_until(lambda: model.batches)
            for text in "abcd":
                tasks.append(asyncio.create_task(post_text(client, text)))
                await wait_until(lambda: len(service.batcher._jobs) == len(tasks) - 1)
            assert (await post_text(client, "rejected"))[0] == 429
            assert (await client.get("/health")).status == 200
            tasks.pop(2).cancel()
            await wait_until(lambda: service.request_count == 4)
            model.is_released.set()
            return [body["translatedText"] for _, body in await asyncio.gather(*tasks)]

    assert asyncio.run(run_requests()) == ["FIRST", "A", "C", "D"]
    assert model.batches == [["first"], ["a", "c", "d"]]


@pytest.mark.parametrize("separator", ["\n", " "])
def test_long_request_does_not_delay_a_short_one_until_it_ends(separator):
    model, text = FakeModel(), separator.join(f"Der Hund {x} schläft gern." for x in range(500))

    async def run_requests():
        async with start_client(model, max_request_bytes=10**6) as (client, service):
            model.is_released.clear()
            long_task = asyncio.create_task(post_text(client, text))
            await wait_until(lambda: model.batches)
            short_task = asyncio.create_task(post_text(client, "short"))
            await wait_until(lambda: service.batcher._jobs)
            model.is_released.set()
            return (await asyncio.gather(long_task, short_task))[0]

    assert asyncio.run(run_requests()) == (200, {"translatedText": text.upper()})
    assert (len(model.batches[1]), model.batches[1][0]) == (65, "short")
