"""The findings of the checks, as SARIF 2.1.0."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from cudnn_matrix.analysis.findings import RULES, Finding

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def as_sarif(findings: Sequence[Finding], root: Path) -> str:
    rules = [
        {"id": rule, "shortDescription": {"text": RULES[rule]}}
        for rule in sorted({each.rule for each in findings})
    ]
    run = {
        "tool": {"driver": {"name": "cudnn-matrix", "rules": rules}},
        "originalUriBaseIds": {"ROOT": {"uri": root.resolve().as_uri().removesuffix("/") + "/"}},
        "results": [_result(each) for each in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding) -> dict[str, object]:
    artifact = {"uri": quote(os.fsencode(finding.path)), "uriBaseId": "ROOT"}
    if os.path.isabs(finding.path):
        artifact = {"uri": Path(finding.path).as_uri()}
    region = {"region": {"startLine": finding.line}} if finding.line else {}
    parts = (finding.message, " -> ".join(finding.chain), finding.remedy)
    properties = {"symbol": finding.symbol, "cudnn": finding.cudnn}
    return {
        "ruleId": finding.rule,
        "level": finding.level,
        "message": {"text": "\n".join(filter(None, parts))},
        "locations": [{"physicalLocation": {"artifactLocation": artifact, **region}}],
        "properties": {key: value for key, value in properties.items() if value},
    }
