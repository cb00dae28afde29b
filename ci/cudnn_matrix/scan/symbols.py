"""The rule `missing-symbol`, and its notes on what is deprecated."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from cudnn_matrix.analysis.binaries import Binary
from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import Line, Source
from cudnn_matrix.scan.api import NAME, Api
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.history import history
from cudnn_matrix.scan.replacements import replacement
from cudnn_matrix.sdk.model import dotted

RULE = "missing-symbol"

_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)")
_DEFINITION = re.compile(
    r"""\b(?P<function>cudnn\w+) \s*\( (?:[^(){};]|\([^(){};]*\))*+ \) [\s\w]*+ (?:->[\s\w:]*+)? \{
      | \b(?:using(?=\s+\w+\s*=)|struct|class|union) \s+ (?P<type>cudnn\w+)
      | \btypedef\b (?:[^;{}]|\{[^{}]*\}){1,2000}? \b(?P<alias>cudnn\w+) \s*;
      | \bconst(?:expr)?\s+ [\w:\s]{1,80}? \b(?P<constant>CUDNN_\w+) \s*=
      | \benum\b [\w\s:]{0,200} \{ (?P<enumerators>[^{}]*) \}""",
    re.X,
)
# Within an enum or a typedef: the enumerators and the tag.
_DECLARED = re.compile(r"(?:[{,](?=\s*\w+\s*[,=}])|\benum(?: class)?\b|\bstruct\b)\s*(\w+)")
# A port gives cuDNN's names to another library's functions, which mends nothing for cuDNN.
_OTHER_VENDOR = re.compile(r"\b(miopen|hip|mudnn)", re.I)


@dataclass(frozen=True)
class _Use:
    source: Source
    line: int
    name: str
    # The macro in whose body it stands.
    macro: str | None


def finding_for(path: str, line: int, name: str, api: Api) -> Finding:
    version, advice = dotted(api.version), replacement(name, api)
    if name in api.names:
        message = f"{name} is deprecated in cuDNN {version}" + (f"; {advice}" if advice else "")
        return Finding(path, line, "deprecated-symbol", message, (), "note", name, version)
    spans = history().get(name, ())
    message = f"{name} is not in cuDNN {version}"
    if earlier := [last for first, last in spans if first < api.version]:
        advice = advice or "no replacement is known"
        message += f"; the last release that had it is {dotted(max(earlier))}; {advice}"
    elif spans:
        message += f"; the first release that has it is {dotted(spans[0][0])}; guard its use"
    return Finding(path, line, RULE, message, symbol=name, cudnn=version)


def source_symbols(
    tree: Tree, sources: Sequence[Source], guards: Guards, api: Api, others: Collection[str]
) -> Iterator[Finding]:
    """`others` are the names of releases that the history may be too old to know."""
    wanted = {*history(), *others} - api.names | api.deprecated
    uses: list[_Use] = []
    own: dict[Source | None, set[str]] = defaultdict(set)
    for source in sources:
        if wanted.isdisjoint(NAME.findall(source.code)):
            continue
        lines = list(guards.live_lines(source))
        for name, shared in _defined(source, lines):
            own[None if shared else source].add(name)
        for line in lines:
            macro = _DEFINE.match(line.text)
            uses += [
                _Use(source, number, match[0], macro[1] if macro else None)
                for number, match in line.matches(NAME)
                if match[0] in wanted and not (macro and match.start() == macro.start(1))
            ]
    idle = _expanded_only_in_dead_code(tree, guards, {use.macro for use in uses if use.macro})
    noted = set()
    for use in uses:
        if use.macro in idle or use.name in own[None] or use.name in own[use.source]:
            continue
        if (use.source, use.name) not in noted:
            yield finding_for(tree.name(use.source), use.line, use.name, api)
        if use.name in api.deprecated:
            noted.add((use.source, use.name))


def _defined(source: Source, lines: Sequence[Line]) -> Iterator[tuple[str, bool]]:
    """The names that a file defines itself, and whether other files can use them."""
    code = []
    for line in lines:
        if not (macro := _DEFINE.match(line.text)):
            code.append(line.text)
        elif not _OTHER_VENDOR.search(line.text):
            yield macro[1], source.is_header
    text = "\n".join(code)
    for match in _DEFINITION.finditer(text):
        before = text[max(0, match.start() - 80) : match.start()].rpartition(";")[2]
        if match["enumerators"] is not None:
            yield from ((name, source.is_header) for name in _DECLARED.findall(match[0]))
        elif match["function"]:
            # `if (x) cudnnF(y) else {` and the like have no return type before the name.
            if re.search(r"[\w*&>]\s*$", before) and f"::{match['function']}" not in text:
                yield match["function"], source.is_header or "static" not in before
        elif not _OTHER_VENDOR.search(match[0]):
            yield match["type"] or match["alias"] or match["constant"], source.is_header
            yield from ((name, source.is_header) for name in _DECLARED.findall(match[0]))


def _expanded_only_in_dead_code(tree: Tree, guards: Guards, macros: set[str]) -> set[str]:
    """A list of names for dlsym may stand unguarded, and be expanded under a guard."""
    mentioned, live = set(), set()
    for source in tree.own if macros else ():
        if macros.isdisjoint(re.findall(r"\w+", source.code)):
            continue
        for line in source.lines():
            defined = _DEFINE.match(line.text)
            names = macros.intersection(
                re.findall(r"\w+", line.text[defined.end() if defined else 0 :])
            )
            mentioned |= names
            if names and guards.is_live(source, line.branch):
                live |= names
    return mentioned - live


def binary_symbols(binary: Binary, api: Api) -> Iterator[Finding]:
    version, major = dotted(api.version), api.version[0]
    sonames = [name for name in binary.needed if re.fullmatch(r"libcudnn\w*\.so\.\d+.*", name)]
    for name in sonames:
        if name.split(".")[2] != str(major):
            message = f"needs {name}, but cuDNN {version} is libcudnn.so.{major}; build it again"
            yield Finding(binary.name, 1, RULE, message, symbol=name, cudnn=version)
    for symbol in binary.symbols:
        name = symbol.name
        is_cudnns = name in history() and not symbol.defined and not symbol.weak
        if is_cudnns and (name not in api.names or name in api.deprecated):
            yield finding_for(binary.name, 1, name, api)
