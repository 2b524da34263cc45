"""The `serve` command with a trained model, and a client library for LibreTranslate."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest
from libretranslatepy import LibreTranslateAPI

from collab_nmt import Translator
from collab_nmt.data.sources import synthetic
from tests.support import runs, subprocesses


def read_log(process):
    return os.pread(process.output_files[1].fileno(), 10**7, 0).decode()


def send_documented_requests(url):
    page = (runs.ROOT / "docs" / "serving.md").read_text().replace("\\\n", " ")
    page = page.replace("http://127.0.0.1:5000/translate", f"{url}/translate?api_key=key")
    commands = re.findall("^curl .*", page, re.M)
    assert commands
    return [
        json.loads(subprocess.check_output([*shlex.split(x), "--noproxy", "*"])) for x in commands
    ]


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["ar", "nar"])
def test_server_compiles_first_and_finishes_its_requests_on_sigterm(small_run, decoder):
    sources = [source for source, _ in synthetic.generate_pairs("test", "de", "en")][:12]
    expected = Translator.load(small_run).translate(sources, decoder=decoder)
    command = ["serve", f"--workdir={small_run}", f"--decoder={decoder}", "--port=0"]
    environment = {"COLLAB_NMT_API_KEY": "key", "JAX_LOG_COMPILES": "1"}
    with subprocesses.start_commands(command, environment=environment) as (process,):
        subprocesses.wait_until(lambda: "Ready on" in read_log(process), process)
        url, port = re.findall(r"Ready on (http://127.0.0.1:(\d+))", read_log(process))[0]
        client = LibreTranslateAPI(url, "key")
        assert client.languages()[0] == {"code": "de", "name": "German", "targets": ["en"]}
        assert client.detect("Hund")[0]["language"] == "de"
        with pytest.raises(HTTPError, match="403"):
            LibreTranslateAPI(url).translate("Hund", "de", "en")
        assert all("translatedText" in x for x in send_documented_requests(url))
        with ThreadPoolExecutor(len(sources)) as pool:
            assert list(pool.map(lambda x: client.translate(x, "de", "en"), sources)) == expected
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"Hund ?\r\n\r\n")
            assert b" 400 " in connection.recv(100)

        fields = {"q": sources[0], "source": "de", "target": "en", "api_key": "key"}
        body, connection = urlencode(fields).encode(), HTTPConnection("127.0.0.1", int(port))
        connection.request("POST", "/translate", body[:5], {"Content-Length": len(body)})
        client.languages()  # The unfinished request has arrived when this returns.
        process.send_signal(signal.SIGTERM)
        subprocesses.wait_until(lambda: "Stopping" in read_log(process), process)
        connection.send(body[5:])
        assert json.load(connection.getresponse()) == {"translatedText": expected[0]}
        result = subprocesses.wait_for_exit(process)
    start_log, _, request_log = result.log.partition("Ready on")
    assert (result.status, "Compiling jit(search" in start_log) == (0, True)
    assert "Requests in progress: 1" in request_log
    assert "Compiling" not in request_log
    assert "Hund" not in result.log


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--port=70000", "--port from 0"), ("--max_requests=0", "at least 1"), ("--rerank", "nar")],
)
def test_invalid_flags_are_rejected(cli, small_run, flag, message):
    status, _, log = cli("serve", f"--workdir={small_run}", flag)
    assert (status, message in log) == (2, True)


def test_empty_api_key_is_rejected(cli, monkeypatch):
    monkeypatch.setenv("COLLAB_NMT_API_KEY", "")
    assert "COLLAB_NMT_API_KEY is empty" in cli("serve", "--workdir=run")[2]


def test_port_in_use_is_reported_before_compilation(cli, small_run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        status, _, log = cli(
            "serve", f"--workdir={small_run}", f"--port={listener.getsockname()[1]}"
        )
    assert (status, "Choose another --host or --port" in log) == (2, True)
    assert "Compiling" not in log
