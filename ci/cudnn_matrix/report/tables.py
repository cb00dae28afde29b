"""A result as titled tables, which the terminal, the summary and the page each draw their way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cudnn_matrix.release import explanations
from cudnn_matrix.release.results import (
    Comparison,
    Difference,
    Finding,
    Flake,
    Results,
    Status,
    Verdict,
)
from cudnn_matrix.report import blame, formatting


@dataclass(frozen=True)
class Marked:
    """Text that the page colours by a status."""

    text: str
    status: Status

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Plot:
    """An interval around a value, with the range that counts as no change."""

    value: float
    low: float
    high: float
    band: tuple[float, float]
    status: Status


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str | Marked]]
    caption: str = ""
    # One for each row, or none.
    plots: list[Plot] = field(default_factory=list)


_MAX_ARRAYS = 12
_COLOURS = {
    Verdict.SLOWER: Status.FAILED,
    Verdict.INCONCLUSIVE: Status.INCONCLUSIVE,
    Finding.DIFFERENT: Status.FAILED,
    Finding.UNSTEADY: Status.INCONCLUSIVE,
    "bad": Status.FAILED,
    "stepped over": Status.SKIPPED,
}


def tables(results: Results) -> list[Table]:
    return [
        each for each in (lanes(results), nodes(results), _steps(results)) if each.rows
    ] + outcomes(results)


def outcomes(results: Results) -> list[Table]:
    """What the experiments found."""
    found = [_grid(results), _probes(results), *map(_arrays, results.differences)]
    for comparison in results.comparisons:
        found += [_ratios(comparison), *_account(comparison), _blame(comparison)]
    return [each for each in [*found, _flakes(results)] if each.rows]


def lanes(results: Results) -> Table:
    rows: list[list[str | Marked]] = [
        [lane.name, lane.cudnn, lane.evidence, formatting.mapped(lane), formatting.machine(lane)]
        if lane.cudnn
        else [lane.name, "", lane.evidence, "", ""]
        for lane in results.lanes
    ]
    return Table("Lanes", ["Lane", "cuDNN", "Evidence", "Really mapped", "Machine"], rows)


def nodes(results: Results) -> Table:
    rows: list[list[str | Marked]] = [
        [lane.name, job, ", ".join(sorted(names))]
        for lane in results.lanes
        for job, names in lane.nodes.items()
    ]
    return Table("Where the jobs ran", ["Lane", "Job", "Nodes"], rows)


def _steps(results: Results) -> Table:
    steps = [("all", each) for each in results.steps]
    steps += [(lane.name, each) for lane in results.lanes for each in lane.steps]
    steps += [("grid", c.step) for c in results.grid if c.step.status is not Status.PASSED]
    rows: list[list[str | Marked]] = [
        [lane, each.name, Marked(each.status, each.status), each.detail] for lane, each in steps
    ]
    return Table("Steps", ["Lane", "Step", "Status", "Detail"], rows)


def _grid(results: Results) -> Table:
    cells = {
        (each.build, each.runtime): Marked(
            each.outcome + ("" if each.step.status is Status.PASSED else " (wrongly)"),
            each.step.status,
        )
        for each in results.grid
    }
    builds, runtimes = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))
    rows: list[list[str | Marked]] = [
        [build, *(cells.get((build, each), "not run") for each in runtimes)] for build in builds
    ]
    rule = "A wheel must work under its own major, from its own minor on, and refuse the rest."
    return Table("Builds under run times", ["Built on", *runtimes], rows, rule)


def _probes(results: Results) -> Table:
    rows: list[list[str | Marked]] = [
        [each.cudnn, Marked(each.finding, _COLOURS.get(each.finding, Status.PASSED)), each.detail]
        for each in (results.bisection.probes if results.bisection else ())
    ]
    return Table("Releases, as they were tried", ["cuDNN", "Finding", "Detail"], rows)


def _ratios(comparison: Comparison) -> Table:
    sides = [comparison.baseline, comparison.candidate]
    table = Table(
        f"Speed of {comparison.workload}: {comparison.candidate} against {comparison.baseline}",
        ["Figure", *sides, "Noise", "Time ratio", "Verdict"],
        [],
        f"{comparison.rounds} rounds. A ratio above 1 is slower. Noise is the baseline's standard "
        "deviation against itself.",
    )
    band = 1 / (1 + comparison.threshold), 1 + comparison.threshold
    for each in comparison.ratios:
        status = _COLOURS.get(each.verdict, Status.PASSED)
        values = (
            formatting.quantity(value, each.unit) for value in (each.baseline, each.candidate)
        )
        verdict = Marked(explanations.verdict(each, comparison.threshold), status)
        table.rows.append(
            [each.name, *values, f"{each.noise:.1%}", explanations.interval(each), verdict]
        )
        table.plots.append(Plot(each.ratio, each.low, each.high, band, status))
    return table


def _account(comparison: Comparison) -> list[Table]:
    return [
        Table(title, header, [[*row] for row in rows])
        for title, header, rows in blame.views(comparison)
    ]


def _blame(comparison: Comparison) -> Table:
    rows: list[list[str | Marked]] = [
        [
            each.name,
            each.shape,
            formatting.duration(each.added_microseconds),
            formatting.change(each),
        ]
        for each in comparison.blame
    ]
    title = f"Operations to blame in {comparison.workload} on {comparison.candidate}"
    return Table(title, ["Operation", "Shape", "Time added", "Calls, before and after"], rows)


def _arrays(difference: Difference) -> Table:
    """The worst findings first. Among those, layers keep the order of their calls."""
    arrays = sorted(difference.arrays, key=lambda each: -list(Finding).index(each.finding))
    rows: list[list[str | Marked]] = []
    for each in arrays[:_MAX_ARRAYS]:
        finding = Marked(each.finding, _COLOURS.get(each.finding, Status.PASSED))
        figures = [f"{value:.3g}" for value in (each.difference, each.noise, each.magnitude)]
        figures = figures if each.difference or each.noise else [""] * 3
        rows.append([each.name, each.form, finding, *figures, each.where])
    if rest := arrays[_MAX_ARRAYS:]:
        rows.append([f"and {len(rest)} more", *[""] * 6])
    sides = f"{difference.candidate} against {difference.baseline}"
    return Table(
        f"Arrays of {difference.workload}: {sides}: {explanations.findings(difference)}",
        ["Array", "Type", "Finding", "Difference", "Noise", "Values to", "Where"],
        rows,
        f"{difference.runs} runs on each side, with rtol {difference.rtol:g} and atol "
        f"{difference.atol:g}. The difference is between the sides' means. Noise is the range of "
        "the side that varies more.",
    )


def _flakes(results: Results) -> Table:
    rows: list[list[str | Marked]] = []
    quiet = [each for each in results.flakes if not any(rate.failures for rate in each.rates)]
    for flake in (each for each in results.flakes if each not in quiet):
        for each in flake.rates:
            rate = Marked(
                explanations.rate(each), Status.FAILED if each.failures else Status.PASSED
            )
            rows.append([flake.test, each.lane, rate, explanations.difference(flake)])
    rows += _quiet_rows(quiet)
    return Table("Failure rates", ["Test", "Lane", "Rate", "Difference"], rows)


def _quiet_rows(quiet: list[Flake]) -> Iterator[list[str | Marked]]:
    """Tests that never failed share a row."""
    counts = Counter(
        (each.lane, explanations.rate(each)) for flake in quiet for each in flake.rates
    )
    for (lane, rate), count in counts.items():
        name = f"each of {count} tests" if quiet[1:] else quiet[0].test
        yield [name, lane, Marked(rate, Status.PASSED), ""]
