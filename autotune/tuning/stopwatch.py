"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

PARTS = ("set-up", "model", "building", "measuring", "storing", "final round")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PARTS, 0.0)
        self._is_running = False

    @contextmanager
    def on(self, part: str) -> Iterator[None]:
        """Inside another part, the time stays that part's."""
        if self._is_running:
            yield
            return
        started, self._is_running = time.monotonic(), True
        try:
            yield
        finally:
            self.seconds[part] += time.monotonic() - started
            self._is_running = False
