"""Which parts of a script a release of cuDNN reaches, by the script's tests of its version."""

import re
from dataclasses import dataclass, replace

from cudnn_matrix.analysis.source import Branch
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.expression import COMPARISONS, OPAQUE, TooComplexError, evaluate
from cudnn_matrix.scan.scripts import ATTEMPT, Script

# The switches by which a project asks whether cuDNN is used at all.
USES_CUDNN = re.compile(r"\w*(?:USE|WITH|HAVE|ENABLE)_CUD(?:NN|A)|CUD(?:NN|A)(?:_FOUND)?", re.I)

_SIGNS = {
    **{sign: sign for sign in COMPARISONS},
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "-lt": "<",
    "-le": "<=",
    "-gt": ">",
    "-ge": ">=",
    "-eq": "==",
    "-ne": "!=",
    "=": "==",
}
# What leaves a value as it is, in the order in which it is taken off.
_WRAPPERS = {
    r"\$[({](\w+)[)}]": r"\1",
    r"""["'$]|\[+\s|\s\]+|\btest\b|\bthen\b|\(\)|\.to_int\b""": " ",
    r"\.version_compare\(([^()]*)\)": r" \1",
    r"\b(?:int|(?:\w+\.)*(?:parse|\w*Version))\(([^()]*)\)": r"\1",
    r"\((\d+), *(\d*)(?:, *(\d+))?\)": r"\1.\2.\3",
}
_LOGIC = {"and": "&&", "-a": "&&", "or": "||", "-o": "||", "not": "!"}
_LOGICAL = re.compile(r"(&&|\|\||[()]|!(?!=)|\b(?:and|or|not)\b|(?<=\s)-[ao]\b)", re.I)
_COMPARISON = re.compile(r"([\w.]+)\s*([<>=!]=?|\s[-a-z_]+\s)\s*(\d{1,9}(?:\.\d{1,9})*)\.*")
_VERSION = re.compile(r"cudnn[\w.]{0,40}(?:ver|major|minor|patch)|(?:version|major)_?cudnn")
_NOT_CUDNNS = re.compile(r"front|_fe_|cudart|find_version|required|min_|max_|minimum|maximum")
# Other ways to tell releases apart: by their files, by a switch, and by their CUDA.
_TELLS_APART = re.compile(r"cudnn(?:_?v?\d|_\w+\.(?:so|h)|\.so\.\d)|cuda[\w.]{0,40}(?:ver|major)")
_IS_SET = re.compile(r"(not )?(defined )?[\"${]*\w+[}\"]*")
_STORED = re.compile(r"string\s*\(\s*compare\s+(\w+)\s+(\S+)\s+(\S+)\s+(\w+)\s*\)")


@dataclass(frozen=True)
class Reach:
    dead: bool = False
    # It hangs on something about the release that could not be decided.
    unsure: bool = False
    # The release's version alone leads into this very branch.
    chosen: bool = False


class Choices:
    def __init__(self, script: Script, api: Api) -> None:
        self.script, self._api = script, api
        self._stored = {
            m[4]: f"{m[2]} {m[1]} {m[3]}" for m in _STORED.finditer(script.code.lower())
        }
        # For each branch: its own reach, and that of the next branch of its `if`.
        self._reaches: dict[Branch | None, tuple[Reach, Reach]] = {None: (Reach(), Reach())}

    def at(self, offset: int) -> Reach:
        return self.of(self.script.branch_at(offset))

    def of(self, branch: Branch | None) -> Reach:
        unknown, current = [], branch
        while current and current not in self._reaches:
            unknown.append(current)
            current = current.previous or current.parent
        for each in reversed(unknown):
            before = self._reaches[each.previous or each.parent][each.previous is not None]
            self._reaches[each] = self._split(before, each.condition.lower())
        return self._reaches[branch][0]

    def _split(self, before: Reach, condition: str) -> tuple[Reach, Reach]:
        if not condition:
            return before, before
        condition = re.sub(r"\w+", lambda name: self._stored.get(name[0], name[0]), condition)
        versioned = bool(_VERSION.search(condition)) and not _IS_SET.fullmatch(condition)
        value = self._value(condition)
        if value is None:
            unsure = versioned or condition == ATTEMPT or bool(_TELLS_APART.search(condition))
            return (Reach(before.dead, before.unsure or unsure),) * 2
        taken, left_out = replace(before, chosen=versioned), Reach(dead=True)
        return (taken, left_out) if value else (left_out, taken)

    def _value(self, condition: str) -> bool | None:
        for wrapper, inner in _WRAPPERS.items():
            condition = re.sub(wrapper, inner, f" {condition} ")
        pieces = (each.strip() for each in _LOGICAL.split(condition))
        tokens = [
            _LOGIC.get(each, each)
            if _LOGICAL.fullmatch(each) or each in _LOGIC
            else self._test(each)
            for each in pieces
            if each
        ]
        try:
            value, _ = evaluate(tokens)
        except TooComplexError:
            return None
        return bool(value) if isinstance(value, int) else None

    def _test(self, text: str) -> str:
        if USES_CUDNN.fullmatch(text):
            return "1"
        if not (match := _COMPARISON.fullmatch(text)):
            return OPAQUE
        name, word, parts = match[1], match[2].strip(), tuple(map(int, match[3].split(".")))
        sign = _SIGNS.get(word.removeprefix("version_").removeprefix("str"))
        if not sign or not _VERSION.search(name) or _NOT_CUDNNS.search(name):
            return OPAQUE
        version = self._api.version
        part = next((n for n, each in enumerate(("major", "minor", "patch")) if each in name), None)
        if part is not None:
            version = version[part : part + 1]
        elif parts[0] >= 1000:
            version = (self._api.number,)
        elif parts[0] >= 20:
            return OPAQUE
        if not word.startswith("version_"):
            version = version[: len(parts)]
        return str(int(COMPARISONS[sign]((*version, 0, 0)[:3], (*parts, 0, 0)[:3])))
