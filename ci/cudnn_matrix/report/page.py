"""A result as one HTML page, with no script and nothing to fetch."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.release.causes import causes, faults, replay
from cudnn_matrix.release.results import Results, Status
from cudnn_matrix.release.verdict import Check, checks, reason
from cudnn_matrix.report import overview
from cudnn_matrix.report.tables import Plot, lanes, nodes, outcomes
from cudnn_matrix.system.logs import lines_of

_WIDTH, _MARGIN, _TICK_GAP = 240, 16, 32
# The roundest come first, and the rest where there is room.
_TICKS = (1, 10, 0.1, 100, 0.01, 2, 0.5, 5, 0.2, 1.5, 1.1, 0.9, 1.25, 0.8, 1.05, 0.95)


class Axis:
    """Logarithmic, so that twice and half the time lie equally far from 1."""

    def __init__(self, plots: Sequence[Plot]) -> None:
        # A wide interval runs off the edge, rather than squeezing the others.
        marks = [math.log(x) for each in plots for x in (each.value, *each.band)]
        room = 0.25 * (max(marks) - min(marks))
        self._low, self._high = min(marks) - room, max(marks) + room
        self.ticks: list[float] = []
        for tick in (each for each in _TICKS if self._low <= math.log(each) <= self._high):
            if all(abs(self(tick) - self(other)) > _TICK_GAP for other in self.ticks):
                self.ticks.append(tick)

    def __call__(self, ratio: float) -> float:
        share = (math.log(ratio) - self._low) / ((self._high - self._low) or 1)
        return round(max(0, min(_WIDTH, _MARGIN + share * (_WIDTH - 2 * _MARGIN))), 1)


def page(results: Results) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    failures = faults(results)
    anchors = {_identity(each): f"failure-{number}" for number, each in enumerate(failures, 1)}
    others = (each for each in checks(results) if _identity(each) not in anchors)
    logs = [(f"{each.group}: {each.step.name}", each.step.log) for each in others]
    if results.bisection:
        logs += [(f"cuDNN {each.cudnn}", each.log) for each in results.bisection.probes]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html.jinja").render(
        results=results,
        reason=reason(results) if results.status is Status.PASSED else "",
        causes=causes(results),
        command=shlex.join(results.command),
        # The releases that a bisection tried have a table of their own.
        grid=None if results.bisection else overview.grid(results),
        failures=failures,
        tables=[each for each in [*outcomes(results), lanes(results), nodes(results)] if each.rows],
        logs=[(title, log) for title, log in logs if log],
        anchor=lambda check: anchors.get(_identity(check)),
        replay=lambda check: replay(results, check),
        excerpt=overview.excerpt,
        lines_of=lines_of,
        Axis=Axis,
        width=_WIDTH,
    )


def _identity(check: Check) -> tuple[str, ...]:
    return check.group, check.step.name, check.step.status, check.step.detail
