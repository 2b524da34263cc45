"""A fake download server on 127.0.0.1."""

import contextlib
import http.server
import socket
import threading
from types import SimpleNamespace


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serve_files(files):
    """Serves `files` by name. The next response for a name in `truncate_once` stops halfway.

    The first requests get the HTTP statuses in `error_statuses`, one each.
    """
    state = SimpleNamespace(files=files, response_count=0, supports_range=True)
    state.truncate_once, state.error_statuses = set(), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            if state.error_statuses:
                return self.send_error(state.error_statuses.pop(0))
            if name not in files:
                return self.send_error(404)
            size = len(files[name])
            byte_range = state.supports_range and self.headers.get("Range")
            start = int(byte_range.removeprefix("bytes=").rstrip("-")) if byte_range else 0
            self.send_response(206 if byte_range else 200)
            self.send_header("Content-Length", size - start)
            if byte_range:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
                state.resumed_at = start
            self.end_headers()
            end = size // 2 if name in state.truncate_once else size
            state.truncate_once.discard(name)
            with contextlib.suppress(ConnectionError):
                self.wfile.write(files[name][start:end])
            state.response_count += 1

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        state.base_url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()
