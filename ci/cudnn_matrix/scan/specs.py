"""The ways in which people ask for a release of cuDNN, each turned into a version specifier."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudnn_matrix.sdk.model import Version, dotted

# Smaller numbers are switches, as in `make CUDNN=1`.
_RELEASE = r"(?:[5-9]|1\d)(?:\.\d+){0,3}(?!\.?\d)"
_BOUND = r"(?:[=~!<>]=|[<>=^~])\s*\d+(?:\.\d+)*(?:\.?\*)?"
_RANGE = rf"{_BOUND}(?:\s*[,|]\s*{_BOUND})*"
PACKAGE = re.compile(r"(?i:nvidia[-_]cudnn(?:[-_]jit)?[-_]cu\d+)|(?:lib)?cudnn(?:-dev)?")
VARIABLE = re.compile(r"(?i:(?:[a-z]+[_-])?cudnn[_-]?(?:ver|version|major|major_version)?)")

# By kind. Of those that overlap, the first wins.
_FORMS = [
    # Wheels, conda's archives and NVIDIA's own.
    ("package", rf"nvidia_cudnn_cu\d+-(?P<version>{_RELEASE})"),
    ("package", rf"(?:lib)?cudnn-(?P<version>{_RELEASE})(?=-\w+\.(?:conda|tar\.bz2))"),
    ("package", rf"cudnn-(?:linux|windows|local)-[\w-]+-(?P<version>{_RELEASE})"),
    ("package", rf"cudnn-[\d.]+-[a-z]\w+-\w+-v(?P<version>{_RELEASE})"),
    # Debian's and Red Hat's, and Conan's, Spack's and those of environment modules.
    ("package", rf"libcudnn\d+(?:-[a-z]+|-\d\d)*[=_-](?P<version>{_RELEASE})"),
    ("package", r"(?:libcudnn(?=\d)|cudnn(?=\d+-cuda-\d))(?P<version>[5-9]|1\d)(?![\w.])[\w-]*"),
    ("package", rf"(?<!/)cudnn[/@](?P<version>{_RELEASE})(?![/:])"),
    # pip's and conda's.
    ("package", rf"(?:{PACKAGE.pattern})\s*(\()?(?P<range>{_RANGE})(?(1)\))"),
    (
        "package",
        rf"^(?:lib)?cudnn(?:-dev)? +(?P<version>{_RELEASE})(?=(?:\.?\*)?(?: \S*[_*]\S*)?$)",
    ),
    # PyTorch's builds for conda, and JAX's, as in 0.4.23+cuda12.cudnn89.
    ("package", rf"py[\d.]+_cuda[\d.]+_cudnn(?P<version>{_RELEASE})_\d"),
    ("package", r"jaxlib[=-]+[\d.]+(?:\+|%2B)cuda\d+\.cudnn(?P<digits>[78]\d)"),
    (
        "image",
        rf"\w[\w./-]{{0,200}}:(?:[\w.${{}}-]{{0,100}}[-_])?cudnn(?P<version>{_RELEASE})(?!\w)[\w.${{}}-]*",
    ),
    (
        "variable",
        rf"(?:-D)?[A-Z_]*CUDNN_(?:VERSION|MAJOR\w*)(?: *[:?]?= *| )[\"']?(?P<version>{_RELEASE})",
    ),
    ("variable", rf"(?<=ARG )CUDNN=[\"']?(?P<version>{_RELEASE})"),
]
# Commands and tests that name a release without asking for it.
_NOT_WANTED = re.compile(
    r"(?:^|\s)(?:(?:auto)?remove|purge|uninstall|rm|grep|(?:el|else)?if)[ (][^;&|]*"
)
_PATTERNS = [(kind, re.compile(rf"(?<![\w.-]){form}")) for kind, form in _FORMS]


class Pin(NamedTuple):
    written: str
    kind: str
    # Specifiers as pip takes them, with | between alternatives.
    spec: str
    line: int = 0
    sure: bool = True

    def admits(self, version: Version) -> bool:
        """Headers do not know their fourth number, so any will do."""
        release = dotted(version)
        named = re.findall(rf"(?<![\d.]){re.escape(release)}\.\d+", self.spec)
        builds = [release, f"{release}.9999", *named]
        return any(build in SpecifierSet(s) for s in self.spec.split("|") for build in builds)

    def is_of(self, major: int) -> bool:
        """Whether it names one release of that major version."""
        return re.fullmatch(rf"=={major}\.[\d.*]+", self.spec) is not None


def pins_in(text: str) -> Iterator[tuple[int, Pin]]:
    """Each with its offset."""
    if "cudnn" not in text.lower():
        return
    text = _NOT_WANTED.sub(_spaces, text)
    for kind, pattern in _PATTERNS:
        for match in pattern.finditer(text):
            parts = match.groupdict()
            wanted = parts.get("range") or parts.get("version") or ".".join(parts["digits"])
            if spec := specifier(wanted):
                yield match.start(), Pin(re.sub("[\"']", "", match[0]), kind, spec)
        text = pattern.sub(_spaces, text)


def _spaces(match: re.Match[str]) -> str:
    return " " * len(match[0])


def specifier(text: str) -> str | None:
    """From a bare version, or a range as pip, conda or Poetry write it."""
    if bare := re.fullmatch(rf"v?({_RELEASE})(?:\.?\*|[-_+].*)?", text):
        return f"=={bare[1]}.*"
    if not re.fullmatch(_RANGE, text) or re.fullmatch(r"=+\s*[0-4]", text):
        return None
    spec = re.sub(_BOUND, _bound, text)
    try:
        return "|".join(str(SpecifierSet(each)) for each in spec.split("|"))
    except InvalidSpecifier:
        return None


def _bound(match: re.Match[str]) -> str:
    sign = match[0].rstrip("0123456789.* ")
    version = match[0].removeprefix(sign).strip(" .*")
    if sign in ("^", "~"):
        return f">={version},=={'.'.join(version.split('.')[: 1 if sign == '^' else 2])}.*"
    if sign in ("=", "==", "!="):
        return f"{sign[0]}={version}.*"
    return sign + version
