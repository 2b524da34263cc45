"""The `serve` command."""

import argparse
import importlib.util
import os

from collab_nmt.cli.decode import add_glossary_flag, add_search_flags, get_search_options
from collab_nmt.cli.parser import Subparsers, add_command
from collab_nmt.errors import UserError

API_KEY_VARIABLE = "COLLAB_NMT_API_KEY"


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, serve)
    parser.add_path("workdir", "A run directory or an export.", required=True)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
    add("--port", type=int, default=5000, metavar="N", help="Default: 5000. 0 is any free port.")
    add("--max_requests", type=int, default=256, metavar="N", help="In progress. Default: 256.")
    add("--max_request_bytes", type=int, default=2**20, metavar="N", help="Default: 1 MiB.")
    add(
        "--segment",
        nargs="?",
        const="true",
        metavar="X",
        help="Split lines into sentences. Default: true.",
    )
    add_glossary_flag(parser)
    add_search_flags(parser)


def serve(arguments: argparse.Namespace) -> None:
    """Translate over HTTP, with LibreTranslate's API."""
    if not (arguments.host and 0 <= arguments.port < 2**16):
        raise UserError("--host must be an address, and --port from 0 to 65535.")
    if min(arguments.max_requests, arguments.max_request_bytes) < 1:
        raise UserError("--max_requests and --max_request_bytes must be at least 1.")
    if (api_key := os.environ.get(API_KEY_VARIABLE)) == "":
        raise UserError(f"{API_KEY_VARIABLE} is empty. Set it to a key or, for none, unset it.")
    if not importlib.util.find_spec("aiohttp"):
        raise UserError("serve needs aiohttp. Run: pip install aiohttp")
    from collab_nmt.inference.options import parse_segment
    from collab_nmt.inference.translator import Translator
    from collab_nmt.serve.server import ServerOptions, run_server

    options = ServerOptions(
        arguments.host, arguments.port, api_key, arguments.max_requests, arguments.max_request_bytes
    )
    translator = Translator.load(arguments.workdir, arguments.precision)
    translator = translator.select_target(arguments.target_lang)
    glossary = arguments.glossary and translator.load_glossary(arguments.glossary)
    segment = parse_segment(arguments.segment)
    run_server(translator, get_search_options(arguments), segment, glossary, options)
