"""Merges results that were made on several machines."""

from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.release.flakes import flakes_of, require_opened
from cudnn_matrix.release.results import (
    Comparison,
    Difference,
    LaneRecord,
    Results,
    Status,
    Step,
    read_results,
)
from cudnn_matrix.system.errors import CannotRunError

_MISSING = Step("results", Status.ERROR, "this lane is missing: no result holds it")


def merge(paths: Sequence[Path], wanted: Sequence[str]) -> Results:
    """Without `wanted`, a result with one lane of matrix.toml asks for them all."""
    parts = [read_results(each) for each in paths]
    first = parts[0]
    for path, part in zip(paths[1:], parts[1:], strict=True):
        if part.task != first.task or part.task == "bisect":
            raise CannotRunError(f"{path}, of {part.task}, cannot join {paths[0]}, of {first.task}")
        if (part.source, part.command) != (first.source, first.command):
            what = "source tree" if part.source != first.source else "command"
            raise CannotRunError(f"{path} and {paths[0]} were not made from the same {what}")

    merged = Results(task=first.task, command=first.command, source=first.source)
    merged.declared, merged.bisection = first.declared, first.bisection
    if all(part.invocation == first.invocation for part in parts):
        merged.invocation = first.invocation
    for number, part in enumerate(parts, 1):
        _tell_apart(part, {lane.name for lane in merged.lanes}, number)
        part.lanes = [lane for lane in part.lanes if lane.steps != [_MISSING]]
        merged.include(part)
    present = {lane.name for lane in merged.lanes}
    wanted = wanted or (first.declared if present & set(first.declared) else [])
    merged.lanes += [LaneRecord(name, steps=[_MISSING]) for name in wanted if name not in present]
    if merged.task != "bisect":
        merged.flakes = flakes_of(merged.lanes)
    if merged.task == "flake":
        require_opened(merged.lanes)
    if parts[1:] and merged.grid and len(merged.grid) < len(present) ** 2:
        merged.notes.append("Builds were crossed only with the run times on their own machine.")
    return merged


def _tell_apart(part: Results, taken: set[str], number: int) -> None:
    """A lane that ran on several machines, as a baseline does, counts each time."""
    clashes = {lane.name for lane in part.lanes if lane.steps != [_MISSING]} & taken

    def renamed(name: str) -> str:
        return f"{name} (result {number})" if name in clashes else name

    for lane in part.lanes:
        lane.name = renamed(lane.name)
    for cell in part.grid:
        cell.build, cell.runtime = renamed(cell.build), renamed(cell.runtime)
    pairs: list[Comparison | Difference] = [*part.comparisons, *part.differences]
    for each in pairs:
        each.baseline, each.candidate = renamed(each.baseline), renamed(each.candidate)
