"""A lane from end to end. `run_lane` names the steps, and they follow it in their order.

The release test and the declared sessions call the same steps, one at a time.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from cudnn_matrix.hygiene.run import check_built, check_hygiene, require_clean
from cudnn_matrix.lane.environment import Environment, Environments, tests_require
from cudnn_matrix.lane.escapes import describe
from cudnn_matrix.lane.evidence import NEEDS_GPU, Evidence, Outcomes
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.model import BuildJob, Lane, LaneResult, Request
from cudnn_matrix.lane.product import binaries_of, make_product
from cudnn_matrix.lane.sources import fresh_copy
from cudnn_matrix.lane.trace import records_folder
from cudnn_matrix.lane.variables import BUILD_VARIABLE, build_variables, lane_variables, redirection
from cudnn_matrix.project.config import CPU, BuildTable, Project
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Sdk
from cudnn_matrix.sdk.toolkit import Toolkit
from cudnn_matrix.system.console import exclusive, say
from cudnn_matrix.system.errors import CannotRunError, MachineError, ProjectError
from cudnn_matrix.system.watch import watch

Show = Callable[[str], object]


def run_lane(project: Project, spec: str, request: Request) -> LaneResult:
    """Hygiene stops nothing. Its findings are shown at once, and are faults at the end."""
    sdk = fetch_sdk(project, spec, request.isolated)
    faults = _faults_of(partial(check_sources, project))
    environments = Environments(project, request.isolated)
    base = testing_environment(environments, sdk)
    try:
        with built_lane(environments, sdk, request.arch, base) as lane:
            faults += _faults_of(partial(check_product, lane))
            result = run_tests(lane, request.arguments, project.matrix.test.timeout)
    except ProjectError as error:
        raise ProjectError("\n".join([str(error), *(f"Also, {f}." for f in faults)])) from error
    return replace(result, faults=[*faults, *result.faults])


def _faults_of(check: Callable[[], None]) -> list[str]:
    try:
        check()
    except ProjectError as error:
        return [str(error)]
    return []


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
    """Hygiene needs no build, so it comes first."""
    result = check_hygiene(project, project.work_folder("hygiene.stamp"))
    show(str(result))
    require_clean(result)


def testing_environment(environments: Environments, sdk: Sdk | None) -> Environment:
    """What the product and its tests require. Lanes share it."""
    project = environments.project
    builder = kind_of(project).builder
    requires = [*builder.dependencies, *tests_require(project, sdk)]
    # A wheel is built in an environment of its own.
    requires += () if builder.product_kind == "wheel" else project.matrix.build.requires
    cuda = f"-cuda{sdk.toolchain.version[0]}" if sdk and sdk.gpu else ""
    return environments.shared(f"test{cuda}", requires)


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
    builder, settings, provider = kind_of(project).builder, project.matrix.build, Provider(project)
    architectures = sdk.toolchain.architectures(sdk.cudnn.version, sdk.gpu, arch) if sdk else []
    toolkit = _toolkit(provider, sdk, settings) if sdk and settings.toolkit else None
    folder = project.work_folder("lanes", sdk.name if sdk else CPU)
    with exclusive(folder), records_folder() as records:
        folder.mkdir(exist_ok=True)
        (folder / "build.log").unlink(missing_ok=True)
        tree = project.root
        if settings.copy or builder.writes_in_sources:
            tree = fresh_copy(project.root, folder / "source")
        job = BuildJob(
            project=project,
            sdk=sdk,
            toolkit=toolkit,
            architectures=architectures,
            folder=folder,
            tree=tree,
            build_folder=folder / name if (name := builder.folder_name) else tree / settings.source,
            environments=environments,
            base=base,
            log=log or folder / "build.log",
            watched=log is None,
            records=records,
        )
        product, without_cudnn = (product, "") if product else make_product(builder, job)
        installed = builder.install(job, product)
        variables = installed.variables | lane_variables(provider, sdk)
        if sdk and toolkit:
            toolkit = replace(toolkit, real_dirs=(*installed.cuda_dirs, *toolkit.real_dirs))
            variables |= build_variables(sdk, toolkit, variables["PATH"])
            variables |= redirection(settings.redirect, variables["PATH"])
        variables[BUILD_VARIABLE] = str(job.build_folder)
        notes = (*installed.notes, *map(_redirected, settings.redirect if toolkit else ()))
        yield Lane(
            project=project,
            sdk=sdk,
            architectures=architectures,
            folder=folder,
            tree=tree,
            build_folder=job.build_folder,
            product=product,
            product_kind=builder.product_kind,
            environment=Environment(installed.python, variables, notes),
            without_cudnn=without_cudnn,
        )


def _toolkit(provider: Provider, sdk: Sdk, settings: BuildTable) -> Toolkit | None:
    """A store that the first release filled serves that release's projects with no network."""
    try:
        return provider.toolkit(sdk)
    except CannotRunError as error:
        if settings.system or settings.commands or isinstance(error, MachineError):
            raise
        say(f"building with nvcc and cuDNN alone: {error}")
        return None


def _redirected(folder: str) -> str:
    there = f", which is {describe(Path(folder))} here," if Path(folder).is_dir() else ""
    return f"where the build names {folder}{there} the compilers got the lane's toolkit"


def fetch_what_loads(lane: Lane) -> None:
    """CUDA's real libraries, as far as the product links them. A build needs only their stubs."""
    if lane.sdk and lane.project.matrix.build.toolkit:
        needed = {name for each in binaries_of(lane.product) for name in each.needed}
        Provider(lane.project).fetch_real(lane.sdk, needed)


def check_product(lane: Lane, show: Show = print) -> None:
    """What the built libraries force on their users."""
    if (result := check_built(lane.project, lane.product)).findings:
        show(str(result))
        require_clean(result)


def run_tests(
    lane: Lane, arguments: Sequence[str], timeout: float, log: Path | None = None
) -> LaneResult:
    """Runs them so that nothing is imported from the source tree."""
    runner, sdk = kind_of(lane.project).runner, lane.sdk
    lenient = lane.project.matrix.test.evidence is not None
    junit = lane.folder / runner.report
    junit.unlink(missing_ok=True)
    if not runner.has_tests(lane):
        return LaneResult(lane, Outcomes(), _judge(lane, Outcomes(), None), frozenset())
    fetch_what_loads(lane)
    if log is None:
        say("running the tests")
    command = runner.command(lane, junit, arguments, logged=log is not None)
    with tempfile.TemporaryDirectory() as outside:
        folder = lane.tests_folder or Path(outside)
        ending = watch(command, lane.environment.variables, folder, log, timeout)
    if ending.status is None:
        raise ProjectError(f"{runner.name} {ending}")
    if not junit.exists():
        raise ProjectError(f"the tests ended without a report: {runner.name} {ending}")
    outcomes = Outcomes.read(junit, lenient and not (sdk and sdk.runtime.can_execute))
    excused = bool(outcomes.skipped[NEEDS_GPU])
    if sdk:
        # It may have been a failed test that mapped ours, but another's counts whoever did.
        sure = outcomes.passed and not outcomes.failed
        mapped = [each for each in ending.mapped if sure or not sdk.cudnn.owns(each)]
        outcomes.note_mapped(sdk.cudnn, mapped)
    # pytest exits with 5 if it finds no test.
    expected = excused or (
        lenient and not (outcomes.passed or outcomes.skipped.total()) and ending.status == 5
    )
    complaint = f"{runner.name} {ending}" if ending.status and not expected else None
    return LaneResult(lane, outcomes, _judge(lane, outcomes, complaint), ending.mapped)


def _judge(lane: Lane, outcomes: Outcomes, complaint: str | None) -> list[str]:
    """The tests must pass, and their evidence must reach as far as the settings ask."""
    sdk, asked = lane.sdk, lane.project.matrix.test.evidence
    faults = []
    if outcomes.failed:
        faults.append(f"{outcomes.failed} of the tests failed")
    elif not outcomes.passed and asked != "built":
        faults.append("no test passed")
    elif complaint:
        faults.append(complaint)
    if sdk is None:
        return faults
    needed = Evidence.EXECUTED if sdk.runtime.can_execute else Evidence.LOADED
    needed = Evidence[asked.upper()] if asked else needed
    reached = outcomes.evidence(sdk.cudnn)
    if other_releases := outcomes.other_releases(sdk.cudnn):
        ours = dotted(sdk.cudnn.version)
        faults.append(f"the tests loaded cuDNN {', '.join(other_releases)}, not the lane's {ours}")
    elif reached < needed and not outcomes.failed:
        missing = f"cudnn_{Evidence(reached + 1)}"
        missing += " or opened cuDNN" if reached is Evidence.BUILT else ""
        faults.append(f"evidence must reach '{needed}', but no passing test recorded {missing}")
    if lane.without_cudnn and reached is Evidence.BUILT:
        faults.append(lane.without_cudnn)
    return faults
