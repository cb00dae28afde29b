"""The typed model of ci/matrix.toml."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cudnn_matrix.project.config_errors import explain
from cudnn_matrix.system.errors import CannotRunError, did_you_mean

FORMAT = 1
CONFIG = Path("ci/matrix.toml")
CPU = "cpu"
MAX_RUNS = 100_000
DIFF_RUNS, MAX_DIFF_RUNS = 3, 30

Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_.-]*$")]
Arguments = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Folder = Annotated[str, msgspec.Meta(pattern=r"^/[^:]*[^:/]$")]
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class LaneTable(Table, frozen=True):
    cudnn: Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+){3}$")]
    cuda: int


class BuildTable(Table, frozen=True):
    # Without it, scikit-build-core's wheel if the project has that back end, or else CMake.
    system: Literal["cmake", "meson", "make", "python", "commands"] | None = None
    source: str = "."
    arguments: tuple[str, ...] = ()
    commands: tuple[Arguments, ...] = ()
    requires: tuple[str, ...] = ()
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    copy: bool = False
    toolkit: bool = True
    redirect: tuple[Folder, ...] = ()
    conan_home: Literal["lane", "user"] = "lane"
    header_requires: tuple[str, ...] = ()
    defines: dict[str, str] = msgspec.field(default_factory=dict)
    cuda_defines: dict[str, str] = msgspec.field(default_factory=dict)
    cpu_defines: dict[str, str] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.system not in (None, "commands") and self.commands:
            raise ValueError(f'`commands` take the place of system = "{self.system}": keep one')
        if self.system == "commands" and not self.commands:
            raise ValueError('system = "commands" needs `commands`')
        if Path(self.source).is_absolute() or ".." in Path(self.source).parts:
            raise ValueError(f"`source` is a folder within the project, not '{self.source}'")


class TestTable(Table, frozen=True):
    paths: Arguments = ("tests",)
    requires: tuple[str, ...] = ("pytest",)
    gpu_requires: tuple[str, ...] = ()
    timeout: Positive = 1800
    commands: tuple[Arguments, ...] = ()
    # Without it, a test must pass, and the evidence must reach as far as the machine allows.
    evidence: Literal["built", "loaded", "executed"] | None = None


class WorkloadTable(Table, frozen=True):
    run: Arguments
    pattern: str | None = None
    higher_is_better: bool = False
    threshold: Positive | None = None

    def __post_init__(self) -> None:
        if self.pattern is not None and not compiled(self.pattern).groups:
            raise ValueError(f"the pattern '{self.pattern}' needs a group around the number")
        if self.higher_is_better and self.pattern is None:
            raise ValueError("higher-is-better needs a pattern")


class DiffTable(Table, frozen=True):
    run: Arguments
    rtol: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = 0
    atol: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = 0
    layers: bool = False
    runs: Annotated[int, msgspec.Meta(ge=2, le=MAX_DIFF_RUNS)] = DIFF_RUNS


class ReleaseTable(Table, frozen=True):
    require_gpu: bool = False
    static_cudnn: bool = False
    test_arguments: tuple[str, ...] = ()
    test_variables: dict[str, str] = msgspec.field(default_factory=dict)
    probe: Arguments | None = None
    refusal: str | None = None
    flake_marker: str | None = None
    flake_runs: Annotated[int, msgspec.Meta(ge=1, le=MAX_RUNS)] = 20
    trace_variable: str | None = None
    threshold: Positive = 10
    budget: Positive = 600
    workloads: dict[Name, WorkloadTable] = msgspec.field(default_factory=dict)
    diffs: dict[Name, DiffTable] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        compiled(self.refusal or "")


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.M)
    except re.error as error:
        raise ValueError(f"'{pattern}' is no regular expression: {error}") from error


class Approval(Table, frozen=True):
    rule: Literal[
        "const-cast",
        "forbidden-include",
        "leaked-dependency",
        "leaked-macro",
        "macro-collision",
        "self-contained",
    ]
    path: Text
    reason: Text
    approved_by: Text
    contains: str = ""


class HygieneTable(Table, frozen=True):
    public: tuple[str, ...] = ()
    forbidden: tuple[Text, ...] = ("glog", "gflags")
    namespaces: tuple[Text, ...] = ()
    approvals: tuple[Approval, ...] = ()


class SessionTable(Table, frozen=True):
    help: str
    run: tuple[Arguments, ...] = ()
    requires: tuple[str, ...] = ()
    build: str | None = None
    gpu_build: str | None = None
    test: bool = False
    default: bool = False

    def __post_init__(self) -> None:
        if self.build is None and (self.test or self.gpu_build):
            raise ValueError("`test` and `gpu-build` need `build`")


class Matrix(Table, frozen=True):
    format: int = FORMAT
    constraints: str | None = None
    lanes: dict[Name, LaneTable] = msgspec.field(default_factory=dict)
    build: BuildTable = BuildTable()
    test: TestTable = TestTable()
    release: ReleaseTable = msgspec.field(default_factory=ReleaseTable)
    hygiene: HygieneTable = HygieneTable()
    sessions: dict[Name, SessionTable] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    root: Path
    matrix: Matrix

    @classmethod
    def at(cls, root: Path) -> "Project":
        """The project in `root`; a folder with no matrix.toml has the default settings."""
        path = root / CONFIG
        return cls(root.resolve(), _read_matrix(path) if path.exists() else Matrix())

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """The nearest project at or above `folder`."""
        folders = [folder.resolve(), *folder.resolve().parents]
        return cls.at(next((each for each in folders if (each / CONFIG).exists()), folder))

    def work_folder(self, *parts: str) -> Path:
        """A path under build/, which is tagged so that backups and the header scan pass it by."""
        tag = self.root / "build" / "CACHEDIR.TAG"
        if not tag.exists():
            tag.parent.mkdir(exist_ok=True)
            tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        return tag.parent.joinpath(*parts)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CannotRunError(f"cannot read {path}: {error}") from error


def _read_matrix(path: Path) -> Matrix:
    data = read_toml(path)
    # A misspelt `format` is a wrong key like any other.
    misspelt = "format" not in data and did_you_mean("format", data)
    if data.get("format") != FORMAT and not misspelt:
        found = f"format = {data['format']!r}" if "format" in data else "no `format`"
        raise CannotRunError(f"{path} has {found}, but this cudnn-matrix reads format = {FORMAT}")
    try:
        return msgspec.convert(data, Matrix)
    except msgspec.ValidationError as error:
        raise CannotRunError(explain(path, data, Matrix)) from error
