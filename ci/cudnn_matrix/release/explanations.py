"""Ratios, failure rates and arrays in words, as the verdict gives them for its reasons."""

from collections import Counter

from cudnn_matrix.release.results import (
    ArrayResult,
    Difference,
    Finding,
    Flake,
    Rate,
    Ratio,
    Verdict,
)


def percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def interval(ratio: Ratio) -> str:
    return f"{ratio.ratio:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"


def verdict(ratio: Ratio, threshold: float) -> str:
    return f"same within {percent(threshold)}" if ratio.verdict is Verdict.SAME else ratio.verdict


def rate(each: Rate) -> str:
    if not each.failures:
        return f"0 of {each.runs} failed: below {percent(each.high)} with 95% confidence"
    bounds = f"95% interval {percent(each.low)} to {percent(each.high)}"
    seed = {True: "; follows its seed", False: "; does not follow its seed", None: ""}
    share = percent(each.failures / each.runs)
    return f"{each.failures} of {each.runs} failed: {share} ({bounds}){seed[each.follows_seed]}"


def difference(flake: Flake) -> str:
    if flake.p_value is None:
        return ""
    found = f"tied to {', '.join(flake.tied_to)}" if flake.tied_to else "no lane is shown to differ"
    return f"{found} (p = {flake.p_value:.2g})"


def array(each: ArrayResult) -> str:
    return f"{each.detail}, at {each.where}" if each.where else each.detail


def findings(difference: Difference) -> str:
    counts = Counter(each.finding for each in difference.arrays)
    return ", ".join(f"{counts[each]} {each}" for each in reversed(Finding) if counts[each])


def first_layer(difference: Difference) -> ArrayResult | None:
    different = (each for each in difference.arrays if each.finding is Finding.DIFFERENT)
    return next((each for each in different if each.is_layer), None)
