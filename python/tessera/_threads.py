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

    def run(rank: int) -> None:
        try:
            results[rank] = rank_main(running[rank])
        except BaseException as error:
            failures.append(error)
            running[rank].abort(repr(error))
        del running[rank]

    # A rank drops its context as it returns, which tells the ranks that still wait for it.
    running = dict(enumerate(Context.threads(size, options)))
    # Daemons, so that Ctrl-C ends the program even while a rank is in code of its own.
    threads = [threading.Thread(target=run, args=[rank], daemon=True) for rank in running]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException as error:
        for context in list(running.values()):
            context.abort(repr(error))
        raise
    if failures:
        raise min(failures, key=lambda error: isinstance(error, PeerError))
    return [results[rank] for rank in range(size)]
