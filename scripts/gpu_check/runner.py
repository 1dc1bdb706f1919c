"""Runs checks within their limits, judges them, and keeps the logs and the summary."""

import contextlib
import enum
import re
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_check import processes

# How ctest, cmocka, pytest and unittest report a skip. All of them then exit with 0.
SKIP = re.compile(r"\*\*\*(Skipped|Not Run)|\[  SKIPPED \]|\b[1-9]\d* skipped\b|\bskipped=[1-9]")
RESERVE_SECONDS = 2 * processes.GRACE_SECONDS + 1  # Of a step's time, for ending a hung check.

Command = Sequence[str | Path]


class Verdict(enum.Enum):
    PASSED = "passed"
    NEEDS_GPU = "not run: needs a GPU"  # Only in a rehearsal.
    FAILED = "FAILED"
    SKIPPED = "FAILED: skipped"
    TIMED_OUT = "FAILED: timed out"
    MISSING = "FAILED: missing"
    NO_TIME = "FAILED: no time left"
    CANNOT_START = "FAILED: could not start"


class Runner:
    """The summary is only appended to. A check's name goes in before it starts, and its verdict
    after, so a summary that was cut short ends with the check that was running."""

    def __init__(
        self,
        logs: Path,
        *,
        step_limit: float,
        check_limit: float | None = None,
        only: re.Pattern[str] | None = None,
        rehearsal: bool = False,
    ) -> None:
        self.rehearsal = rehearsal
        self.output = ""  # Of the last command.
        self._logs = logs
        self._step_limit = step_limit
        self._check_limit = check_limit
        self._only = only
        self._step = ""
        self._deadline = 0.0
        self._started = time.monotonic()
        self._step_started = self._started
        self._checks: Counter[Verdict] = Counter()
        self._failures: list[str] = []

    def begin(self, steps: Sequence[str]) -> None:
        self._logs.mkdir(parents=True, exist_ok=True)
        where = "a rehearsal on the stand-ins, with no GPU" if self.rehearsal else "on a GPU"
        only = f", only {self._only.pattern}" if self._only else ""
        self.say(f"\ngpu-check {' '.join(steps)}{only}: {where}, {time.strftime('%F %T %Z')}")

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """The first step's time includes all that came before it."""
        self._step = name
        self._deadline = self._step_started + self._step_limit - RESERVE_SECONDS
        yield
        self._step_started = time.monotonic()

    def wants(self, name: str) -> bool:
        return not self._only or bool(self._only.search(name))

    def check(
        self, name: str, command: Command, limit: float, *, expect: str = "", show: bool = False
    ) -> None:
        """Passes if the command exits with 0 in time, skips nothing and prints `expect`."""
        if not self.wants(name):
            return
        limit = self._check_limit or limit
        self._checks[self._run(name, command, limit, expect, 0, Verdict.FAILED)] += 1
        if show:
            print(self.output)

    def prepare(
        self,
        name: str,
        command: Command,
        limit: float = float("inf"),
        *,
        expect: str = "",
        status: int = 0,
        failure: Verdict = Verdict.FAILED,
    ) -> bool:
        """Runs what checks depend on, such as a build. Its failure fails the whole."""
        return self._run(name, command, limit, expect, status, failure) is Verdict.PASSED

    def record(self, name: str, verdict: Verdict) -> None:
        """The verdict on a check that was not started."""
        if self.wants(name):
            self._announce(name)
            self._conclude(name, verdict, "")
            self._checks[verdict] += 1

    def stop(self, reason: str) -> None:
        self.say(f"\nstopped: {reason}")
        self._failures.append("stopped early")

    def end(self) -> bool:
        passed, not_run = self._checks[Verdict.PASSED], self._checks[Verdict.NEEDS_GPU]
        if not self._failures and not passed + not_run:
            self._failures.append("no check ran")
        self.say(f"{passed} passed, {len(self._failures)} failed, {not_run} not run")
        what = "gpu-check: rehearsal" if self.rehearsal else "gpu-check:"
        outcome = f"FAILED ({'; '.join(self._failures)})" if self._failures else "passed"
        self.say(f"{what} {outcome} in {time.monotonic() - self._started:.0f} s")
        return not self._failures

    def say(self, text: str, end: str = "\n") -> None:
        with open(self._logs / "summary.txt", "a", encoding="utf-8") as summary:
            summary.write(text + end)
        print(text, end=end, flush=True)

    def _announce(self, name: str) -> None:
        self.say(f"{self._step:10} {name:60} ", end="")

    def _conclude(self, name: str, verdict: Verdict, detail: str) -> None:
        self.say(verdict.value + detail)
        if verdict not in (Verdict.PASSED, Verdict.NEEDS_GPU):
            self._failures.append(name)

    def _run(
        self, name: str, command: Command, limit: float, expect: str, want: int, failure: Verdict
    ) -> Verdict:
        self._announce(name)
        self.output = ""
        start = time.monotonic()
        words = list(map(str, command))
        if start >= self._deadline:
            verdict = Verdict.NO_TIME
        elif not shutil.which(words[0]):
            self.output = f"there is no program {words[0]}"
            verdict = Verdict.MISSING if failure is Verdict.FAILED else failure
        elif (status := self._log(name, words, min(limit, self._deadline - start))) is None:
            verdict = Verdict.TIMED_OUT
        elif status != want:
            verdict = failure
        elif SKIP.search(self.output):
            verdict = Verdict.SKIPPED
        else:
            verdict = Verdict.PASSED if re.search(expect, self.output) else failure
        self._conclude(name, verdict, f" ({time.monotonic() - start:.0f} s)")
        if verdict is not Verdict.PASSED:
            for line in self.output.splitlines()[-20:]:
                print("    " + line)
        return verdict

    def _log(self, name: str, words: list[str], seconds: float) -> int | None:
        with open(self._logs / f"{self._step}.log", "a+b", buffering=0) as log:
            log.write(f"\n==== {name}\n$ {shlex.join(words)}\n".encode())
            start = log.tell()
            status = processes.run(["stdbuf", "-oL", *words], log, seconds)
            log.seek(start)
            self.output = log.read().decode(errors="replace")
            ending = f"stopped after {seconds:.0f} s" if status is None else f"exit status {status}"
            log.write(f"==== {ending}\n".encode())
        return status
