"""The findings of the checks, as compiler-style lines and JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from cudnn_matrix.checks.findings import Finding, errors
from cudnn_matrix.sdk.model import dotted

if TYPE_CHECKING:
    from cudnn_matrix.checks.hygiene import Hygiene
    from cudnn_matrix.checks.scan.run import Scan


def as_text(findings: Sequence[Finding], summary: str) -> str:
    lines = []
    for each in findings:
        place = f"{each.path}:{each.line}" if each.line else each.path
        lines.append(f"{place}: {each.level}: {each.message} [{each.rule}]")
        chain = " -> ".join(each.chain) if each.chain[1:] else ""
        remedy = each.remedy and f"remedy: {each.remedy}"
        lines += [f"    {detail}" for detail in (chain, each.code, remedy) if detail]
    return "\n".join([*lines, summary])


def as_json(findings: Sequence[Finding], **others: object) -> str:
    """`chain` holds at least the file itself. Other fields are left out where they are empty."""
    records = [
        {key: value for key, value in asdict(each).items() if value != ""}
        | {"chain": each.chain or [each.path]}
        for each in findings
    ]
    return json.dumps({"findings": records, **others}, indent=2)


def tally(findings: Sequence[Finding]) -> str:
    return f"findings: {errors(findings)}, notes: {len(findings) - errors(findings)}"


def hygiene_summary(result: "Hygiene") -> str:
    facts = []
    if result.headers or not result.libraries:
        facts += [
            f"{result.headers} headers read",
            f"{result.public_headers} public ones compiled alone",
            f"{result.unresolved_includes} includes unresolved",
        ]
    if result.libraries:
        unchecked = "" if result.exports_checked else " (not their exports: no namespace is set)"
        facts.append(f"{result.libraries} libraries read{unchecked}")
    return f"Hygiene: {', '.join(facts)}, {tally(result.findings)}"


def hygiene(result: "Hygiene") -> str:
    return as_text(result.findings, hygiene_summary(result))


def scan_summary(result: "Scan") -> str:
    return (
        f"Scan for cuDNN {', '.join(map(dotted, result.releases))}: {result.files} files and "
        f"{result.libraries} libraries read, {result.unresolved_includes} includes unresolved, "
        + tally(result.findings)
    )
