"""The source files that a build script compiles only for other releases of cuDNN."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from cudnn_matrix.analysis.source import Source
from cudnn_matrix.scan.choices import Choices

_FILE = re.compile(r"(?<![\w./-])[\w./-]+\.(?:c|cc|cpp|cxx|cu)\b(?!\.)")
_REMOVAL = re.compile(r"(REMOVE_ITEM|EXCLUDE|filter-out|\.remove\()[^)]*\Z")


def left_out(
    sources: Iterable[Source], scripts: Collection[Choices], texts: Mapping[Path, str]
) -> set[Source]:
    """`texts` are those of all scripts, and `scripts` those that mention cuDNN."""
    mentions: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for choices in scripts:
        commands = choices.script.commands
        for file in _FILE.finditer(commands):
            reach = choices.at(file.start())
            removes = _REMOVAL.search(commands, max(0, file.start() - 500), file.start())
            ending = "/" + file[0].lstrip("./")
            mentions[Path(ending).name].append((ending, reach.chosen if removes else reach.dead))
    read = {choices.script.path for choices in scripts}
    others = [text for path, text in texts.items() if path not in read]

    def is_left_out(path: Path) -> bool:
        verdicts = [out for ending, out in mentions[path.name] if str(path).endswith(ending)]
        return bool(verdicts) and all(verdicts) and not any(path.name in text for text in others)

    return {source for source in sources if is_left_out(source.path)}
