"""The phrases that all views share."""

from cudnn_matrix.release.results import Blame, Flake, LaneRecord, Rate, Ratio, Verdict


def quantity(value: float, unit: str) -> str:
    if unit == "s":
        scale, unit = next(each for each in _TIMES if value >= each[0] or each[1] == "ns")
        value /= scale
    return f"{value:,.0f} {unit}".strip() if value >= 1000 else f"{value:.3g} {unit}".strip()


_TIMES = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def duration(microseconds: float) -> str:
    return quantity(microseconds / 1e6, "s")


def percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def interval(ratio: Ratio) -> str:
    return f"{ratio.ratio:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"


def verdict(ratio: Ratio, threshold: float) -> str:
    return f"same within {percent(threshold)}" if ratio.verdict is Verdict.SAME else ratio.verdict


def change(blame: Blame) -> str:
    """What the calls cost on either side, and their algorithms if those differ."""
    old, new = blame.baseline, blame.candidate
    differ = old is None or old.algorithm != new.algorithm
    return " -> ".join(
        f"{each.calls} x {duration(each.microseconds)} {each.algorithm * differ}".strip()
        if each
        else "none"
        for each in (old, new)
    )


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


def mapped(lane: LaneRecord) -> str:
    none = "said to be linked statically" if lane.static else "mapped no cuDNN"
    return "; ".join(f"{v} from {folder}" for folder, v in lane.mapped.items()) or none


def machine(lane: LaneRecord) -> str:
    return f"{lane.gpu}, driver {lane.driver}" if lane.gpu else "no GPU"
