"""The arithmetic of #if, where a value may be unknown."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

TOKEN = re.compile(r"\w[\w']*|&&|\|\||[<>=!]=|<<|>>|##|\S")
MAX_DEPTH = 40

_NUMBER = re.compile(r"(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|\d{1,20})[uUlL]*")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_BINARY: dict[str, Callable[[int, int], int | None]] = {
    **_COMPARISONS,
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "<<": lambda a, b: a << b if 0 <= b < 64 else None,
    ">>": lambda a, b: a >> b if 0 <= b < 64 else None,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    # C rounds towards zero.
    "/": lambda a, b: a // b if a >= 0 and b > 0 else None,
    "%": lambda a, b: a % b if a >= 0 and b > 0 else None,
}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}
_LEVELS = ("?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {each: level for level, group in enumerate(_LEVELS) for each in group.split()}


class TooComplexError(Exception):
    pass


class Comparison(NamedTuple):
    left: int
    operator: str
    right: int


def evaluate(tokens: Sequence[str]) -> tuple[int | None, list[Comparison]]:
    """The value, or None if it is unknown or malformed, and the comparisons that were made."""
    parser = _Parser(tokens)
    try:
        value = parser.expression(0, 0)
        parser.expect("")
    except ValueError:
        value = None
    return value, parser.comparisons


class _Parser:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._rest = list(reversed(tokens))
        self.comparisons: list[Comparison] = []

    def _take(self) -> str:
        return self._rest.pop() if self._rest else ""

    def expect(self, token: str) -> None:
        if self._take() != token:
            raise ValueError(token)

    def expression(self, lowest: int, depth: int) -> int | None:
        left = self._operand(depth + 1)
        while self._rest and (level := _PRECEDENCE.get(self._rest[-1], -1)) >= lowest:
            sign = self._take()
            if sign == "?":
                yes = self.expression(0, depth + 1)
                self.expect(":")
                no = self.expression(0, depth + 1)
                left = None if left is None and yes != no else yes if left else no
            else:
                left = self._apply(left, sign, self.expression(level + 1, depth))
        return left

    def _apply(self, left: int | None, sign: str, right: int | None) -> int | None:
        if sign == "&&" and 0 in (left, right):
            return 0
        if sign == "||" and (left or right):
            return 1
        if left is None or right is None:
            return None
        if sign in ("&&", "||"):
            return int(sign == "&&")
        if sign in _COMPARISONS:
            self.comparisons.append(Comparison(left, sign, right))
        value = _BINARY[sign](left, right)
        return value if value is not None and abs(value) < 1 << 64 else None

    def _operand(self, depth: int) -> int | None:
        if depth > MAX_DEPTH:
            raise TooComplexError
        token = self._take()
        if token in _UNARY:
            value = self._operand(depth + 1)
            return None if value is None else _UNARY[token](value)
        if token == "(":
            value = self.expression(0, depth)
            self.expect(")")
            return value
        if number := _NUMBER.fullmatch(token.replace("'", "")):
            return int(number[1], 8 if re.fullmatch(r"0\d+", number[1]) else 0)
        if not token.isidentifier():
            raise ValueError(token)
        return {"true": 1, "false": 0}.get(token)
