"""One exception for each status of the C library. Each carries the library's message."""


class Error(Exception):
    """The base of them all."""


class InvalidError(Error, ValueError):
    """A bad argument. Nothing was changed, unless the message says so."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed. Nothing was changed."""


class UnsupportedError(Error, NotImplementedError):
    """This version, build, machine or context cannot do it."""


class MismatchError(Error, RuntimeError):
    """Ranks asked for different things."""


class PeerError(Error, RuntimeError):
    """Another rank failed or is gone."""


class DeadlineError(Error, TimeoutError):
    """A wait passed its deadline. The context refuses further work."""


class SystemFailureError(Error, OSError):
    """The operating system, a transport or a device failed."""


class PeerLostError(PeerError, SystemFailureError):
    """Another rank's failure has ended a context that reaches some ranks through a transport."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: OutOfMemoryError,
    3: UnsupportedError,
    4: MismatchError,
    5: PeerError,
    6: DeadlineError,
    7: SystemFailureError,
}
