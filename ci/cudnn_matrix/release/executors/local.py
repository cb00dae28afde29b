"""Runs jobs on this machine."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import Job, Result, in_order
from cudnn_matrix.sdk.gpu import Gpu, find_gpu
from cudnn_matrix.system.process import cores


@dataclass
class LocalExecutor:
    harness: Harness
    is_remote: bool = False
    label: str = ""

    @property
    def gpu(self) -> Gpu | None:
        return find_gpu()

    @property
    def cores(self) -> int:
        return cores()

    def map(self, jobs: Iterable[Job[Result]], at_once: int) -> Iterator[tuple[str, Result]]:
        if at_once == 1:
            # In the calling thread, which an interrupt reaches even in a download.
            yield from (("", each.work(self.harness)) for each in jobs)
            return
        with ThreadPoolExecutor(at_once) as pool:
            for future in in_order(lambda job: pool.submit(job.work, self.harness), jobs, at_once):
                yield "", future.result()
