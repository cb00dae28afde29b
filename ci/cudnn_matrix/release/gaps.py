"""Tells a difference between two sides' arrays from their noise. docs/diff.md gives the method.

An element's values from all runs are sorted and cut into a lower and an upper half. Its *score* is
the gap between the halves over the noise within them, and takes no account of which side gave
which value. So if the sides are alike, the element with the top score is as likely to have any one
division of the runs for its halves as any other, whatever the noise. It counts as a difference only
if its halves are the two sides. All other elements are *decoys*: they show what chance can do.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudnn_matrix.release.arrays import Array
from cudnn_matrix.release.results import ArrayResult, Finding
from cudnn_matrix.release.statistics import FALSE_ALARMS

# With five runs a side, there are 126 divisions.
_FIRST_LOOK = 5
_MARGIN = 1.5
_PIECE = 2**16
_SHORTEST_ROW, _USUAL_ROW = 16, 256

Floats = NDArray[np.float64]
Runs = Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class Tolerance:
    relative: float = 0
    absolute: float = 0


def divisions(runs: int) -> int:
    """The ways to divide two sides' runs into halves."""
    return math.comb(2 * runs, runs) // 2


def judge(old: Runs, new: Runs, tolerance: Tolerance) -> list[ArrayResult] | int:
    """Every array's result, or the number of runs that each side must have for one."""
    names = dict.fromkeys(name for run in (*old, *new) for name in run)
    surveys = []
    for name in names:
        surveys.append(_Survey(name, [run.get(name) for run in (*old, *new)], tolerance))
        if surveys[-1].result.finding is not Finding.SAME and len(old) < _FIRST_LOOK:
            return _FIRST_LOOK
    varying = [each for each in surveys if each.result.finding is not Finding.SAME]
    suspects = [each for each in varying if each.top > each.bar]
    # An array that beats only its own decoys is one of many tries, and needs more runs.
    decoy = max((each.decoy for each in varying), default=0)
    if any(each.top <= _MARGIN * decoy for each in suspects):
        left = FALSE_ALARMS - 1 / divisions(_FIRST_LOOK)
        needed = next(n for n in count(_FIRST_LOOK) if len(varying) / divisions(n) <= left)
        if len(old) < needed:
            return needed
    for each in suspects:
        each.locate()
    return [each.result for each in surveys]


@dataclass(frozen=True)
class _Piece:
    """Some whole rows of an array. Each member has a value for each element."""

    start: int
    # Of the element or of its row's mean, whichever is higher, if the halves are the two sides.
    score: Floats
    decoy: float
    # Between the sides' means, and the range of the noisier side.
    difference: Floats
    noise: Floats
    magnitude: Floats
    tolerated: bool


class _Survey:
    """One array, as the baseline's runs and then the candidate's gave it."""

    def __init__(self, name: str, runs: Sequence[Array | None], tolerance: Tolerance) -> None:
        self._arrays, self._tolerance = [each for each in runs if each], tolerance
        self._half, first = len(runs) // 2, self._arrays[0]
        self.result = result = ArrayResult(name, str(first), Finding.SAME, is_layer=first.is_layer)
        self.top = self.decoy = 0.0
        if len({each and (each.type, each.shape) for each in runs}) > 1:
            forms = [str(each or "missing") for each in runs]
            old, new = set(forms[: self._half]), set(forms[self._half :])
            result.finding = Finding.UNSTEADY if old & new else Finding.DIFFERENT
            result.detail = f"was {' or '.join(sorted(old))}, and is {' or '.join(sorted(new))}"
            return
        for piece in self._pieces():
            self.top = max(self.top, float(piece.score.max()))
            self.decoy = max(self.decoy, piece.decoy)
            result.difference = max(result.difference, float(piece.difference.max()))
            result.noise = max(result.noise, float(piece.noise.max()))
            result.magnitude = max(result.magnitude, float(piece.magnitude.max()))
            if result.finding in (Finding.SAME, Finding.NOISE):
                result.finding = Finding.TOLERATED if piece.tolerated else Finding.NOISE
        if result.detail:
            self.top = 0

    @property
    def bar(self) -> float:
        """With no noise at all, the last bit counts."""
        return max(1 if self.result.noise else 0, _MARGIN * self.decoy)

    def locate(self) -> None:
        result, shape, bar = self.result, self._arrays[0].shape or (1,), self.bar
        result.finding, result.difference = Finding.DIFFERENT, -1
        low, high, found, worst = np.array(shape), np.zeros(len(shape), int), 0, 0
        for piece in self._pieces():
            if not (beyond := np.flatnonzero(piece.score > bar)).size:
                continue
            indices = np.array(np.unravel_index(piece.start + beyond, shape))
            low, high = np.minimum(low, indices.min(1)), np.maximum(high, indices.max(1))
            found += beyond.size
            at = beyond[piece.difference[beyond].argmax()]
            if piece.difference[at] > result.difference:
                result.difference, result.noise = map(
                    float, (piece.difference[at], piece.noise[at])
                )
                worst = piece.start + int(at)
        spans = (
            f"{a}" if a == b else ":" if b - a + 1 == length else f"{a}:{b + 1}"
            for a, b, length in zip(low, high, shape, strict=True)
        )
        result.detail = f"differs by {result.difference:.3g}, where the noise is {result.noise:.3g}"
        if (size := math.prod(shape)) > 1:
            result.where = self._index(worst)
        if found > 1:
            result.where += f", the worst of {found:,} in [{', '.join(spans)}] of {size:,}"

    def _index(self, position: int) -> str:
        return str([int(each) for each in np.unravel_index(position, self._arrays[0].shape)])

    def _pieces(self) -> Iterator[_Piece]:
        """Those in which any bit varies."""
        first = self._arrays[0]
        width = first.shape[-1] if first.shape[1:] else 0
        width = width if _SHORTEST_ROW <= width <= _PIECE else _USUAL_ROW
        for start in range(0, first.size, step := _PIECE // width * width):
            runs = [each.read(start, min(start + step, first.size)) for each in self._arrays]
            if len({each.tobytes() for each in runs}) > 1:
                with np.errstate(all="ignore"):
                    yield self._piece(start, self._finite(start, np.stack(runs)), width)

    def _finite(self, start: int, runs: NDArray[Any]) -> NDArray[Any]:
        """NaN and infinity are judged by their places, and then count as 0."""
        if runs.dtype.kind not in "fc" or (finite := np.isfinite(runs)).all():
            return runs
        kinds = np.where(finite, 0, np.where(np.isnan(runs), 2, np.sign(runs.real)))
        changed, result = kinds != kinds[0], self.result
        if changed.any() and result.finding is not Finding.DIFFERENT:
            at, run = np.argwhere(changed.T)[0]
            result.where = self._index(start + at)
            if changed[: self._half].any():
                result.finding = Finding.UNSTEADY
                result.detail = "is not finite in some of the baseline's runs"
            else:
                result.finding = Finding.DIFFERENT
                result.detail = f"was {runs[0, at]:.3g}, and is {runs[run, at]:.3g}"
                result.detail += f" in {changed[:, at].sum()} of {self._half} runs"
        return np.where(finite.all(0), runs, 0)

    def _piece(self, start: int, runs: NDArray[Any], width: int) -> _Piece:
        parts, magnitude = _as_floats(runs)
        rows = np.arange(0, runs.shape[1], width)
        lengths = np.minimum(width, runs.shape[1] - rows)

        def by_row(values: Floats) -> Floats:
            return np.asarray(np.add.reduceat(values, rows, axis=-1) / lengths)

        half, size, epsilon = self._half, magnitude.mean(0), self._arrays[0].epsilon
        # Rounding comes of the terms of a sum, which an element near 0 does not show.
        rounding = epsilon * np.maximum(size, by_row(size).repeat(lengths))
        rounding += np.finfo(float).tiny if epsilon else 0.5
        allowed = self._tolerance.absolute + self._tolerance.relative * magnitude[:half].mean(0)
        difference = np.hypot.reduce(abs((parts[:, half:] - parts[:, :half]).mean(1)))
        noise = np.maximum(np.ptp(parts[:, :half], 1), np.ptp(parts[:, half:], 1)).max(0)
        matters = difference > allowed
        score, decoy = np.zeros_like(size), 0.0
        for values in parts:
            gap, spread, is_ours = _halves(values)
            usual = by_row(spread)
            own = gap / ((spread + usual.repeat(lengths)) / 2 + rounding)
            gap, spread, row_is_ours = _halves(means := by_row(values))
            of_row = gap / (spread + usual / np.sqrt(lengths) + by_row(rounding))
            decoy = max(decoy, own[~is_ours].max(initial=0), of_row[~row_is_ours].max(initial=0))
            row_matters = abs((means[half:] - means[:half]).mean(0)) > by_row(allowed)
            # A row stands for its elements only if none of them stands out.
            own *= is_ours
            of_row *= row_is_ours & row_matters & (of_row > np.maximum.reduceat(own, rows))
            score = np.fmax(score, np.fmax(own, of_row.repeat(lengths)))
        tolerated = bool((score[~matters] > (1 if noise.any() else 0)).any())
        difference, noise = np.nan_to_num(difference), np.nan_to_num(noise)
        return _Piece(
            start, np.where(matters, score, 0), decoy, difference, noise, magnitude, tolerated
        )


def _as_floats(runs: NDArray[Any]) -> tuple[Floats, Floats]:
    """Real parts, by run and element, that differ as the values do; and the values' magnitudes."""
    if runs.dtype.kind == "c":
        return np.array([runs.real, runs.imag], float), abs(runs).astype(float)
    if runs.dtype.kind == "f":
        return runs.astype(float)[None], abs(runs).astype(float)
    if runs.dtype.kind in "iub":
        # A float cannot tell large integers apart, but it can their distances.
        distances = runs.astype(np.uint64) - runs.min(0).astype(np.uint64)
        return distances.astype(float)[None], abs(runs.astype(float))
    # Text, records and the like are compared by their bytes.
    parts = runs.view(np.uint8).reshape(*runs.shape, -1).transpose(2, 0, 1)
    return parts.astype(float), np.zeros(runs.shape)


def _halves(values: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """For each column: the gap between its halves, their mean range, and if they are the sides."""
    half, ordered = len(values) // 2, np.sort(values.T).T
    gap = ordered[half] - ordered[half - 1]
    spread = (ordered[half - 1] - ordered[0] + (ordered[-1] - ordered[half])) / 2
    upper = values[:half] >= ordered[half]
    return gap, spread, upper.all(0) | ~upper.any(0)
