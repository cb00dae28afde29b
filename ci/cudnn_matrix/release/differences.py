"""Runs a command several times under each cuDNN, and compares the arrays that it leaves."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from cudnn_matrix.project.config import DiffTable
from cudnn_matrix.release import gaps
from cudnn_matrix.release.arrays import Array, find_arrays
from cudnn_matrix.release.jobs import Needs, side_by_side
from cudnn_matrix.release.placements import Placement, Visit
from cudnn_matrix.release.results import Difference, Results, Status
from cudnn_matrix.release.target import NoSampleError, Target, unopened
from cudnn_matrix.system.console import progress
from cudnn_matrix.system.errors import CannotRunError

_RECORDER = Path(__file__).with_name("recorder")
_NO_ARRAY = (
    "the command left no array. Have it save .npy, .npz or .safetensors files in the folder "
    "$CUDNN_MATRIX_OUTPUT, or give --layers if it is a PyTorch program"
)
_NO_LAYER = (
    "the command called no torch.nn.Module that could be recorded. Compiled modules cannot be, "
    "nor those of a Python that ignores PYTHONPATH"
)


def note_loud_noise(results: Results) -> None:
    """A pass says little of an array that is another in every run."""
    arrays = (array for each in results.differences for array in each.arrays)
    if loud := next((each for each in arrays if each.noise > each.magnitude / 2), None):
        results.notes.append(
            f"The noise of {loud.name} is about as large as its values, and would hide a "
            "difference. Does the command draw its random numbers from CUDNN_MATRIX_SEED?"
        )


@dataclass(frozen=True)
class Differ:
    name: str
    settings: DiffTable
    seed: int
    jobs: int
    # None is an empty folder, for a command of matrix.toml.
    cwd: Path | None

    def compare(
        self, baseline: Placement, candidates: Sequence[Placement], must_open: bool = True
    ) -> list[Difference]:
        """All runs are one job, so they share a GPU, and their arrays never leave its node."""
        work = partial(_compare, self, must_open)
        return Visit("arrays", work, [baseline, *candidates], Needs(self.jobs)).run()


def _compare(
    differ: Differ, must_open: bool, baseline: Target, *candidates: Target
) -> list[Difference]:
    with TemporaryDirectory() as shelf:
        return _Runs(differ, shelf).compare(baseline, candidates, must_open)


@dataclass
class _Runs:
    """Keeps each target's runs on disk, so that one baseline serves many candidates."""

    differ: Differ
    shelf: str
    _runs: dict[Target, list[dict[str, Array]]] = field(default_factory=dict)
    _failures: dict[Target, NoSampleError] = field(default_factory=dict)
    _opened: set[Target] = field(default_factory=set)

    def compare(
        self, baseline: Target, candidates: Sequence[Target], must_open: bool
    ) -> list[Difference]:
        """A run that gives no arrays becomes a step of its lane."""
        self.run([baseline, *candidates], self.differ.settings.runs)
        found = [self._difference(baseline, each) for each in candidates]
        for target in (baseline, *candidates):
            if error := self._failures.get(target):
                step = error.step(self.differ.name)
                # A command that fails on the baseline too says nothing of the candidate.
                if step.status is Status.FAILED and baseline in self._failures:
                    step.status = Status.ERROR
                target.record.steps.append(step)
        for target, difference in zip(candidates, found, strict=True):
            old, new = baseline.record, target.record
            silent = {t for t in (baseline, target) if not t.record.static} - self._opened
            if must_open and difference and silent and old.folder != new.folder:
                who = "the command" if target in silent else "the baseline"
                new.steps.append(unopened(self.differ.name, who))
        return [each for each in found if each]

    def _difference(self, baseline: Target, candidate: Target) -> Difference | None:
        settings = self.differ.settings
        tolerance, runs = gaps.Tolerance(settings.rtol, settings.atol), settings.runs
        while self.run([baseline, candidate], runs):
            old, new = self._runs[baseline][:runs], self._runs[candidate][:runs]
            if not isinstance(answer := gaps.judge(old, new, tolerance), int):
                names = self.differ.name, baseline.record.name, candidate.record.name
                return Difference(*names, runs, settings.rtol, settings.atol, answer)
            runs = answer
        return None

    def run(self, targets: Sequence[Target], runs: int) -> bool:
        """Gives each so many runs, in turns. False if one has failed."""
        if not self._failures.keys().isdisjoint(targets):
            return False
        due = [t for n in range(runs) for t in targets if n >= len(self._runs.setdefault(t, []))]
        with progress(self.differ.name, "runs") as on_progress:
            for done, _ in enumerate(side_by_side(self._attempt, due, self.differ.jobs), 1):
                on_progress(done, len(due))
        return self._failures.keys().isdisjoint(targets)

    def _attempt(self, target: Target) -> None:
        try:
            if target not in self._failures:
                self._runs[target].append(self._arrays(target))
        except NoSampleError as error:
            self._failures.setdefault(target, error)

    def _arrays(self, target: Target) -> dict[str, Array]:
        extra = {"CUDNN_MATRIX_SEED": str(self.differ.seed)}
        extra["PYTHONHASHSEED"] = os.getenv("PYTHONHASHSEED", str(self.differ.seed))
        if self.differ.settings.layers:
            others = target.variables.get("PYTHONPATH", os.getenv("PYTHONPATH"))
            extra["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_RECORDER), others]))
        target.record.seeds = target.record.seeds or [self.differ.seed]
        words = (
            self.differ.settings.run if self.differ.cwd else target.rooted(self.differ.settings.run)
        )
        with target.sample(words, self.differ.cwd, extra) as run:
            if run.ending.status != 0:
                raise NoSampleError(Status.FAILED, f"the command {run.ending}", run.output)
            kept = Path(shutil.move(run.folder, mkdtemp(dir=self.shelf)))
        if run.ending.mapped:
            self._opened.add(target)
        try:
            arrays = find_arrays(kept)
        except CannotRunError as error:
            raise NoSampleError(Status.ERROR, str(error), run.output) from error
        if not arrays:
            raise NoSampleError(
                Status.ERROR, _NO_LAYER if self.differ.settings.layers else _NO_ARRAY, run.output
            )
        return arrays
