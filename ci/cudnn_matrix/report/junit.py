"""A result as JUnit XML: a suite for each lane, and a case for each check."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cudnn_matrix.release.results import Results, Status
from cudnn_matrix.release.verdict import Check, checks

_TAGS = {Status.PASSED: None, Status.FAILED: "failure", Status.SKIPPED: "skipped"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def junit(results: Results) -> str:
    groups: dict[str, list[Check]] = {}
    for each in checks(results):
        groups.setdefault(each.group, []).append(each)
    root = Element("testsuites", name=results.task)
    for group, found in groups.items():
        tags = [_TAGS.get(each.step.status, "error") for each in found]
        counts = Counter(tags)
        totals = {"failures": "failure", "errors": "error", "skipped": "skipped"}
        suite = SubElement(root, "testsuite", name=group, tests=str(len(found)))
        suite.attrib |= {name: str(counts[tag]) for name, tag in totals.items()}
        for each, tag in zip(found, tags, strict=True):
            step = each.step
            case = SubElement(suite, "testcase", classname=group, name=step.name)
            if tag:
                log = f"{step.log}\nReplay: {each.replay}" if each.replay else step.log
                SubElement(case, tag, type=step.status, message=step.detail).text = log
            else:
                SubElement(case, "system-out").text = step.detail
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode")) + "\n"
