"""The page's grid of lanes by steps, and the excerpts of logs that its cells lead to."""

from dataclasses import dataclass

from cudnn_matrix.release.results import Results, Status
from cudnn_matrix.release.verdict import ARRAYS, SPEED, Check, checks
from cudnn_matrix.system import logs

_ORDER = ("hygiene", "build", "tests", "trials", "other cuDNNs", ARRAYS, SPEED)
_BEFORE, _AFTER, _MAX_ERRORS = 1, 3, 20


@dataclass(frozen=True)
class Cell:
    """A lane's checks in one step. The worst of them stands for all."""

    worst: Check
    text: str


@dataclass(frozen=True)
class Grid:
    steps: list[str]
    # By lane and step. A step of the whole project is in every lane's row.
    cells: dict[tuple[str, str], Cell]


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    explains: bool


def grid(results: Results) -> Grid:
    found: dict[tuple[str, str], list[Check]] = {}
    for each in checks(results):
        for lane in each.lanes[:1] or [lane.name for lane in results.lanes]:
            found.setdefault((lane, each.stage), []).append(each)
    present = dict.fromkeys(step for _, step in found)
    steps = sorted(present, key=lambda step: (*_ORDER, step).index(step))
    return Grid(steps, {place: _cell(each) for place, each in found.items()})


def _cell(found: list[Check]) -> Cell:
    # A lane's own step sums up the checks that it is named for.
    worst = max(found, key=lambda c: (list(Status).index(c.step.status), bool(c.step.log)))
    summary = next((c for c in found if c.step.name == c.stage), None)
    if summary and summary.step.status is worst.step.status:
        return Cell(worst, summary.step.detail)
    if len(found) == 1 and worst.group != "grid":
        return Cell(worst, worst.step.detail)
    return Cell(worst, f"{sum(c.step.status is worst.step.status for c in found)} of {len(found)}")


def excerpt(log: str) -> list[list[Line]]:
    """The first lines that explain a failure, each with its neighbours, in unbroken passages."""
    lines = logs.lines_of(log)
    marked = logs.explaining(lines)[:_MAX_ERRORS]
    shown = {near for index in marked for near in range(index - _BEFORE, index + _AFTER + 1)}
    passages: list[list[Line]] = []
    for index in sorted(shown.intersection(range(len(lines)))):
        if not passages or passages[-1][-1].number != index:
            passages.append([])
        passages[-1].append(Line(index + 1, lines[index], index in marked))
    return passages
