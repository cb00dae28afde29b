"""Runs jobs as Ray tasks. Ray places them, and runs them again if their worker or node is lost."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cudnn_matrix.release.executors import ray_node
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import Job, Needs, Result, in_order
from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MachineError
from cudnn_matrix.system.process import stopping

RETRIES = 5
_GRACE_SECONDS, _CHECK_SECONDS, _HEAD_SECONDS = 10, 2, 15
# A worker never opens the GPU itself, so it need not be replaced after a job that had one.
_DO, _SURVEY, _TIDY = (
    ray.remote(max_calls=0, max_retries=RETRIES)(each)
    for each in (ray_node.do, ray_node.survey, ray_node.tidy)
)


@dataclass
class _Node:
    id: str
    name: str
    cores: int
    gpus: int
    gpu: Gpu | None = None


@contextmanager
def executors(harness: Harness, tidy: bool) -> Iterator[list["RayExecutor"]]:
    """If any node has a GPU, those without one only build."""
    nodes = _surveyed()
    models: dict[tuple[str, int] | None, list[_Node]] = {}
    for node in [each for each in nodes if each.gpu] or nodes:
        model = (node.gpu.name, node.gpu.driver_cuda) if node.gpu else None
        models.setdefault(model, []).append(node)
    names = Counter(model[0] for model in models if model)
    found = []
    for number, (model, alike) in enumerate(models.items()):
        name, cuda = model or ("no GPU", 0)
        label = f"{name}, CUDA {cuda}" if names[name] > 1 else name
        say(f"{label}: {', '.join(each.name for each in alike)}")
        found.append(RayExecutor(harness, number, alike, nodes, label if len(models) > 1 else ""))
    try:
        yield found
    finally:
        # A private cluster has been ended with the driver's other children, and takes all along.
        if tidy:
            alive = _alive()
            _cancel([ref for each in found for ref in each.pending.values()])
            refs = [_TIDY.options(**_on([e], 0)).remote() for e in nodes if e.id in alive]
            ray.wait(refs, num_returns=len(refs), timeout=_GRACE_SECONDS)


def _surveyed() -> list[_Node]:
    listed = sorted(ray.nodes(), key=lambda each: (each["NodeName"], each["NodeID"]))
    listed = [each for each in listed if each["Alive"] and each["Resources"].get("CPU", 0) >= 1]
    if not listed:
        raise CannotRunError("a job needs 1 core, and no node of the cluster offers any")
    names = Counter(each["NodeName"] for each in listed)
    nodes = [
        _Node(
            each["NodeID"],
            each["NodeName"] + (f" ({each['NodeID'][:6]})" if names[each["NodeName"]] > 1 else ""),
            int(each["Resources"]["CPU"]),
            int(each["Resources"].get("GPU", 0)),
        )
        for each in listed
    ]
    answers = [_SURVEY.options(**_on([each], 0)).remote(each.gpus > 0) for each in nodes]
    ours, remedy = ray_node.tool_digest(), "install the driver's cudnn-matrix[ray] on every node"
    for node, answer in zip(list(nodes), answers, strict=True):
        while node.id in _alive() and not ray.wait([answer], timeout=_CHECK_SECONDS)[0]:
            pass
        if node.id not in _alive():
            nodes.remove(node)
            continue
        try:
            digest, node.gpu = ray.get(answer)
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise CannotRunError(f"{node.name} cannot do jobs: {cause}: {remedy}") from error
        if digest != ours:
            raise CannotRunError(f"{node.name} has another version of the tool: {remedy}")
        if node.gpus and not node.gpu:
            say(f"{node.name} declares a GPU, but CUDA finds none there")
    if not nodes:
        raise MachineError("all nodes of the cluster were lost")
    return nodes


def _alive() -> set[str]:
    # Without its head, Ray would block here, and then end this process with the status 1.
    host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=_HEAD_SECONDS).close()
    except OSError as error:
        raise MachineError(f"the head of the cluster was lost: {error}") from error
    return {each["NodeID"] for each in ray.nodes() if each["Alive"]}


def _on(nodes: Sequence[_Node], cores: int) -> dict[str, Any]:
    ids = ",".join(each.id for each in nodes)
    return {"label_selector": {"ray.io/node-id": f"in({ids})"}, "num_cpus": cores}


def _cancel(refs: list[Any]) -> None:
    """Gives the jobs time to end their commands."""
    for each in refs:
        ray.cancel(each)
    if refs:
        ray.wait(refs, num_returns=len(refs), timeout=_GRACE_SECONDS)


@dataclass(eq=False)
class RayExecutor:
    harness: Harness
    number: int
    nodes: Sequence[_Node]
    cluster: Sequence[_Node]
    label: str
    is_remote: bool = True
    # The tasks whose answers nobody has taken.
    pending: dict[Future[Any], Any] = field(default_factory=dict)
    _wheels: dict[str, Any] = field(default_factory=dict)

    @property
    def gpu(self) -> Gpu | None:
        return self.nodes[0].gpu

    @property
    def cores(self) -> int:
        return max(1, min(each.cores // (each.gpus if each.gpu else 1) for each in self.nodes))

    def map(self, jobs: Iterable[Job[Result]], at_once: int) -> Iterator[tuple[str, Result]]:
        ours: dict[Future[Any], Job[Result]] = {}
        due = time.monotonic() + _CHECK_SECONDS

        def submit(job: Job[Result]) -> Future[Any]:
            ref = self._submit(job)
            self.pending[future := ref.future()], ours[future] = ref, job
            return future  # type: ignore[no-any-return]

        def check() -> None:
            nonlocal due
            if stopping.is_set():
                raise KeyboardInterrupt
            if time.monotonic() > due:
                due = time.monotonic() + _CHECK_SECONDS
                self._require_nodes(job for future, job in ours.items() if not future.done())

        # Twice the slots, so that no worker waits for the driver.
        width = 2 * sum(each.cores for each in self.nodes)
        try:
            for future in in_order(submit, jobs, width, check):
                del self.pending[future]
                yield self._taken(ours.pop(future), future)
        except Exception:
            _alive()  # nothing can be cancelled without the head
            _cancel([self.pending.pop(each) for each in ours])
            raise

    def _submit(self, job: Job[Any]) -> Any:
        nodes, root = self._nodes_for(job.needs), self.harness.project.root
        gpu = job.needs.gpu if self.gpu else 0
        settings = tuple(self.harness.settings().items())
        cwd = Path.cwd().relative_to(root)
        site = ray_node.Site(self.number, self.gpu, gpu > 0, root.name or "root", cwd, settings)
        cores = min(job.needs.cores, self.cores, *(each.cores for each in nodes))
        # Ray counts in ten-thousandths.
        options = {"name": job.title, "num_gpus": int(gpu * 10**4) / 10**4, **_on(nodes, cores)}
        return _DO.options(**options).remote(site, job.work, dict(self._wheels))

    def _nodes_for(self, needs: Needs) -> Sequence[_Node]:
        return self.cluster if needs.anywhere else self.nodes

    def _require_nodes(self, jobs: Iterable[Job[Any]]) -> None:
        """Ray would keep the task waiting for a node to come."""
        alive = _alive()
        for job in jobs:
            if not any(each.id in alive for each in self._nodes_for(job.needs)):
                what = f"a node with {self.gpu.name}" if self.gpu else "a node with a core"
                raise MachineError(f"the job '{job.title}' needs {what}, and all were lost")

    def _taken(self, job: Job[Any], future: Future[Any]) -> tuple[str, Any]:
        try:
            answer: ray_node.Answer = future.result()
        except RayTaskError:
            raise
        except RayError as error:
            self._require_nodes([job])
            cause = str(error).strip().partition("\n")[0]
            raise MachineError(f"Ray gave up on the job '{job.title}': {cause}") from error
        node = next(each.name for each in self.cluster if each.id == answer.node)
        if isinstance(answer.error, CannotRunError):
            raise type(answer.error)(f"on {node}: {answer.error}")
        if answer.error:
            raise answer.error
        # The driver holds them, so they outlast the node that built them.
        self._wheels |= {spec: ray.put(wheel) for spec, wheel in answer.wheels.items()}
        return node, answer.result
