"""Which releases had each of cuDNN's names, so that a scan needs one release's headers only.

`python -m cudnn_matrix.scan.history` writes history.txt anew, from the real headers of
every release that the registries offer.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

from cudnn_matrix.project.config import Project
from cudnn_matrix.scan.api import Api, read_api
from cudnn_matrix.sdk.headers import release_headers
from cudnn_matrix.sdk.model import Version, dotted, parse_version
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.errors import CannotRunError

_FILE = Path(__file__).with_suffix(".txt")

# The first and the last release of an unbroken run.
Span = tuple[Version, Version]


@cache
def history() -> Mapping[str, Sequence[Span]]:
    spans: dict[str, list[Span]] = defaultdict(list)
    for paragraph in _FILE.read_text().split("\n\n")[1:]:
        first, _, last, *names = paragraph.split()
        for name in names:
            spans[name].append((parse_version(first) or (), parse_version(last) or ()))
    return dict(spans)


def _written(apis: Iterable[Api]) -> str:
    ordered = sorted(apis, key=lambda api: api.version)
    names: dict[Span, list[str]] = defaultdict(list)
    for name in sorted({name for api in ordered for name in api.names}):
        for present, run in groupby(ordered, key=lambda api: name in api.names):
            if present:
                versions = [api.version for api in run]
                names[versions[0], versions[-1]].append(name)
    paragraphs = [
        "\n".join([f"{dotted(first)} to {dotted(last)}", *names[first, last]])
        for first, last in sorted(names)
    ]
    return "\n\n".join([f"# Written by history.py, from {len(ordered)} releases.", *paragraphs])


def main() -> None:
    provider = Provider(Project.around(Path.cwd()))
    offer = provider.catalog.offer()
    if offer.problems:
        raise CannotRunError("\n".join(offer.problems))
    stored = provider.stored()
    cheapest_last = sorted(
        offer.releases, key=lambda r: (r in stored, offer.releases[r][0].registry == "pypi", r.cuda)
    )
    releases = {release.version[:3]: release for release in cheapest_last}.values()
    apis = [read_api(release_headers(provider, release)) for release in releases]
    _FILE.write_text(_written(apis) + "\n")


if __name__ == "__main__":
    main()
