"""Advancing the runs of other contexts while a call waits in its own."""

import threading
from collections.abc import Sequence

import tessera

PAUSE_SECONDS = 2e-4


def is_unfinished(executor: tessera.Executor) -> bool:
    try:
        return not executor.test()
    except tessera.Error:
        return False  # Its context keeps the failure for whoever waits for the run.


class Driver(threading.Thread):
    """A peer may finish such a run before it joins the call, so the call alone could deadlock."""

    def __init__(self, executors: Sequence[tessera.Executor]) -> None:
        super().__init__(name="tessera-driver", daemon=True)
        self._executors, self._stopping = executors, threading.Event()
        self.start()

    def run(self) -> None:
        while self._executors and not self._stopping.wait(PAUSE_SECONDS):
            self._executors = list(filter(is_unfinished, self._executors))

    def stop(self) -> None:
        """No data moves once this has returned."""
        self._stopping.set()
        self.join()
