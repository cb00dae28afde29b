"""The note `macro-collision`: a public header takes a name that glog or gflags defines too."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.analysis.includes import Tree, closure
from cudnn_matrix.analysis.source import Macro, Source
from cudnn_matrix.hygiene.forbidden import direct_includes, is_vendored
from cudnn_matrix.hygiene.leaked_macros import MACROS

RULE = "macro-collision"
_SHOWN = 3


def macro_collisions(
    tree: Tree, public: Collection[Path], libraries: tuple[str, ...]
) -> Iterator[Finding]:
    """One note for each header and library."""
    exposed = _exposed(tree, public)
    for library in MACROS.keys() & libraries:
        pattern = re.compile(MACROS[library])
        has_it = direct_includes(tree, library)
        for header in exposed:
            macros = _left_defined(header, pattern, has_library=header in has_it)
            if macros and not is_vendored(tree, header, libraries):
                names = ", ".join(each.name for each in macros[:_SHOWN])
                names += f" and {len(macros) - _SHOWN} more" if macros[_SHOWN:] else ""
                message = (
                    f"defines {names}, as {library} does, so the two collide in a program that "
                    "includes both; give the project's own a prefix"
                )
                first = macros[0]
                yield Finding(tree.name(header), first.line, RULE, message, (), "note", first.name)


def _exposed(tree: Tree, folders: Collection[Path]) -> set[Source]:
    """What the public headers bring with them. If none is declared, folders' names decide."""
    public = [h for h in tree.headers if any(h.path.is_relative_to(each) for each in folders)]
    if not folders:
        public = [h for h in tree.headers if "include" in Path(tree.root.name, tree.name(h)).parts]
    reached = closure(public, lambda each: (target for _, target in tree.includes[each]))
    return reached.intersection(tree.own)


def _left_defined(header: Source, pattern: re.Pattern[str], *, has_library: bool) -> list[Macro]:
    defined: dict[str, Macro] = {}
    for macro in header.macros:
        if not pattern.fullmatch(macro.name):
            continue
        # Beside the library itself, a conditional definition fills a gap in it.
        fills_gap = has_library and macro.branch and "defined" in macro.branch.condition
        if macro.body is None:
            defined.pop(macro.name, None)
        elif not fills_gap:
            defined.setdefault(macro.name, macro)
    return list(defined.values())
