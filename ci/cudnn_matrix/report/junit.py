"""A result as JUnit XML: a suite for each lane, and a case for each check."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cudnn_matrix.release.results import Results, Status, Step
from cudnn_matrix.release.verdict import checks

_TAGS = {Status.PASSED: None, Status.FAILED: "failure", Status.SKIPPED: "skipped"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def junit(results: Results) -> str:
    groups: dict[str, list[Step]] = {}
    for each in checks(results):
        groups.setdefault(each.group, []).append(each.step)
    root = Element("testsuites", name=results.task)
    for group, steps in groups.items():
        tags = [_TAGS.get(step.status, "error") for step in steps]
        counts = Counter(tags)
        totals = {"failures": "failure", "errors": "error", "skipped": "skipped"}
        suite = SubElement(root, "testsuite", name=group, tests=str(len(steps)))
        suite.attrib |= {name: str(counts[tag]) for name, tag in totals.items()}
        for step, tag in zip(steps, tags, strict=True):
            case = SubElement(suite, "testcase", classname=group, name=step.name)
            if tag:
                SubElement(case, tag, type=step.status, message=step.detail).text = step.log
            else:
                SubElement(case, "system-out").text = step.detail
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode")) + "\n"
