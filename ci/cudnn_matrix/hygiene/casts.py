"""The rule `const-cast`."""

import re
from collections.abc import Iterator

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.hygiene.forbidden import is_vendored

_CAST = re.compile(r"\bconst_cast\b")
_MAX_CODE = 200


def const_casts(tree: Tree, libraries: tuple[str, ...]) -> Iterator[Finding]:
    for source in tree.own:
        if "const_cast" in source.code and not is_vendored(tree, source, libraries):
            name, written = tree.name(source), tree.read(source.path).split("\n")
            for number in {n for line in source.lines() for n, _ in line.matches(_CAST)}:
                code = " ".join(written[number - 1].split())[:_MAX_CODE]
                yield Finding(name, number, "const-cast", "const_cast has no approval", code=code)
