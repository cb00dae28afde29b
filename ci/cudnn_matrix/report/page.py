"""A result as one HTML page, with no script and nothing to fetch."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cudnn_matrix.release.results import Results
from cudnn_matrix.report.tables import Plot, replays, tables
from cudnn_matrix.report.verdict import checks, reason

_WIDTH, _MARGIN = 260, 24
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Axis:
    """Logarithmic, so that twice and half the time lie equally far from 1."""

    def __init__(self, plots: Sequence[Plot]) -> None:
        # A wide interval runs off the edge, rather than squeezing the others.
        marks = [math.log(x) for each in plots for x in (each.value, *each.band)]
        room = 0.25 * (max(marks) - min(marks))
        self._low, self._high = min(marks) - room, max(marks) + room
        self.ticks = [math.exp(self._low), 1.0, math.exp(self._high)]
        self.ticks = [t for t in self.ticks if t == 1 or abs(self(t) - self(1)) > 30]

    def __call__(self, ratio: float) -> float:
        share = (math.log(ratio) - self._low) / ((self._high - self._low) or 1)
        return round(max(0, min(_WIDTH, _MARGIN + share * (_WIDTH - 2 * _MARGIN))), 1)


def page(results: Results) -> str:
    logs = [(f"{each.group}: {each.step.name}", each.step.log) for each in checks(results)]
    logs += (
        [(f"cuDNN {p.cudnn}", p.log) for p in results.bisection.probes] if results.bisection else []
    )
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html.jinja").render(
        results=results,
        reason=reason(results),
        command=shlex.join(results.command),
        tables=tables(results),
        replays=replays(results),
        logs=[(title, _COLOUR_CODE.sub("", log)) for title, log in logs if log],
        Axis=Axis,
        width=_WIDTH,
    )
