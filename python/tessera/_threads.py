"""Ranks as threads of this process."""

import threading
from collections.abc import Callable
from typing import TypeVar

from tessera._core import Context
from tessera._errors import PeerError
from tessera._records import Options

Result = TypeVar("Result")


def launch_threads(
    size: int, rank_main: Callable[[Context], Result], options: Options | None = None
) -> list[Result]:
    """Runs `rank_main` on `size` threads, each with its own context, and gives their results.

    A rank that raises aborts its context, so that no other waits for it. Its exception is raised
    here, in preference to the PeerErrors that it caused.
    """
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def run(context: Context) -> None:
        try:
            results[context.rank] = rank_main(context)
        except BaseException as error:
            failures.append(error)
            context.abort(repr(error))

    # Daemons, since a wait cannot be interrupted and Ctrl-C should still end the program.
    threads = [
        threading.Thread(target=run, args=[context], daemon=True)
        for context in Context.threads(size, options)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise min(failures, key=lambda error: isinstance(error, PeerError))
    return [results[rank] for rank in range(size)]
