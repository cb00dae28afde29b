"""The driver's side of a target: it sends jobs there, and gathers their records into one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic

from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import GLANCE, Executor, Job, Needs, Result, run_job
from cudnn_matrix.release.results import LaneRecord, Results
from cudnn_matrix.release.target import NoSampleError, record_of
from cudnn_matrix.sdk.model import Release, parse_version
from cudnn_matrix.system.errors import CannotRunError

# A build keeps about this many cores busy.
CORES_A_BUILD = 8
_EVIDENCE = ["none", "built", "loaded", "executed"]


@dataclass(eq=False)
class Placement:
    """A SPEC on an executor. A job turns it into a target on whichever node it gets."""

    executor: Executor
    spec: str
    record: LaneRecord
    # Why the executor's GPU cannot run it.
    refusal: str | None
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def can_execute(self) -> bool:
        return bool(self.record.gpu) and not self.refusal

    def run(self, title: str, work: Callable[[Harness], Result], needs: Needs) -> Result:
        ((node, result),) = self.executor.map([Job(title, work, needs)], 1)
        self.note_node(title, node)
        return result

    def note_node(self, title: str, node: str) -> None:
        if node and node not in (nodes := self.record.nodes.setdefault(title, [])):
            nodes.append(node)

    def absorb(self, part: LaneRecord) -> None:
        record = self.record
        if part.cudnn != record.cudnn:
            releases = f"cuDNN {record.cudnn} on one node, and {part.cudnn} on another"
            raise CannotRunError(f"'{self.spec}' is {releases}")
        record.evidence = max(record.evidence, part.evidence, key=_EVIDENCE.index)
        record.mapped |= part.mapped
        record.steps += part.steps
        record.timings |= part.timings
        record.seeds = record.seeds or part.seeds

    def build_needs(self) -> Needs:
        """Only a wheel can leave the node that built it, and only the store is alike on all."""
        harness = self.executor.harness
        is_stored = self.spec in harness.project.matrix.lanes or bool(parse_version(self.spec))
        is_wheel = kind_of(harness.project).builder.product_kind == "wheel"
        return Needs(CORES_A_BUILD, 0, anywhere=is_stored and is_wheel and harness.isolated)


@dataclass(frozen=True)
class Visit(Generic[Result]):
    """A job whose `work` is called with a target for each placement, all on one node."""

    title: str
    work: Callable[..., Result]
    placements: Sequence[Placement]
    needs: Needs

    def run(self) -> Result:
        ((_, result),) = run_visits(self.placements[0].executor, [self], 1)
        return result


def run_visits(
    executor: Executor, visits: Iterable[Visit[Result]], at_once: int
) -> Iterator[tuple[str, Result]]:
    """As `Executor.map`. What a job adds to its targets' records reaches the placements'."""
    sent: deque[Visit[Result]] = deque()

    def job(visit: Visit[Result]) -> Job[tuple[Result | NoSampleError, list[LaneRecord]]]:
        sent.append(visit)
        wanted = [(each.spec, each.record.name, each.variables) for each in visit.placements]
        return Job(visit.title, partial(_on_targets, visit.work, wanted), visit.needs)

    for node, (result, records) in executor.map(map(job, visits), at_once):
        visit = sent.popleft()
        for placement, record in zip(visit.placements, records, strict=True):
            placement.absorb(record)
            placement.note_node(visit.title, node)
        if isinstance(result, NoSampleError):
            raise result
        yield node, result


def _on_targets(
    work: Callable[..., Result], wanted: Sequence[tuple[str, str, dict[str, str]]], harness: Harness
) -> tuple[Result | NoSampleError, list[LaneRecord]]:
    targets = [harness.target(*each) for each in wanted]
    records = [each.record for each in targets]
    try:
        return work(*targets), records
    except NoSampleError as error:
        return error, records


def place(executor: Executor, spec: str, name: str) -> Placement:
    """Fetches the cuDNN, on one node."""
    job = Job("SDK", partial(_describe, spec, labelled(executor, name)), GLANCE)
    return Placement(executor, spec, *run_job(executor, job))


def labelled(executor: Executor, name: str) -> str:
    return f"{name} [{executor.label}]" if executor.label else name


def _describe(spec: str, name: str, harness: Harness) -> tuple[LaneRecord, str | None]:
    record = record_of(name, runtime := harness.runtime(spec))
    record.static = harness.static
    return record, runtime.gpu_refusal


def prepare(executor: Executor, spec: str, name: str) -> Placement:
    """One that is ready for commands: the GPU can run it, and it is built if it is to be."""
    placement = place(executor, spec, name)
    if placement.refusal:
        raise CannotRunError(f"unsupported here, on {placement.record.gpu}: {placement.refusal}")
    if executor.harness.build:
        placement.run("build", partial(_build, spec), placement.build_needs())
    return placement


def _build(spec: str, harness: Harness) -> None:
    harness.lane(spec)


def prepare_all(executor: Executor, specs: Sequence[str]) -> list[Placement]:
    # A misspelt SPEC is refused before any is fetched.
    identify(executor, specs)
    counts = [specs[: index + 1].count(spec) for index, spec in enumerate(specs)]
    return [
        prepare(executor, spec, spec if count == 1 else f"{spec} ({count})")
        for spec, count in zip(specs, counts, strict=True)
    ]


def identify(executor: Executor, specs: Sequence[str]) -> list[Release]:
    """What the SPECs stand for on its nodes. Fetches nothing."""
    return run_job(executor, Job("naming cuDNN", partial(_identify, specs), Needs(gpu=0)))


def _identify(specs: Sequence[str], harness: Harness) -> list[Release]:
    sources = [harness.provider.identify(each)[1] for each in specs]
    return [
        each if isinstance(each, Release) else Release(each.version, each.cuda_major() or 0)
        for each in sources
    ]


def can_run(executor: Executor, spec: str) -> bool:
    try:
        (release,) = identify(executor, [spec])
    except CannotRunError:
        return False
    return not (executor.gpu and executor.gpu.refusal(release.version, release.cuda))


def share_out(
    executors: Sequence[Executor], specs: Sequence[str], results: Results, paired: bool = False
) -> list[tuple[Executor, list[str]]]:
    """Gives each model of GPU the SPECs that it can run. If `paired`, each needs the first.

    One that no model can run goes to the first, where it fares as on a single machine.
    """
    if not executors[1:]:
        return [(executors[0], list(specs))]
    able = {spec: [each for each in executors if can_run(each, spec)] for spec in specs}
    usable = (able[specs[0]] or executors[:1]) if paired else executors
    homes = {spec: [e for e in able[spec] if e in usable] or usable[:1] for spec in specs}
    shares = []
    for executor in executors:
        share = [each for each in specs if executor in homes[each]]
        if others := [each for each in specs if each not in share]:
            why = "it cannot run them" if executor in usable else "it cannot run the baseline"
            results.notes.append(f"Left out on {executor.label}, as {why}: {', '.join(others)}.")
        if len(share) > paired:
            shares.append((executor, share))
    return shares
