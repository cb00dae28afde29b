"""ci/hygiene-baseline.json: the findings that a project had when it took up the tool."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.hygiene.since import identity
from cudnn_matrix.system.errors import CannotRunError

BASELINE = Path("ci/hygiene-baseline.json")


class _Known(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    rule: str
    text: str
    count: Annotated[int, msgspec.Meta(ge=1)]


class _Baseline(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    findings: list[_Known]


def baseline_text(findings: Iterable[Finding]) -> bytes:
    counts = Counter(identity(each.path, each) for each in findings if each.level == "error")
    known = [_Known(*key, count) for key, count in sorted(counts.items())]
    return msgspec.json.format(msgspec.json.encode(_Baseline(1, known))) + b"\n"


def beyond_baseline(root: Path, findings: Iterable[Finding]) -> list[Finding]:
    path = root / BASELINE
    if not path.exists():
        return list(findings)
    try:
        stored = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Baseline)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise CannotRunError(f"cannot read {path}: {error}") from error
    left = Counter({(each.path, each.rule, each.text): each.count for each in stored.findings})
    new = []
    for finding in findings:
        left[key := identity(finding.path, finding)] -= 1
        if left[key] < 0:
            new.append(finding)
    return new
