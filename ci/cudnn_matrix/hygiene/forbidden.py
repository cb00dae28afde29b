"""The rule `forbidden-include`: no header reaches a forbidden library, by any chain."""

import os
from collections import deque
from collections.abc import Iterator

from cudnn_matrix.analysis.findings import Finding, library_of
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import Include, Source

RULE = "forbidden-include"
# A longer chain keeps its two ends, so that the report does not grow with the square of a tree.
_MAX_CHAIN = 64


def reaches(path: str, line: int, library: str, chain: tuple[str, ...]) -> Finding:
    return Finding(path, line, RULE, f"reaches {library}, which headers must not include", chain)


def is_vendored(tree: Tree, source: Source, libraries: tuple[str, ...]) -> bool:
    return library_of(os.path.dirname(tree.name(source)) + "/_", libraries) is not None


def direct_includes(tree: Tree, library: str) -> dict[Source, Include]:
    """The files that name one of the library's headers themselves."""
    found: dict[Source, Include] = {}
    for source, includes in tree.includes.items():
        for include, target in includes:
            # A header of the project's own that is merely named glog.h is judged by its text.
            named = library_of(tree.name(target) if target else include.name, (library,))
            if named and (not target or "." in library or is_vendored(tree, target, (library,))):
                found.setdefault(source, include)
    return found


def forbidden_includes(tree: Tree, libraries: tuple[str, ...]) -> Iterator[Finding]:
    """One finding for each header and library, with the shortest chain."""
    # A copy of the library within the tree may include itself.
    own = [header for header in tree.headers if not is_vendored(tree, header, libraries)]
    for library in libraries:
        # Breadth first, backwards from the library, so the first chain found is the shortest.
        found = {
            source: reaches(tree.name(source), each.line, library, (tree.name(source), each.name))
            for source, each in direct_includes(tree, library).items()
        }
        pending = deque(found)
        while pending:
            included = pending.popleft()
            rest = found[included].chain
            if len(rest) >= _MAX_CHAIN:
                rest = (rest[0], "...", *rest[3 - _MAX_CHAIN :])
            for source, include in tree.includers[included]:
                if source not in found:
                    name = tree.name(source)
                    found[source] = reaches(name, include.line, library, (name, *rest))
                    pending.append(source)
        yield from (found[header] for header in own if header in found)
