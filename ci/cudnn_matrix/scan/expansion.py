"""Expands the macros in a condition, within limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cudnn_matrix.analysis.source import Macro
from cudnn_matrix.scan.expression import MAX_DEPTH, TOKEN, TooComplexError

MAX_TOKENS = 10_000
_UNKNOWN = "_"


@dataclass
class Expansion:
    # Each gives None where it cannot tell. `definition` is told whether the macro is called.
    definition: Callable[[str, bool], Macro | None]
    is_defined: Callable[[str], bool | None]
    _spent: int = 0

    def of(self, tokens: Sequence[str], active: tuple[str, ...] = ()) -> list[str]:
        self._spend(len(tokens), len(active))
        rest, done = list(reversed(tokens)), []
        while rest:
            token = rest.pop()
            called = rest[-1:] == ["("]
            if token == "defined":
                operand = _arguments(rest)[0] if called else [rest.pop()] if rest else []
                known = self.is_defined("".join(operand))
                done.append(_UNKNOWN if known is None else str(int(known)))
            elif token.isidentifier():
                macro = None if token in active else self.definition(token, called)
                arguments = _arguments(rest) if called else []
                if macro:
                    done += self._replace(macro, arguments, active)
                else:
                    done.append("0" if self.is_defined(token) is False else token)
            else:
                done.append(token)
        return done

    def _replace(
        self, macro: Macro, arguments: list[list[str]], active: tuple[str, ...]
    ) -> list[str]:
        parameters = macro.parameters or ()
        if len(parameters) != len(arguments) and (parameters or arguments != [[]]):
            return [_UNKNOWN]
        values = {
            name: self.of(argument, (*active, ""))
            for name, argument in zip(parameters, arguments, strict=False)
        }
        body: list[str] = []
        for token in TOKEN.findall(macro.body or ""):
            value = values.get(token, [token])
            self._spend(len(value), 0)
            body += value
        return self.of(body, (*active, macro.name))

    def _spend(self, tokens: int, depth: int) -> None:
        self._spent += tokens
        if self._spent > MAX_TOKENS or depth > MAX_DEPTH:
            raise TooComplexError


def _arguments(rest: list[str]) -> list[list[str]]:
    """Takes a parenthesised list off the reversed tokens."""
    arguments: list[list[str]] = [[]]
    rest.pop()
    depth = 1
    while rest:
        token = rest.pop()
        depth += (token == "(") - (token == ")")
        if not depth:
            break
        if token == "," and depth == 1:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments
