"""The rule `leaked-macro`: no header relies on its includer for glog's or gflags' macros."""

import re
from collections import defaultdict
from collections.abc import Iterator

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import Source
from cudnn_matrix.hygiene.forbidden import direct_includes, is_vendored

MACROS = {
    "glog": r"(?:D|P|SYS|V|DV|RAW_|RAW_V|RAW_D)?LOG(?:_IF)?(?:_EVERY_[NT]|_FIRST_N)?"
    r"|VLOG_IS_ON|D?LOG_ASSERT|LOG_(?:AT_LEVEL|STRING|TO_SINK|TO_STRING)|(?:P|RAW_|RAW_D)CHECK"
    r"|D?CHECK(?:_(?:EQ|NE|L[ET]|G[ET]|NOTNULL|STR(?:CASE)?(?:EQ|NE)|DOUBLE_EQ|NEAR|ERR))?",
    "gflags": r"DE(?:CLARE|FINE)_(?:bool|u?int(?:32|64)|double|string)|DEFINE_validator",
}
# Other libraries have macros of the same names.
_LOOKALIKES = re.compile(r"absl/log/|catch2?[/.]|doctest|loguru|easylogging|plog/|g3log/|dmlc/")
_NOT_A_USE = re.compile(r"(?:\.|->|::|\b(?:void|bool|int|auto|static|inline))\s*$")


def leaked_macros(tree: Tree, libraries: tuple[str, ...]) -> Iterator[Finding]:
    definers: dict[str, list[Source]] = defaultdict(list)
    for source in tree.sources.values():
        for macro in source.macros:
            if macro.body is not None:
                definers[macro.name].append(source)
    lookalikes = [
        source
        for source, includes in tree.includes.items()
        if any(not target and _LOOKALIKES.search(each.name) for each, target in includes)
    ]
    for library in MACROS.keys() & libraries:
        pattern = re.compile(rf"\b({MACROS[library]})\s*\(")
        supplied = tree.reaching([*direct_includes(tree, library), *lookalikes])
        users: dict[str, dict[Source, int]] = defaultdict(dict)
        for header in tree.headers:
            if header not in supplied and not is_vendored(tree, header, libraries):
                for name, line in _uses(header, pattern):
                    users[name].setdefault(header, line)
        for name, lines in users.items():
            message = f"uses {library}'s {name}, which neither it nor what it includes defines"
            for header in lines.keys() - tree.reaching(definers[name]):
                path = tree.name(header)
                yield Finding(path, lines[header], "leaked-macro", message, symbol=name)


def _uses(header: Source, pattern: re.Pattern[str]) -> Iterator[tuple[str, int]]:
    # The pattern is slow to search for, and few headers come near it.
    if not any(word in header.code for word in ("LOG", "CHECK", "DECLARE_", "DEFINE_")):
        return
    # A header that asks whether a macro is defined, or has a parameter of that name, needs none.
    exempt = {name for each in header.branches for name in re.findall(r"\w+", each.condition)}
    exempt |= {name for macro in header.macros for name in macro.parameters or ()}
    uses = []
    for line in header.lines():
        for number, match in line.matches(pattern):
            if _NOT_A_USE.search(line.text[max(0, match.start() - 16) : match.start()]):
                exempt.add(match[1])
            uses.append((match[1], number))
    yield from (use for use in uses if use[0] not in exempt)
