"""Reads and validates the parameters of a request."""

import asyncio
import hmac
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from collab_nmt.text.languages import Languages, get_base_language

_BODY_TIMEOUT_SECONDS = 30
_CHARSETS = ("utf-8", "utf8", "us-ascii", "iso-8859-1")  # Some other codecs take quadratic time.


class TranslationRequest(NamedTuple):
    texts: list[str]
    is_list: bool
    is_html: bool
    is_source_auto: bool
    alternative_count: int


async def read_parameters(request: web.Request, api_key: str | None) -> dict[str, Any]:
    """Those of the query string and of a JSON or form body, after checking `api_key`."""
    if (size := request.content_length or 0) > request.client_max_size:
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, size)
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            parameters = _parse_form(request.rel_url.raw_query_string, "utf-8")
            parameters |= await _read_body(request)
    except TimeoutError:
        raise web.HTTPRequestTimeout(
            text=f"No complete body in {_BODY_TIMEOUT_SECONDS} s."
        ) from None
    except web.HTTPException:
        raise
    except Exception:  # The parsers raise many types, whose messages may quote the body.
        raise make_request_error("the body is neither a JSON object nor a form in UTF-8") from None
    given_key = str(parameters.get("api_key", "")).encode(errors="replace")
    if api_key and not hmac.compare_digest(given_key, api_key.encode(errors="replace")):
        raise web.HTTPForbidden(text="Invalid API key")
    return parameters


def parse_translation_request(
    parameters: Mapping[str, Any], languages: Languages
) -> TranslationRequest:
    texts, (source_lang, target_lang) = parse_texts(parameters), languages
    is_source_auto = _get_string(parameters, "source") == "auto"
    expected = {"target": target_lang} | ({} if is_source_auto else {"source": source_lang})
    for name, language in expected.items():
        code = _get_string(parameters, name)
        if code != language.lower() and get_base_language(code) != get_base_language(language):
            raise make_request_error(f"{name} {code} is not supported, only {language}")
    if (text_format := _get_string(parameters, "format", "text")) not in ("text", "html"):
        raise make_request_error("format must be text or html")
    if not (count := _get_string(parameters, "alternatives", "0")).isdecimal():
        raise make_request_error("alternatives must be an integer, from 0")
    is_list = isinstance(parameters["q"], list)
    return TranslationRequest(texts, is_list, text_format == "html", is_source_auto, int(count))


def parse_texts(parameters: Mapping[str, Any]) -> list[str]:
    if (value := parameters.get("q")) is None:
        raise make_request_error("missing q parameter")
    texts = value if isinstance(value, list) else [value]
    try:
        "".join(texts).encode()
    except TypeError, UnicodeError:
        raise make_request_error("q must be a Unicode string, or a list of them") from None
    return texts


async def _read_body(request: web.Request) -> dict[str, Any]:
    encoding = (request.charset or "utf-8").lower()
    if encoding not in _CHARSETS:
        raise make_request_error("the charset must be UTF-8 or ISO-8859-1")
    if request.content_type == "multipart/form-data":
        if request.content_length is None:
            raise web.HTTPLengthRequired
        parts: Any = await request.multipart()
        return _flatten_form([(x.name, (await x.read()).decode(encoding)) async for x in parts])
    body = await request.read()
    if request.content_type == "application/json" or body.lstrip().startswith(b"{"):
        return {**json.loads(body)}
    return _parse_form(body.decode(encoding), encoding)


def _parse_form(text: str, encoding: str) -> dict[str, Any]:
    """aiohttp would replace an invalid escape, and the model would translate the replacement."""
    return _flatten_form(
        parse_qsl(text, keep_blank_values=True, encoding=encoding, errors="strict")
    )


def _flatten_form(form: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field becomes a list."""
    values: dict[str, list[Any]] = {}
    for name, value in form:
        values.setdefault(name, []).append(value)
    return {name: x[0] if len(x) == 1 else x for name, x in values.items()}


def _get_string(parameters: Mapping[str, Any], name: str, default: str = "") -> str:
    if (value := parameters.get(name)) in (None, ""):
        value = default
    if value == "":
        raise make_request_error(f"missing {name} parameter")
    if not re.fullmatch(r"[\w.-]{1,35}", text := str(value).lower(), re.ASCII):
        raise make_request_error(f"{name} has an invalid value")
    return text


def make_request_error(reason: str) -> web.HTTPBadRequest:
    return web.HTTPBadRequest(text=f"Invalid request: {reason}.")
