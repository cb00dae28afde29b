"""A job: work that may run on any machine, since it brings no path and shares no state.

The *driver* is the process that the user started. It makes the jobs and judges what they return.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from cudnn_matrix.release.harness import Harness
from cudnn_matrix.sdk.gpu import Gpu

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Needs:
    # Cut down to the executor's `cores`.
    cores: int = 1
    # Its share of one GPU, if the executor has any. With 0 it is shown none.
    gpu: float = 1
    # It may leave the executor's nodes for any other of the cluster.
    anywhere: bool = False


# For a job that runs nothing on the GPU, but must know of it.
GLANCE = Needs(gpu=0.01)


@dataclass(frozen=True)
class Job(Generic[Result]):
    title: str
    # Gets the harness of the machine that it runs on. It and its result must pickle.
    work: Callable[[Harness], Result]
    needs: Needs


class Executor(Protocol):
    """Machines with one model of GPU, or with none."""

    # The driver's own, whose settings the nodes take.
    harness: Harness
    is_remote: bool
    # What tells it from the cluster's other executors, if there are any.
    label: str

    @property
    def gpu(self) -> Gpu | None: ...

    @property
    def cores(self) -> int:
        """As many as go with one GPU."""

    def map(self, jobs: Iterable[Job[Result]], at_once: int) -> Iterator[tuple[str, Result]]:
        """Yields each job's node and result, in the jobs' order, or raises what the job raised.

        A job is taken only when there is room for it. One machine does `at_once` at a time, and a
        cluster as many as their needs allow.
        """


def run_job(executor: Executor, job: Job[Result]) -> Result:
    ((_, result),) = executor.map([job], 1)
    return result


def in_order(
    submit: Callable[[Item], Future[Any]],
    jobs: Iterable[Item],
    width: int,
    check: Callable[[], None] = lambda: None,
) -> Iterator[Future[Any]]:
    """Keeps `width` jobs submitted, even while the first hangs. Calls `check` as it waits."""
    jobs, queue, running = iter(jobs), deque[Future[Any]](), set[Future[Any]]()
    while True:
        for future in map(submit, islice(jobs, width - len(running))):
            queue.append(future)
            running.add(future)
        if not queue:
            return
        running = wait(running, 0.5, FIRST_COMPLETED).not_done
        check()
        while queue and queue[0] not in running:
            yield queue.popleft()


def side_by_side(
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int | None = None
) -> Iterator[Result]:
    """In threads, which will do for work that waits for other programs."""
    if at_once == 1 or not items[1:]:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(at_once or len(items)) as pool:
        yield from pool.map(work, items)
