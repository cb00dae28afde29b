"""The rule `forbidden-include`: no header reaches a forbidden library, by any chain."""

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from cudnn_matrix.checks.findings import Finding, library_of, shown
from cudnn_matrix.checks.includes import Include, Tree, read_includes

RULE = "forbidden-include"


def reaches(path: str, line: int, library: str, chain: tuple[str, ...]) -> Finding:
    return Finding(path, line, RULE, f"reaches {library}, which headers must not include", chain)


def forbidden_includes(root: Path, tree: Tree, libraries: tuple[str, ...]) -> Iterator[Finding]:
    """One finding for each header and library, with the shortest chain."""
    # A copy of the library within the tree may include itself.
    own = [h for h in tree.headers if not library_of(f"{shown(h.parent, root)}/_", libraries)]
    includers: dict[Path, list[tuple[Path, Include]]] = defaultdict(list)
    direct: dict[str, dict[Path, Include]] = defaultdict(dict)
    pending, seen = deque(own), set(own)
    while pending:
        path = pending.popleft()
        for include in read_includes(path):
            target = tree.resolve(include, path)
            library = library_of(include.name, libraries)
            # A header of the project's own that is merely named glog.h is judged by its text.
            if library and not (target in seen and Path(include.name).stem == library):
                direct[library].setdefault(path, include)
            elif target:
                includers[target].append((path, include))
                if target not in seen:
                    seen.add(target)
                    pending.append(target)

    for library, sources in direct.items():
        # Breadth first, backwards from the library, so the first chain found is the shortest.
        found: dict[Path, Finding] = {
            path: reaches(shown(path, root), each.line, library, (shown(path, root), each.name))
            for path, each in sources.items()
        }
        pending = deque(found)
        while pending:
            included = pending.popleft()
            for path, include in includers[included]:
                if path not in found:
                    name = shown(path, root)
                    found[path] = reaches(
                        name, include.line, library, (name, *found[included].chain)
                    )
                    pending.append(path)
        yield from (found[header] for header in own if header in found)
