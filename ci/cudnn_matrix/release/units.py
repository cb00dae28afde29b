"""The units of figures: times, rates and counts, with their prefixes and usual spellings."""

import re
from collections.abc import Iterator

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-12: "ps psec picosecond",
        1e-9: "ns nsec nanosec nanosecond",
        1e-6: "us usec \u00b5s \u00b5sec \u03bcs \u03bcsec microsec microsecond",
        1e-3: "ms msec millisec millisecond",
        1.0: "s sec second",
        60.0: "min minute",
        3600.0: "h hr hour",
    }.items()
    for each in spellings.split()
    for spelling in (each, f"{each}s")
}
_PREFIXES = {"": 1.0, "K": 1e3} | {
    prefix: base**power
    for prefixes, base in (("k M G T P", 1e3), ("Ki Mi Gi Ti Pi", 1024.0))
    for power, prefix in enumerate(prefixes.split(), start=1)
}
# Rates whose "per second" is part of the word.
_RATE_WORD = re.compile(r"(?i)([kmgtp]?)(?:(flop)s|hz|([bfqrt])ps)")
_WRITTEN = re.compile(r"[ \t]*((?:[kKMGT] )?[^\W\d_]*(?:(?: ?/ ?| per )[^\W\d_]+)?)")

# What is counted, and per what. Time is None.
_Kind = tuple[str | None, str | None]


def factor(unit: str, target: str) -> float | None:
    """What turns a number in `unit` into one in `target`. None if they measure different things."""
    scales = dict(_readings(target))
    return next((scale / scales[kind] for kind, scale in _readings(unit) if kind in scales), None)


def is_time(unit: str) -> bool:
    """Also a time for each of something, such as ms/step."""
    return any(top is None and bottom is not None for (top, bottom), _ in _readings(unit))


def is_rate(unit: str) -> bool:
    return any(top is not None and bottom is None for (top, bottom), _ in _readings(unit))


def unit_at(text: str, position: int) -> str:
    """The time or rate that is written there, if any."""
    unit = found[1] if (found := _WRITTEN.match(text, position)) else ""
    return unit if is_time(unit) or is_rate(unit) else ""


def _readings(unit: str) -> Iterator[tuple[_Kind, float]]:
    """Each way to read it: keys/s may be thousands of 'eys', until it is seen beside Mkeys/s."""
    top, bottom, *_ = *re.split(r"\s*/\s*|\s+per\s+", unit.strip(), maxsplit=1), ""
    if not bottom and (word := _RATE_WORD.fullmatch(top)):
        thing = word[3] if word[3] in ("b", "B") else (word[2] or word[3] or "").lower()
        top, bottom = word[1].upper() + thing, "s"
    for counted, scale in _terms(top):
        for per, divisor in _terms(bottom):
            yield (counted, per), scale / divisor


def _terms(word: str) -> Iterator[tuple[str | None, float]]:
    if word.lower() in _SECONDS and word != "Ms":
        yield None, _SECONDS[word.lower()]
        return
    for prefix, scale in _PREFIXES.items():
        if word.startswith(prefix):
            thing = word.removeprefix(prefix).strip()
            # B is a byte, and b a bit.
            is_size = re.fullmatch(r"\w{0,2}[bB]", thing)
            yield thing if is_size or not thing[1:] else thing.lower().removesuffix("s"), scale
