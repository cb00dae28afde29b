"""Runs jobs on this machine."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from cudnn_matrix.lane.protocols import Job, Result


class LocalExecutor:
    def map(
        self, work: Callable[[Job], Result], jobs: Iterable[Job], at_once: int
    ) -> Iterator[Result]:
        # Threads will do, since a job spends its time waiting for other programs.
        with ThreadPoolExecutor(at_once) as pool:
            yield from pool.map(work, jobs)
