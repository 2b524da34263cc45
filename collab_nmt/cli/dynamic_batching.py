"""Dynamic batching of a stream whose items arrive at irregular times."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

_TIMEOUT_SECONDS = 0.002


def batch_with_timeout[Item](items: Iterable[Item], max_batch_size: int) -> Iterator[list[Item]]:
    """Yields a batch when it is full, or when no item has arrived for `_TIMEOUT_SECONDS`."""
    pending: queue.Queue[Any] = queue.Queue(max_batch_size)

    def enqueue_items() -> None:
        try:
            for item in items:
                pending.put(item)
            pending.put(StopIteration())
        except Exception as error:
            pending.put(error)

    threading.Thread(target=enqueue_items, daemon=True).start()
    while True:
        batch = [pending.get()]
        with contextlib.suppress(queue.Empty):
            while len(batch) < max_batch_size and not isinstance(batch[-1], Exception):
                batch.append(pending.get(timeout=_TIMEOUT_SECONDS))
        exception = batch.pop() if isinstance(batch[-1], Exception) else None
        if batch:
            yield batch
        if isinstance(exception, StopIteration):
            return
        if exception:
            raise exception
