"""Quantities and lanes as text, for every view."""

from cudnn_matrix.release.results import Blame, LaneRecord


def quantity(value: float, unit: str) -> str:
    if unit == "s":
        scale, unit = next(each for each in _TIMES if value >= each[0] or each[1] == "ns")
        value /= scale
    return f"{value:,.0f} {unit}".strip() if value >= 1000 else f"{value:.3g} {unit}".strip()


_TIMES = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def duration(microseconds: float) -> str:
    return quantity(microseconds / 1e6, "s")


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


def mapped(lane: LaneRecord) -> str:
    none = "said to be linked statically" if lane.static else "mapped no cuDNN"
    return "; ".join(f"{v} from {folder}" for folder, v in lane.mapped.items()) or none


def machine(lane: LaneRecord) -> str:
    return f"{lane.gpu}, driver {lane.driver}" if lane.gpu else "no GPU"
