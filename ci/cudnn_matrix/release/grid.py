"""Opens each lane's wheel under every lane's cuDNN, and holds it to the compatibility rule."""

from collections.abc import Sequence
from dataclasses import replace

from cudnn_matrix.build.lane import reach
from cudnn_matrix.errors import CannotRunError
from cudnn_matrix.release.results import Cell, Status, Step
from cudnn_matrix.release.subject import LOG_TAIL, Run, Subject
from cudnn_matrix.sdk.model import Version, parse_version
from cudnn_matrix.sdk.provider import Runtime


def is_compatible(built: Version, running: Version) -> bool:
    """NVIDIA's rule: the same major, and a minor that is at least the build's."""
    return built[0] == running[0] and running[1:2] >= built[1:2]


def cross(probe: Sequence[str], build: Subject, name: str, runtime: Runtime) -> Cell:
    crossed = replace(build, runtime=runtime, variables=build.variables | reach(runtime))
    built = build.runtime.cudnn.version
    compatible = is_compatible(built, runtime.cudnn.version)
    title = f"{build.record.name} under {name}"
    try:
        with crossed.attempt(probe, None, {}) as run:
            cell = _cell(run, crossed.foreign(run.ending.mapped), built, compatible, title)
    except CannotRunError as error:
        cell = Cell("", "", "breaks", compatible, Step(title, Status.ERROR, str(error)))
    cell.build, cell.runtime = build.record.name, name
    return cell


def _cell(run: Run, foreign: dict[str, str], built: Version, compatible: bool, title: str) -> Cell:
    cell = Cell("", "", "breaks", compatible, Step(title, Status.FAILED))
    others = ", ".join(f"cuDNN {release} from {folder}" for folder, release in foreign.items())
    if run.refusal:
        cell.outcome, detail, right = "refuses", run.refusal, not compatible
    elif run.ending.status != 0:
        detail, right = f"the probe {run.ending}, with no known words of refusal", False
    elif not run.ending.mapped:
        detail, right = "the probe passed, but mapped no cuDNN", False
    elif foreign:
        # A loader that looks for its own major may find one elsewhere on the machine.
        suits = all(is_compatible(built, parse_version(v) or (0,)) for v in foreign.values())
        cell.outcome, detail, right = (
            "takes its own",
            f"it mapped {others}",
            suits and not compatible,
        )
    else:
        cell.outcome, detail, right = "works", "it works", compatible
    if right:
        cell.step = Step(title, Status.PASSED, detail)
    else:
        cell.step.detail = f"it must {'work' if compatible else 'refuse'}, but: {detail}"
        cell.step.log = run.output[-LOG_TAIL:]
    return cell
