"""Which names hold cuDNN's version, as the lines of a file or a function go by."""

import re
from collections.abc import Iterator

from cudnn_matrix.analysis.source import Line

_NAME = re.compile(r"[A-Za-z_]\w*+(?:(?:\.|::|->)\w++)*+")
_PIECE = re.compile(rf"{_NAME.pattern}|[;{{]")
_WHOLE_VERSION = re.compile(r"cudnn\w{0,40}ver|cudnn\.version|version_?cudnn", re.I)
_OTHER_NUMBER = re.compile(r"major|minor|patch|cudart|frontend|device|cuda_?ver|_str", re.I)
_OF_CUDA = re.compile(r"(driver|runtime|cudart|cuda)_?(get)?_?ver", re.I)
_ASSIGNED = re.compile(r"\s*+(?:: *\w+ *)?=(?!=)([^;=]{0,200})")
_INITIALISED = re.compile(r"(?:[\s({]([^;=]{0,200}))?")
_DECLARES = re.compile(r"(?:\b(?:auto|int|long|unsigned|size_t|u?int\d+_t)[\s&]|#\s*define\s)\s*$")
# What else gives a variable a new value: `f(&v)`, `in >> v`, `for v in`, `v /= 10`, `v, w = ...`,
# and a function that has a parameter of its name.
_WRITES_NEXT = re.compile(
    r"(?:[(,]\s*&|>>|\b(?:for|lambda)\s(?:\w+, *)*|\bas|\bdef \w+\([^)]*)\s*$"
)
_WRITES_LAST = re.compile(r"\s*(?:[-+*%|&^]|//?|<<|>>)=|(?:, *\w+){1,5} += ")


class Variables:
    def __init__(self, parameter: str = "") -> None:
        """Within a helper, only the `parameter` is followed. Elsewhere, names speak too."""
        self._by_name = not parameter
        self._known = {parameter: True} if parameter else {}

    def uses(self, line: Line) -> Iterator[tuple[int, re.Match[str]]]:
        """The names in the next line that hold the version, with their physical lines."""
        if not (self._known or "cudnn" in line.text.lower()):
            return
        # A new value holds only after its statement: `v = v / 1000` reads the old one.
        written: dict[str, str] = {}
        for number, piece in line.matches(_PIECE):
            if piece[0] in ";{":
                self._assign(written)
                continue
            value = _new_value(piece)
            if value is not None:
                written[piece[0]] = value
            if self._holds(piece[0]) and (
                value is None or _WRITES_LAST.match(line.text, piece.end())
            ):
                yield number, piece
        self._assign(written)

    def _holds(self, name: str) -> bool:
        if name in self._known or not self._by_name:
            return self._known.get(name, False)
        return bool(_WHOLE_VERSION.search(name) and not _OTHER_NUMBER.search(name))

    def _assign(self, written: dict[str, str]) -> None:
        for name, value in written.items():
            plain = not re.search(r"[-+*/%?]|[<>] ?\d", value.replace("->", "."))
            if plain and any(map(self._holds, _NAME.findall(value))):
                self._known[name] = True
            elif _WHOLE_VERSION.search(name) and _OF_CUDA.search(value) and "udnn" not in value:
                self._known[name] = False
            else:
                self._known.pop(name, None)
        written.clear()


def _new_value(name: re.Match[str]) -> str | None:
    """The text that gives a name its new value, if it gets one here."""
    text, end = name.string, name.end()
    before = text[max(0, name.start() - 80) : name.start()]
    if assigned := _ASSIGNED.match(text, end):
        return assigned[1]
    if _DECLARES.search(before) and (initialised := _INITIALISED.match(text, end)):
        return initialised[1] or ""
    if _WRITES_NEXT.search(before):
        return "".join(re.findall(r"\w+(?=\(\s*&$)", before))
    return "" if _WRITES_LAST.match(text, end) else None
