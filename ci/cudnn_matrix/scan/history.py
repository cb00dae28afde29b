"""Which releases had each of cuDNN's names and files, so that a scan needs one release only.

`python -m cudnn_matrix.scan.history` writes history.txt and files.txt anew, from the real
packages of every release that the registries offer. With `files`, it writes the second alone.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

from cudnn_matrix.project.config import Project
from cudnn_matrix.scan.api import read_api
from cudnn_matrix.sdk.headers import file_names, release_headers
from cudnn_matrix.sdk.model import Version, dotted, parse_version
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.errors import CannotRunError

_NAMES = Path(__file__).with_name("history.txt")
_FILES = Path(__file__).with_name("files.txt")
# Wheels hold each header twice, once with a suffix such as _v9.
_FILE = re.compile(r"include/(cudnn[a-z_]*\.h)$|lib/(libcudnn\w*)\.so")

# The first and the last release of an unbroken run.
Span = tuple[Version, Version]


def history() -> Mapping[str, Sequence[Span]]:
    """Functions, types, enumerators and macros."""
    return _read(_NAMES)


def file_history() -> Mapping[str, Sequence[Span]]:
    """Headers such as cudnn_ops.h, and libraries such as libcudnn_ops."""
    return _read(_FILES)


@cache
def files_of(version: Version) -> frozenset[str]:
    """A release that the table lacks is taken to be like its nearest relative."""
    ends = sorted({end for spans in file_history().values() for span in spans for end in span})
    family = [each for each in ends if each[0] == version[0]] or ends
    like = max((each for each in family if each <= version), default=family[0])
    spans = file_history().items()
    return frozenset(name for name, runs in spans if any(a <= like <= b for a, b in runs))


@cache
def _read(table: Path) -> Mapping[str, Sequence[Span]]:
    spans: dict[str, list[Span]] = defaultdict(list)
    for paragraph in table.read_text().split("\n\n")[1:]:
        first, _, last, *names = paragraph.split()
        for name in names:
            spans[name].append((parse_version(first) or (), parse_version(last) or ()))
    return dict(spans)


def _write(table: Path, releases: Mapping[Version, Collection[str]]) -> None:
    names: dict[Span, list[str]] = defaultdict(list)
    for name in sorted({name for each in releases.values() for name in each}):
        for present, run in groupby(sorted(releases), key=lambda each: name in releases[each]):
            if present:
                versions = list(run)
                names[versions[0], versions[-1]].append(name)
    paragraphs = [
        "\n".join([f"{dotted(first)} to {dotted(last)}", *names[first, last]])
        for first, last in sorted(names)
    ]
    heading = f"# Written by history.py, from {len(releases)} releases."
    table.write_text("\n\n".join([heading, *paragraphs]) + "\n")


def files_among(paths: Iterable[str]) -> set[str]:
    return {file[1] or file[2] for path in paths if (file := _FILE.search(path))}


def main(files_only: bool) -> None:
    provider = Provider(Project.around(Path.cwd()))
    offer = provider.catalog.offer()
    if offer.problems:
        raise CannotRunError("\n".join(offer.problems))
    stored = provider.stored()
    cheapest_last = sorted(
        offer.releases, key=lambda r: (r in stored, offer.releases[r][0].registry == "pypi", r.cuda)
    )
    releases = {release.version[:3]: release for release in cheapest_last}
    files = {
        version: files_among(path for each in offer.releases[release] for path in file_names(each))
        for version, release in releases.items()
    }
    _write(_FILES, files)
    if not files_only:
        apis = (read_api(release_headers(provider, release)) for release in releases.values())
        _write(_NAMES, {api.version: api.names for api in apis})


if __name__ == "__main__":
    main(sys.argv[1:] == ["files"])
