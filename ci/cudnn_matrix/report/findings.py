"""The findings of the checks, as text and JSON."""

import json
from dataclasses import asdict

from cudnn_matrix.checks.hygiene import Hygiene


def hygiene(result: Hygiene) -> str:
    lines = []
    for each in result.findings:
        lines.append(f"{each.path}:{each.line}: error: {each.message} [{each.rule}]")
        if each.chain[1:]:
            lines.append(f"    {' -> '.join(each.chain)}")
    counts = f"{result.headers} headers read, {result.public_headers} public ones compiled alone"
    return "\n".join([*lines, f"Header hygiene: {counts}, findings: {len(result.findings)}"])


def hygiene_json(result: Hygiene) -> str:
    return json.dumps({"findings": [asdict(each) for each in result.findings]}, indent=2)
