"""Expands the macros in a condition, within limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cudnn_matrix.analysis.source import Macro
from cudnn_matrix.scan.expression import DEFINED, MAX_DEPTH, OPAQUE, TOKEN, TooComplexError

MAX_TOKENS = 10_000


@dataclass
class Expansion:
    # Each gives None where it cannot tell. `definition` is told whether the macro is called.
    definition: Callable[[str, bool], Macro | None]
    is_defined: Callable[[str], bool | None]
    has_header: Callable[[str], bool | None]
    # What stands for a name that is no macro of the tree's.
    otherwise: Callable[[str], str]
    _spent: int = 0

    def of(self, tokens: Sequence[str], active: tuple[str, ...] = ()) -> list[str]:
        self._spend(len(tokens), len(active))
        rest, done = list(reversed(tokens)), []
        while rest:
            token = rest.pop()
            called = rest[-1:] == ["("]
            if token == "defined":
                name = "".join(_arguments(rest)[0] if called else [rest.pop()] if rest else [])
                known = self.is_defined(name)
                done.append(DEFINED + name if known is None else str(int(known)))
            elif token == "__has_include" and called:
                known = self.has_header("".join(_arguments(rest)[0]).strip('<">'))
                done.append(OPAQUE if known is None else str(int(known)))
            elif token.isidentifier():
                macro = None if token in active else self.definition(token, called)
                arguments = _arguments(rest) if called else []
                if macro:
                    done += self._replace(macro, arguments, active)
                else:
                    done.append(OPAQUE if called else self.otherwise(token))
            else:
                done.append(token)
        return done

    def _replace(
        self, macro: Macro, arguments: list[list[str]], active: tuple[str, ...]
    ) -> list[str]:
        parameters = macro.parameters or ()
        if len(parameters) != len(arguments) and (parameters or arguments != [[]]):
            return [OPAQUE]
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
