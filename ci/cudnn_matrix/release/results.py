"""What a run found, as it is stored in results.json. The terminal and the pages are views of it."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct, field

from cudnn_matrix.system.errors import CannotRunError

FORMAT = 1
TOOL = "cudnn-matrix"
FILE = "results.json"
MAX_BYTES = 256 * 2**20

Value = Annotated[float, msgspec.Meta(gt=0)]
Outcome = Literal["works", "refuses", "falls back", "breaks"]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Status(StrEnum):
    """From the best to the worst."""

    SKIPPED = "skipped"
    PASSED = "passed"
    INCONCLUSIVE = "inconclusive"
    INCOMPATIBLE = "incompatible"
    ERROR = "error"
    FAILED = "failed"


class Verdict(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


class Finding(StrEnum):
    """Of an array, from the best to the worst."""

    SAME = "same bits"
    NOISE = "within noise"
    TOLERATED = "within tolerance"
    UNSTEADY = "unsteady"
    DIFFERENT = "different"


class Step(Struct):
    name: str
    status: Status
    detail: str = ""
    log: str = ""


class Series(Struct):
    """One figure, with one value for each process."""

    unit: str
    higher_is_better: bool
    values: Annotated[list[Value], msgspec.Meta(min_length=1)]


class Operation(Struct):
    name: str
    shape: str
    algorithm: str
    calls: Count
    # The median of a call.
    microseconds: float


class Kernel(Struct):
    name: str
    launches: Count
    microseconds: float


class Call(Struct):
    """All of a run's calls for one piece of work. Times are sums, in microseconds."""

    # cuDNN's function, and what it does in words that hold for every release.
    name: str
    work: str
    shape: str = ""
    algorithm: str = ""
    calls: Count = 0
    gpu: float = 0
    host: float = 0
    once: float = 0
    kernels: list[Kernel] = field(default_factory=list)


class Profile(Struct):
    """One traced run. Times are in microseconds."""

    calls: list[Call] = field(default_factory=list)
    # The kernels that were launched outside cuDNN.
    other_gpu: float = 0
    # The wall time of the part of the run in which calls repeat.
    repeating: float = 0
    # What it lacks, and why.
    gaps: list[str] = field(default_factory=list)


class Timing(Struct):
    figures: dict[str, Series] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    # The wall time of each process that gave a sample.
    seconds: list[float] = field(default_factory=list)
    profile: Profile | None = None


class Tally(Struct):
    """One test's trials on one lane."""

    runs: Annotated[int, msgspec.Meta(ge=1)] = 0
    failing_seeds: list[int] = field(default_factory=list)
    replays: Count = 0
    failed_replays: Count = 0
    replay: str = ""
    log: str = ""

    def __post_init__(self) -> None:
        if len(self.failing_seeds) > self.runs:
            raise ValueError("more failures than runs")


class LaneRecord(Struct):
    name: str
    cudnn: str = ""
    folder: str = ""
    gpu: str = ""
    driver: str = ""
    # "built", "loaded" or "executed".
    evidence: str = "none"
    # Each folder from which cuDNN was really mapped, with its release.
    mapped: dict[str, str] = field(default_factory=dict)
    # The user's word that cuDNN is linked statically, so that no mapping is to be expected.
    static: bool = False
    steps: list[Step] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    tallies: dict[str, Tally] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    # On a cluster, the nodes that did each kind of job.
    nodes: dict[str, list[str]] = field(default_factory=dict)


class Cell(Struct):
    """A lane's wheel, opened under a lane's cuDNN."""

    build: str
    runtime: str
    outcome: Literal[Outcome, "takes its own"]
    compatible: bool
    step: Step

    def __post_init__(self) -> None:
        # As the first release stored it.
        if self.outcome == "takes its own":
            self.outcome = "falls back"


class Ratio(Struct):
    """The candidate's time over the baseline's, whatever the unit: above 1 is slower."""

    name: str
    unit: str
    baseline: float
    candidate: float
    ratio: Value
    low: Value
    high: Value
    # The baseline's standard deviation against itself, as a fraction.
    noise: float
    verdict: Verdict


class Blame(Struct):
    name: str
    shape: str
    added_microseconds: float
    baseline: Operation | None
    candidate: Operation


class CallBlame(Struct):
    """The microseconds that a call added."""

    gpu: float
    host: float
    once: float
    baseline: Call | None
    candidate: Call


class Account(Struct):
    """Where the time of a slowdown went, in microseconds."""

    # What the loss was measured on. None if there was no trace to set against it.
    scope: Literal["run", "repeated work", "GPU work", "unknown"] | None = None
    loss: float = 0
    gpu: float = 0
    host: float = 0
    once: float = 0
    other_gpu: float = 0
    # The part of these that is blamed on `calls`.
    explained: float = 0
    calls: list[CallBlame] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def within_loss(self, part: "Account | CallBlame") -> tuple[float, float, float]:
        """Its GPU time, host time and one-time cost, or 0 for those that the loss leaves out."""
        once = part.once if self.scope in ("run", "unknown") else 0
        return part.gpu, 0 if self.scope == "GPU work" else part.host, once


class Comparison(Struct):
    workload: str
    baseline: str
    candidate: str
    threshold: Value
    rounds: int
    ratios: list[Ratio]
    # From the command's own traces, and from ours.
    blame: list[Blame] = field(default_factory=list)
    account: Account | None = None


class ArrayResult(Struct):
    name: str
    # Such as float32[8, 16].
    form: str
    finding: Finding
    detail: str = ""
    where: str = ""
    # The largest distance between the sides' means, and the range of the noisier side. If the array
    # is different, both are of its worst element.
    difference: float = 0
    noise: float = 0
    # The largest value near any that varies.
    magnitude: float = 0
    # It is the output of a PyTorch module.
    is_layer: bool = False


class Difference(Struct):
    workload: str
    baseline: str
    candidate: str
    # On each side.
    runs: Count
    rtol: float
    atol: float
    arrays: list[ArrayResult]


class Rate(Struct):
    lane: str
    failures: int
    runs: int
    low: float
    high: float
    follows_seed: bool | None
    replay: str
    log: str


class Flake(Struct):
    test: str
    rates: list[Rate]
    # The lanes on which it fails more than on some other.
    tied_to: list[str]
    p_value: float | None


class Probe(Struct):
    cudnn: str
    finding: Literal["good", "bad", "stepped over"]
    detail: str
    log: str = ""


class Bisection(Struct):
    probes: list[Probe]
    last_good: str
    # The first bad release is one of these.
    suspects: list[str]


class Results(Struct, kw_only=True):
    tool: str = TOOL
    format: int = FORMAT
    task: Literal["release-test", "compare", "flake", "bisect", "diff"]
    command: list[str] = field(default_factory=list)
    # The tool's own command line.
    invocation: list[str] = field(default_factory=list)
    # A digest of the source tree, and the lanes that its matrix.toml declares.
    source: str = ""
    declared: list[str] = field(default_factory=list)
    status: Status = Status.ERROR
    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    lanes: list[LaneRecord] = field(default_factory=list)
    grid: list[Cell] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    flakes: list[Flake] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    bisection: Bisection | None = None

    def include(self, part: "Results") -> None:
        """Adds what other machines found. Failure rates must then be compared anew."""
        self.notes += [each for each in part.notes if each not in self.notes]
        self.steps += [each for each in part.steps if each not in self.steps]
        self.lanes += part.lanes
        self.grid += part.grid
        self.comparisons += part.comparisons
        self.differences += part.differences


def readable(results: Results) -> Results:
    """With `?` for each byte of an argument or a path that is not UTF-8."""
    text = json.dumps(msgspec.to_builtins(results), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=Results)


class _Heading(Struct):
    tool: object = None
    format: object = None


def read_results(path: Path) -> Results:
    """Reads a results.json, or the one in a folder."""
    path = path / FILE if path.is_dir() else path
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CannotRunError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.tool != TOOL:
            raise CannotRunError(f"{path} is not a result of {TOOL}")
        if heading.format != FORMAT:
            raise CannotRunError(f"{path} has format {heading.format!r}, not {FORMAT}")
        return msgspec.json.decode(text, type=Results)
    except OSError as error:
        raise CannotRunError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise CannotRunError(f"{path} is not a whole result of {TOOL}: {error}") from error
