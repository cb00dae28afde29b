"""The findings of the checks, as JSON, and the summary of a scan."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from cudnn_matrix.analysis.findings import Finding, tally
from cudnn_matrix.sdk.model import dotted

if TYPE_CHECKING:
    from cudnn_matrix.scan.run import Scan


def as_json(findings: Sequence[Finding], **others: object) -> str:
    """`chain` holds at least the file itself. Other fields are left out where they are empty."""
    records = [
        {key: value for key, value in asdict(each).items() if value != ""}
        | {"chain": each.chain or [each.path]}
        for each in findings
    ]
    return json.dumps({"findings": records, **others}, indent=2)


def scan_summary(result: "Scan") -> str:
    return (
        f"Scan for cuDNN {', '.join(map(dotted, result.releases))}: {result.files} files and "
        f"{result.libraries} libraries read, {result.unresolved_includes} includes unresolved, "
        + tally(result.findings)
    )
