"""WeightSync: a whole state dict moved as one prepared batch."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera._mappings import config_text
from tessera.torch._census import Inventory, Report, Terms
from tessera.torch._entries import own_rank
from tessera.torch._matching import Matching
from tessera.torch._memory import clone_with_strides
from tessera.torch._owners import Weight
from tessera.torch._sessions import registry
from tessera.torch._states import Reading, Side, State
from tessera.torch._transfer import Transfer, Weights
from tessera.torch._vote import Vote
from tessera.torch._watch import Watch


def gather_reports(describe: Callable[[], Report], group: dist.ProcessGroup | None) -> list[Report]:
    """Collective. If one rank cannot describe its tensors, all raise."""
    if not dist.is_initialized():
        return [describe()]
    if dist.get_rank(group) < 0:
        raise tessera.InvalidError(f"rank {dist.get_rank()} is not in the group")
    failure = None
    try:
        own = describe()
    except Exception as error:
        failure, nothing = error, Inventory({}, {}, set())
        own = Report(dist.get_rank(), nothing, nothing, Terms(False, None, ()), str(error))
    reports = [own] * dist.get_world_size(group)
    dist.all_gather_object(reports, own, group)
    if failure is not None:
        raise failure
    for report in reports:
        if report.failure is not None:
            raise tessera.PeerError(f"rank {report.rank} failed: {report.failure}")
    return reports


def take_census(
    source: Side, target: Side, strict: bool, rules: Any, group: dist.ProcessGroup | None
) -> list[Report]:
    """Collective. It takes a second round if some rank knows that the others misread a spec."""

    def describe() -> Report:
        terms = Terms(strict, None, ())
        if rules is not None:
            configs = [config for side in (source, target) if (config := side.config()) is not None]
            mapping = tessera.Mapping(rules)
            terms = Terms(strict, mapping, tuple(map(config_text, configs)))
            for side in source, target:
                side.follow(functools.reduce(tessera.Mapping, terms.configs, mapping))
        return Report(own_rank(), source.describe(), target.describe(), terms, None)

    reports = gather_reports(describe, group)
    source.in_sections = {entry for report in reports for entry in report.source.in_sections}
    target.in_sections = {entry for report in reports for entry in report.target.in_sections}
    if source.in_sections or target.in_sections:
        return gather_reports(describe, group)
    return reports


def select(weights: Weights, names: Iterable[str]) -> dict[str, Weight]:
    return {name: weights[name] for name in names}


class WeightSync:
    """Copies a source's tensors into a target's, in place, as often as it is run.

    Making one is collective over `group`; running it, over the ranks that hold a part of a weight.
    Each target entry takes the source entry of its name, or those that `mapping` makes it from,
    cast to its own dtype. Source entries that no target needs are left out. Tied target entries are
    written once, and their sources must be equal.

    An entry is a DTensor, a Sharded, a plain tensor, which is the whole weight, or a Quantized of
    those. Ranks that have one name on different meshes hold replicas of it. The keys of nested
    dicts are joined by dots.

    Args:
        source, target: A module, an optimiser or a function that returns a state dict, each of
            which is asked again at every run; or a state dict; or None on a rank that has none.
        mapping: A tessera.Mapping from the source's form to the target's, or the rules for one,
            such as "vllm". The `config` of any rank's module gives the parameters that it lacks.
        group: The ranks that call; None for all.
        scratch_limit: A hard cap on each rank's scratch bytes; 0 for none.
        strict: Also refuses a source with no target, a cast from floats to integers, a cast to
            fp8, and, before every run, replicas whose contents differ.
        native_reductions: Lets NCCL reduce Partial sources in its own arithmetic.
        independent: Runs on the host neither wait for the context's other moves nor hold them up.
            They keep order only with the independent runs of the same ranks.
    """

    def __init__(
        self,
        source: State | None,
        target: State | None,
        *,
        mapping: tessera.Mapping | str | os.PathLike[str] | Mapping[str, Any] | None = None,
        group: dist.ProcessGroup | None = None,
        scratch_limit: int = 0,
        strict: bool = False,
        native_reductions: bool = False,
        independent: bool = False,
    ) -> None:
        registry.follow_default_group()
        self._source, self._target = Side(source, "source", strict), Side(target, "target", strict)
        reports = take_census(self._source, self._target, bool(strict), mapping, group)
        rank = dist.get_rank()
        matching = Matching(reports, rank)
        ranks = matching.ranks()
        self._session = session = registry.session((r.rank for r in reports), matching.device_type)
        self._transfer = Transfer(matching, session)
        readings: list[Reading] = []

        def read() -> tuple[Weights, Weights]:
            readings.extend((self._read_sources(None), self._read_targets(None)))
            return readings[0].weights, readings[1].weights

        self._transfer.prepare(
            read,
            scratch_limit=scratch_limit,
            native_reductions=bool(native_reductions),
            independent=bool(independent),
        )
        sources, targets = readings
        self._source.keep(sources)
        self._target.keep(targets)
        self._watch: Watch | None = None  # Of a run that start() began.
        self._vote: Vote | None = None
        # On a GPU, the stream orders a run before whatever changes its tensors.
        if rank in ranks and not session.is_cuda:
            names = [
                p.name for copy in (*matching.sources, *matching.targets) for p in copy.parts()
            ]
            self._vote = Vote(session, ranks, names, bool(independent))
        self._transfer.compare(sources.weights)

    @property
    def plan(self) -> tessera.Plan:
        """The moves and their cost. Over part of the job, its ranks may be numbered from 0."""
        return self._transfer.plan

    @property
    def traffic(self) -> tessera.Traffic:
        """What this rank has sent and received in the current or last run, counted as it moved."""
        return self._transfer.executor.traffic

    def run(self, source: State | None = None, target: State | None = None) -> None:
        """Collective. With CUDA tensors it returns once the work is on the current stream.

        A source or target given here replaces the earlier one, and must be laid out as that was.
        """
        self._check_idle()
        # With thousands of small tensors, reading them again would take longer than moving them.
        same_sources, same_targets = self._source.recall(source), self._target.recall(target)
        sources = self._read_sources(source, same_sources)
        targets = same_targets or self._read_targets(target)
        self._launch(sources, sources.weights, targets)
        self._source.memorise(sources)
        self._target.memorise(targets)
        if not self._session.is_cuda:
            self.wait()

    def start(
        self,
        source: State | None = None,
        target: State | None = None,
        *,
        snapshot: bool | None = None,
    ) -> None:
        """As run(), without waiting. Host data moves in Tessera's calls and progress thread.

        The sources must not change until the run is complete; where a change can be seen, wait()
        and test() raise. With `snapshot`, this rank sends copies, and its sources may change. That
        is the default on the host with a progress thread, which reads before a change can be seen.
        """
        if snapshot is None:
            snapshot = self._session.has_progress_thread and not self._session.is_cuda
        sent, written = self._start(source, target, snapshot)
        if self._vote is not None:
            vote = self._vote
            self._watch = Watch(sent, written, vote.note, self._session.context, vote.executor)

    def test(self) -> bool:
        """Makes progress without waiting, and says whether the run is complete."""
        with self._session:
            done = self._transfer.executor.test()
            done = done and (self._vote is None or self._vote.executor.test())
        if done:
            self._conclude()
        return done

    def wait(self) -> None:
        """Waits until the targets are written and the sources are free."""
        with self._session:
            self._transfer.executor.wait()
            if self._vote is not None:
                self._vote.executor.wait()
        self._conclude()

    def _start(
        self, source: State | None, target: State | None, snapshot: bool
    ) -> tuple[dict[str, Weight], dict[str, Weight]]:
        """Gives the tensors that the run reads, and those that it writes."""
        self._check_idle()
        self._source.forget()
        self._target.forget()
        sources, targets = self._read_sources(source), self._read_targets(target)
        sent = select(sources.weights, self._transfer.sent)
        if snapshot:
            sent = {name: Weight.of(clone_with_strides(w.local)) for name, w in sent.items()}
        self._launch(sources, sent, targets)
        return sent, select(targets.weights, self._transfer.written)

    def _check_idle(self) -> None:
        if self._watch is not None and not self.test():
            raise tessera.InvalidError("the last run is still in flight; call wait() first")

    def _launch(self, sources: Reading, sent: Weights, targets: Reading) -> None:
        self._transfer.start(sources.weights, sent, targets.weights)
        if self._vote is not None:
            with self._session:
                self._vote.start()
        self._source.keep(sources)
        self._target.keep(targets)
        # Lets autograd notice that tensors which it saved have changed.
        torch.autograd.graph.increment_version(targets.versioned())

    def _conclude(self) -> None:
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.close()
        if self._vote is not None:
            self._vote.conclude()

    def _read_targets(self, target: State | None) -> Reading:
        return self._target.read_tied(target, self._transfer.written)

    def _read_sources(self, source: State | None, sources: Reading | None = None) -> Reading:
        transfer = self._transfer
        if sources is None:
            sources = self._source.read(source, [*transfer.sent, *transfer.compared], transfer.tied)
            transfer.check_shapes(sources.weights)
        transfer.check_ties(sources.weights)
        return sources
