"""A lane from end to end. `run_lane` names the steps, and they follow it in their order.

The release test and the declared sessions call the same steps, one at a time.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cudnn_matrix.hygiene.run import check_built, check_hygiene, require_clean
from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.evidence import Evidence, Outcomes
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.model import BuildJob, Lane, LaneResult, Request
from cudnn_matrix.lane.variables import BUILD_VARIABLE, lane_variables
from cudnn_matrix.project.config import CPU, Project
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Sdk
from cudnn_matrix.system.console import exclusive, say
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.watch import watch

Show = Callable[[str], object]


def run_lane(project: Project, spec: str, request: Request) -> LaneResult:
    sdk = fetch_sdk(project, spec, request.isolated)
    check_sources(project)
    environments = Environments(project, request.isolated)
    base = testing_environment(environments, sdk)
    with built_lane(environments, sdk, request.arch, base) as lane:
        check_product(lane)
        say("running the tests")
        return run_tests(lane, request.arguments, project.matrix.test.timeout)


def fetch_sdk(
    project: Project, spec: str, isolated: bool, python: Path | None = None
) -> Sdk | None:
    """The cuDNN and its CUDA. `python` is the first place to look for the SPEC `pip`."""
    if spec == CPU:
        return None
    sdk = Provider(project).sdk(spec, python=python, own_tools=not isolated)
    say(f"cuDNN {dotted(sdk.cudnn.version)} in {sdk.cudnn.root}, with {sdk.toolchain.nvcc}")
    return sdk


def check_sources(project: Project, show: Show = print) -> None:
    """Hygiene needs no build, so it comes first and fails within seconds."""
    result = check_hygiene(project, project.work_folder("hygiene.stamp"))
    show(str(result))
    require_clean(result)


def testing_environment(environments: Environments, sdk: Sdk | None) -> Environment:
    """What the product and its tests require. Lanes share it."""
    project = environments.project
    settings = project.matrix.test
    name, requires = "test", [*kind_of(project).builder.dependencies, *settings.requires]
    if sdk and sdk.gpu:
        cuda = str(sdk.toolchain.version[0])
        name += f"-cuda{cuda}"
        requires += [each.replace("{cuda}", cuda) for each in settings.gpu_requires]
    return environments.shared(name, requires)


@contextmanager
def built_lane(
    environments: Environments,
    sdk: Sdk | None,
    arch: str | None,
    base: Environment,
    *,
    log: Path | None = None,
    product: Path | None = None,
) -> Iterator[Lane]:
    """Builds the project, unless its `product` is given, and installs that over `base`.

    No other process touches the lane while it is open.
    """
    project = environments.project
    builder = kind_of(project).builder
    architectures = sdk.toolchain.architectures(sdk.cudnn.version, sdk.gpu, arch) if sdk else []
    folder = project.work_folder("lanes", sdk.name if sdk else CPU)
    job = BuildJob(project, sdk, architectures, folder, environments, base, log)
    with exclusive(folder):
        product = product or builder.build(job)
        installed = builder.install(job, product)
        variables = installed.variables | lane_variables(Provider(project), sdk)
        variables[BUILD_VARIABLE] = str(job.build_folder)
        yield Lane(
            project=project,
            sdk=sdk,
            architectures=architectures,
            folder=folder,
            build_folder=job.build_folder,
            product=product,
            product_kind=builder.product_kind,
            environment=Environment(installed.python, variables),
        )


def check_product(lane: Lane, show: Show = print) -> None:
    """What the built libraries force on their users."""
    if (result := check_built(lane.project, lane.product)).findings:
        show(str(result))
        require_clean(result)


def run_tests(
    lane: Lane, arguments: Sequence[str], timeout: float, log: Path | None = None
) -> LaneResult:
    """Runs from an empty folder, so that nothing is imported from the source tree."""
    runner = kind_of(lane.project).runner
    junit = lane.folder / "junit.xml"
    junit.unlink(missing_ok=True)
    command = runner.command(lane, junit, arguments, logged=log is not None)
    with tempfile.TemporaryDirectory() as outside:
        ending = watch(command, lane.environment.variables, Path(outside), log, timeout)
    if ending.status is None:
        raise ProjectError(f"{runner.name} {ending}")
    if not junit.exists():
        raise ProjectError(f"the tests ended without a report: {runner.name} {ending}")
    outcomes = Outcomes.read(junit)
    if lane.sdk and ending.status == 0 and outcomes.passed:
        outcomes.note_mapped(lane.sdk.cudnn, ending.mapped)
    faults = _judge(outcomes, f"{runner.name} {ending}" if ending.status else None, lane.sdk)
    return LaneResult(lane, outcomes, faults, ending.mapped)


def _judge(outcomes: Outcomes, complaint: str | None, sdk: Sdk | None) -> list[str]:
    """The tests must pass, and their evidence must reach as far as this machine allows."""
    faults = []
    if outcomes.failed:
        faults.append(f"{outcomes.failed} of the tests failed")
    elif not outcomes.passed:
        faults.append("no test passed")
    elif complaint:
        faults.append(complaint)
    if sdk is None:
        return faults
    needed = Evidence.EXECUTED if sdk.runtime.can_execute else Evidence.LOADED
    reached = outcomes.evidence(sdk.cudnn)
    if other_releases := outcomes.other_releases(sdk.cudnn):
        ours = dotted(sdk.cudnn.version)
        faults.append(f"the tests loaded cuDNN {', '.join(other_releases)}, not the lane's {ours}")
    elif reached < needed:
        missing = f"cudnn_{Evidence(reached + 1)}"
        faults.append(f"evidence must reach '{needed}', but no passing test recorded {missing}")
    return faults
