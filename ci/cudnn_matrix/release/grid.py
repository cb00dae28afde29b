"""Opens each lane's wheel under every lane's cuDNN, and holds it to the compatibility rule."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from cudnn_matrix.lane.variables import runtime_variables
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import Job, Needs
from cudnn_matrix.release.placements import Placement
from cudnn_matrix.release.results import Cell, Outcome, Status, Step
from cudnn_matrix.release.target import Run, Target, listed
from cudnn_matrix.sdk.model import Version, parse_version
from cudnn_matrix.sdk.provider import Runtime
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.logs import abridged

STAGE = "other cuDNNs"


def is_compatible(built: Version, running: Version) -> bool:
    """NVIDIA's rule: the same major, and a minor that is at least the build's."""
    return built[0] == running[0] and running[1:2] >= built[1:2]


def cross_all(
    probe: Sequence[str], builds: Sequence[Placement], runtimes: Sequence[Placement]
) -> list[Cell]:
    if not builds:
        return []
    executor, pairs = builds[0].executor, list(product(builds, runtimes))
    needs = Needs(gpu=1 / executor.cores)
    jobs = (
        Job(STAGE, partial(_crossed, probe, a.spec, a.record.name, b.spec, b.record.name), needs)
        for a, b in pairs
    )
    cells = []
    for (build, _), (node, cell) in zip(pairs, executor.map(jobs, executor.cores), strict=True):
        build.note_node(STAGE, node)
        cells.append(cell)
    return cells


def _crossed(
    probe: Sequence[str], spec: str, name: str, other_spec: str, other_name: str, harness: Harness
) -> Cell:
    return cross(probe, harness.target(spec, name, {}), other_name, harness.runtime(other_spec))


def cross(probe: Sequence[str], build: Target, name: str, runtime: Runtime) -> Cell:
    variables = runtime_variables(runtime)
    # The build keeps the rest of its CUDA.
    folders = build.variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    kept = (each for each in folders if each and each != str(build.runtime.cudnn.lib_dir))
    variables["LD_LIBRARY_PATH"] = os.pathsep.join([variables["LD_LIBRARY_PATH"], *kept])
    crossed = replace(build, runtime=runtime, variables=build.variables | variables)
    built = build.runtime.cudnn.version
    compatible = is_compatible(built, runtime.cudnn.version)
    title = f"{build.record.name} under {name}"
    try:
        with crossed.attempt(probe, None, {}) as run:
            outcome, detail = _outcome(run, crossed.foreign(run.ending.mapped), built)
    except CannotRunError as error:
        return Cell(
            build.record.name, name, "breaks", compatible, Step(title, Status.ERROR, str(error))
        )
    step = Step(title, Status.PASSED, detail)
    if outcome not in (["works"] if compatible else ["refuses", "falls back"]):
        detail = f"it must {'work' if compatible else 'refuse'}, but: {detail}"
        step = Step(title, Status.FAILED, detail, abridged(run.output))
    return Cell(build.record.name, name, outcome, compatible, step)


def _outcome(run: Run, foreign: dict[str, str], built: Version) -> tuple[Outcome, str]:
    # Whatever it printed first, a crash is no refusal.
    if run.refusal and (run.ending.status or 0) > 0:
        return "refuses", run.refusal
    if run.ending.status != 0:
        return "breaks", f"the probe {run.ending}, which is no refusal"
    if not run.ending.mapped:
        return "breaks", "the probe passed, but mapped no cuDNN"
    if not foreign:
        return "works", "it works"
    # A loader that looks for its own major may find one elsewhere on the machine.
    suits = all(is_compatible(built, parse_version(each) or (0,)) for each in foreign.values())
    return "falls back" if suits else "breaks", f"it mapped {listed(foreign)}"
