"""The options that several commands share, each declared once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from cudnn_matrix.commands.parsing import (
    PATH,
    SECONDS,
    SPEC,
    Decorator,
    Matching,
    Positional,
    Positive,
    option_group,
)
from cudnn_matrix.project.config import MAX_RUNS, ReleaseTable, TestTable

MAX_JOBS = 256
RUNS = click.IntRange(1, MAX_RUNS)


def cudnn(text: str, *flags: str, default: str | None = None) -> Decorator:
    """Repeatable. A `default` describes what stands for none."""
    return click.option(
        "--cudnn",
        *flags,
        type=SPEC,
        multiple=True,
        help=f"{text} Repeatable.",
        show_default=default,
    )


def flag(name: str, text: str, *short: str) -> Decorator:
    return click.option(name, *short, is_flag=True, help=text)


def output(default: str, text: str = "The folder for the results.") -> Decorator:
    return click.option("--output", type=PATH, metavar="DIR", help=text, show_default=default)


tree = click.argument(
    "path", cls=Positional, flags=("--path", "-p"), type=click.Path(readable=False)
)
findings_format = click.option(
    "--format",
    "-f",
    type=click.Choice(["text", "json", "sarif"]),
    default="text",
    help="How to print the findings.",
)


@dataclass(frozen=True)
class Running:
    """How a command is run under a cuDNN."""

    no_venv: bool
    static_cudnn: bool
    timeout: float | None
    ray: str | None
    build: bool = True
    preload: bool = False


_ON_LANES = (
    flag("--no-venv", "Build with the calling interpreter's packages and the machine's nvcc."),
    flag("--static-cudnn", "cuDNN is linked statically, so the command need not map it."),
    click.option(
        "--timeout",
        type=SECONDS,
        help="The time after which a run is killed.",
        show_default=f"matrix.toml's, or {TestTable().timeout:g}",
    ),
    click.option(
        "--ray",
        type=Matching("address", r"local|auto|[^/\s]+:\d{1,5}", "local, auto or HOST:PORT"),
        help="Run the jobs on this Ray cluster. `local` starts a private one.",
    ),
)
running_lanes = option_group("running", Running, *_ON_LANES)
running = option_group(
    "running",
    Running,
    flag("--build", "Build each lane, and run the command in its environment."),
    flag("--preload", "Preload cuDNN, so that it wins over an RPATH or a framework's own wheel."),
    *_ON_LANES,
)


@dataclass(frozen=True)
class Timing:
    json: Path | None
    pattern: str | None
    higher_is_better: bool
    threshold: float | None
    budget: float | None
    trace_variable: str | None


timing = option_group(
    "timing",
    Timing,
    click.option(
        "--json",
        type=PATH,
        metavar="FILE",
        help="The pytest-benchmark or Google Benchmark JSON that the command writes.",
    ),
    click.option(
        "--pattern",
        metavar="REGEX",
        help="A regular expression with a group around a number in the output.",
    ),
    flag("--higher-is-better", "The pattern's number is a throughput, not a time."),
    click.option(
        "--threshold",
        type=Positive("percent", suffix="%"),
        help="The difference within which speeds are the same.",
        show_default=f"matrix.toml's, or {ReleaseTable().threshold:g}",
    ),
    click.option(
        "--budget",
        type=SECONDS,
        help="The time after which no round is added.",
        show_default=f"matrix.toml's, or {ReleaseTable().budget:g}",
    ),
    click.option(
        "--trace-variable",
        type=Matching("name", "[^=]*", "a name alone"),
        help="A variable that makes the command write Chrome traces to a folder.",
    ),
)


@dataclass(frozen=True)
class Arrays:
    rtol: float
    atol: float
    layers: bool


_TOLERANCE = Positive("number", or_zero=True)
arrays = option_group(
    "arrays",
    Arrays,
    click.option(
        "--rtol",
        type=_TOLERANCE,
        default=0,
        help="A difference that does not matter, as a fraction of the baseline's value.",
    ),
    click.option(
        "--atol",
        type=_TOLERANCE,
        default=0,
        help="A difference that does not matter, added to that of --rtol.",
    ),
    flag("--layers", "Compare the outputs of a PyTorch program's modules too. Implies --preload."),
)


@dataclass(frozen=True)
class SideVariables:
    baseline_env: Sequence[str]
    candidate_env: Sequence[str]


_SETTING = Matching("name=value", "[^=]+=.*", "NAME=VALUE")
side_variables = option_group(
    "side_variables",
    SideVariables,
    click.option(
        "--baseline-env",
        type=_SETTING,
        multiple=True,
        help="A variable for the baseline alone. Repeatable.",
    ),
    click.option(
        "--candidate-env",
        type=_SETTING,
        multiple=True,
        help="A variable for the other sides alone. Repeatable.",
    ),
)

seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    help="The first run's CUDNN_MATRIX_SEED.",
    show_default="random",
)
jobs = click.option(
    "--jobs", type=click.IntRange(1, MAX_JOBS), metavar="N", default=1, help="Runs at a time."
)
