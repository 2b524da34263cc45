"""Defers SIGINT and SIGTERM until the training loop can save a checkpoint and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from collab_nmt.errors import Interrupted


class SignalHandler(contextlib.ExitStack):
    """Records a signal without raising, so that it cannot interrupt an update or a save."""

    def __init__(self) -> None:
        super().__init__()
        self.signal_number = 0
        self._raises_immediately = False
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                previous_handler = signal.signal(signal_number, self._handle_signal)
                self.callback(signal.signal, signal_number, previous_handler)

    def raise_if_received(self) -> None:
        if self.signal_number:
            raise Interrupted(self.signal_number)

    @contextlib.contextmanager
    def raise_immediately(self) -> Iterator[None]:
        """Within this context a signal raises `Interrupted` at once. For read-only work."""
        self._raises_immediately = True
        try:
            self.raise_if_received()
            yield
        finally:
            self._raises_immediately = False

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self.signal_number = signal_number
        if self._raises_immediately:
            self._raises_immediately = False
            self.raise_if_received()
