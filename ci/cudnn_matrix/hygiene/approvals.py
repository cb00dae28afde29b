"""Takes approved findings away, and reports the approvals that no longer match one."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.analysis.includes import read_text
from cudnn_matrix.project.config import CONFIG, Approval, Project


def unapproved(
    project: Project, findings: Iterable[Finding], rules_run: Collection[str]
) -> list[Finding]:
    approvals = project.matrix.hygiene.approvals
    by_rule: dict[str, list[Approval]] = defaultdict(list)
    for approval in approvals:
        by_rule[approval.rule].append(approval)
    left, used = [], set()
    for finding in findings:
        matching = [each for each in by_rule[finding.rule] if _covers(each, finding)]
        used.update(matching)
        if not matching:
            left.append(finding)
    stale = [each for each in approvals if each.rule in rules_run and each not in used]
    return left + [_stale(project, each) for each in stale]


def _covers(approval: Approval, finding: Finding) -> bool:
    wanted = " ".join(approval.contains.split())
    return fnmatchcase(finding.path, approval.path) and wanted in (finding.code or finding.message)


def _stale(project: Project, approval: Approval) -> Finding:
    # tomllib keeps no positions.
    lines = enumerate(read_text(project.root / CONFIG).split("\n"), start=1)
    line = next((n for n, text in lines if (approval.contains or approval.path) in text), 1)
    what = f"{approval.rule} in {approval.path}"
    if approval.contains:
        what += f" with '{approval.contains}'"
    message = f"{approval.approved_by}'s approval of {what} matches nothing: remove it"
    return Finding(str(CONFIG), line, "stale-approval", message)
