"""The arithmetic of #if, where a value may be unknown."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

TOKEN = re.compile(r"\w[\w']*|&&|\|\||[<>=!]=|<<|>>|##|\S")
MAX_DEPTH = 40
# The token for a value of which nothing can be learnt, and the prefix for an open `defined X`.
OPAQUE = "_"
DEFINED = "__defined_"

# The values of expressions, by their text.
Facts = Mapping[str, int]

_MAX_TEXT = 400
_MAX_FACTS = 100
_NUMBER = re.compile(r"(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|\d{1,20})[uUlL]*")
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_BINARY: dict[str, Callable[[int, int], int | None]] = {
    **COMPARISONS,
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
# Each as a binary operation: its sign, and its right operand.
_UNARY = {"~": ("^", -1), "-": ("*", -1), "+": ("+", 0)}
_LEVELS = ("?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {each: level for level, group in enumerate(_LEVELS) for each in group.split()}


class TooComplexError(Exception):
    pass


class Comparison(NamedTuple):
    left: int
    operator: str
    right: int


@dataclass(frozen=True)
class Unknown:
    """A value that only the build knows, and what follows if it is true or false."""

    text: str = ""
    if_true: Facts = field(default_factory=dict)
    if_false: Facts = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text


Value = int | Unknown


def evaluate(tokens: Sequence[str], facts: Facts | None = None) -> tuple[Value, list[Comparison]]:
    """The value, which is unknown if it is malformed, and the comparisons that were made."""
    parser = _Parser(tokens, facts or {})
    try:
        value = parser.expression(0, 0)
        parser.expect("")
        value = parser.truth(value) if isinstance(value, Unknown) else value
    except ValueError:
        value = Unknown()
    return value, parser.comparisons


class _Parser:
    def __init__(self, tokens: Sequence[str], facts: Facts) -> None:
        self._rest, self._facts = list(reversed(tokens)), facts
        self.comparisons: list[Comparison] = []

    def _take(self) -> str:
        return self._rest.pop() if self._rest else ""

    def expect(self, token: str) -> None:
        if self._take() != token:
            raise ValueError(token)

    def expression(self, lowest: int, depth: int) -> Value:
        left = self._operand(depth + 1)
        while self._rest and (level := _PRECEDENCE.get(self._rest[-1], -1)) >= lowest:
            sign = self._take()
            if sign == "?":
                yes = self.expression(0, depth + 1)
                self.expect(":")
                no = self.expression(0, depth + 1)
                left = Unknown() if isinstance(left, Unknown) and yes != no else yes if left else no
            elif sign in ("&&", "||"):
                right = self.expression(level + 1, depth)
                left = self._join(self.truth(left), sign, self.truth(right))
            else:
                left = self._apply(left, sign, self.expression(level + 1, depth))
        return left

    def truth(self, value: Value) -> Value:
        if isinstance(value, int):
            return int(value != 0)
        return self._facts.get(f"({value} != 0)", value)

    def _join(self, left: Value, sign: str, right: Value) -> Value:
        decisive = int(sign == "||")
        if decisive in (left, right):
            return decisive
        if isinstance(left, int) or isinstance(right, int):
            other = right if isinstance(left, int) else left
            # It has the other's truth, but not its value.
            return other if isinstance(other, int) else replace(other, text="")
        if decisive:
            return self._unknown(left, sign, right, {}, {**left.if_false, **right.if_false})
        return self._unknown(left, sign, right, {**left.if_true, **right.if_true}, {})

    def _apply(self, left: Value, sign: str, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            if sign in COMPARISONS:
                self.comparisons.append(Comparison(left, sign, right))
            value = _BINARY[sign](left, right)
            return int(value) if value is not None and abs(value) < 1 << 64 else Unknown()
        if sign not in COMPARISONS:
            return self._unknown(left, sign, right, {}, {})
        same, opposite = f"({left} {sign} {right})", f"({left} {_OPPOSITE[sign]} {right})"
        if_true, if_false = {same: 1, opposite: 0}, {same: 0, opposite: 1}
        if sign in ("==", "!=") and isinstance(left, Unknown) and isinstance(right, int):
            equal, unequal = (if_true, if_false) if sign == "==" else (if_false, if_true)
            equal |= {**(left.if_true if right else left.if_false), left.text: right}
            unequal |= {} if right else left.if_true
        return self._unknown(left, sign, right, if_true, if_false)

    def _unknown(self, left: Value, sign: str, right: Value, yes: Facts, no: Facts) -> Value:
        text = f"({left} {sign} {right})"
        if len(text) > _MAX_TEXT or len(yes) + len(no) > _MAX_FACTS:
            return Unknown()
        if str(left) and str(right):
            return self._facts.get(text, Unknown(text, yes, no))
        return Unknown("", yes, no) if sign in ("&&", "||") else Unknown()

    def _operand(self, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise TooComplexError
        token = self._take()
        if token in _UNARY:
            return self._apply(self._operand(depth + 1), *_UNARY[token])
        if token == "!":
            value = self.truth(self._operand(depth + 1))
            if isinstance(value, int):
                return int(not value)
            return Unknown("", value.if_false, value.if_true)
        if token == "(":
            value = self.expression(0, depth)
            self.expect(")")
            return value
        if number := _NUMBER.fullmatch(token.replace("'", "")):
            return int(number[1], 8 if re.fullmatch(r"0\d+", number[1]) else 0)
        if not token.isidentifier():
            raise ValueError(token)
        if token in ("true", "false", OPAQUE):
            return Unknown() if token == OPAQUE else int(token == "true")
        is_set = {token: 1} if token.startswith(DEFINED) else {DEFINED + token: 1}
        if_true = {f"({token} != 0)": 1, f"({token} == 0)": 0, **is_set}
        return self._facts.get(token, Unknown(token, if_true, {token: 0}))
