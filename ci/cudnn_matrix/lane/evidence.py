"""Reads from a test run's JUnit XML how far it got with a cuDNN."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from xml.etree import ElementTree

from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.system.errors import CannotRunError

# How a test records evidence where it cannot set a property, as under CTest.
_PRINTED = re.compile(r"^(cudnn_(?:loaded|library|executed))=(.+?)\s*$", re.M)
# How CUDA, cuDNN and the frameworks say that there is no GPU.
_NO_GPU = re.compile(
    r"no CUDA-capable device|driver version is insufficient|CUDA driver is a stub library"
    r"|cudaError(NoDevice|InsufficientDriver|StubLibrary)|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)"
    r"|CU(DNN|BLAS)_STATUS_NOT_INITIALIZED|no NVIDIA driver|No CUDA GPUs are available",
    re.I,
)
NEEDS_GPU = "failed for want of a GPU"
_NOT_RUN = ("notrun", "disabled")
_SUITES = ("testsuite", "testsuites")
# A runner that tries a test again records the earlier attempts under the last four.
_FAILURES = ("failure", "error", "flakyFailure", "flakyError", "rerunFailure", "rerunError")


class Evidence(IntEnum):
    BUILT = 1
    LOADED = 2
    EXECUTED = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass
class Outcomes:
    passed: int = 0
    failed: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    # The name of each failed test, with its last words.
    failures: list[str] = field(default_factory=list)
    # The values that passing tests recorded for each property.
    properties: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def read(cls, junit: Path, excuse_no_gpu: bool = False) -> "Outcomes":
        outcomes = cls()
        for case in _cases(junit):
            if excuse_no_gpu and _failed(case) and _NO_GPU.search(_complaint(case)):
                outcomes.skipped[NEEDS_GPU] += 1
            elif _failed(case):
                outcomes.failed += 1
                outcomes.failures.append(f"{case.get('name')}: {_last_words(case)}"[:300])
            elif case.get("status") == "disabled":
                outcomes.skipped["disabled"] += 1
            elif (skip := case.find("skipped")) is not None:
                outcomes.skipped[_skip_reason(case, skip)] += 1
            else:
                outcomes.passed += 1
                for each in case.iter("property"):
                    outcomes.properties[each.get("name", "")].add(each.get("value", ""))
                for name, value in _PRINTED.findall(case.findtext("system-out", "")):
                    outcomes.properties[name].add(value)
        return outcomes

    def note_mapped(self, cudnn: Cudnn, mapped: Iterable[Path]) -> None:
        """Where no test says which cuDNN it loaded, the files that the tests mapped do."""
        if not self.properties["cudnn_loaded"]:
            for file in mapped:
                own = cudnn.owns(file)
                self.properties["cudnn_loaded"].add(dotted(cudnn.version) if own else str(file))
                self.properties["cudnn_library"].add(str(file.parent))

    def evidence(self, cudnn: Cudnn) -> Evidence:
        """The level reached with this very cuDNN. A trace of any other voids it all."""
        if self.other_releases(cudnn) or not self.properties["cudnn_loaded"]:
            return Evidence.BUILT
        return Evidence.EXECUTED if self.properties["cudnn_executed"] else Evidence.LOADED

    def other_releases(self, cudnn: Cudnn) -> list[str]:
        """The releases other than `cudnn` that the tests loaded or ran on."""
        seen = self.properties["cudnn_loaded"] | self.properties["cudnn_executed"]
        return sorted(seen - {dotted(cudnn.version)})


def failures_by_test(junit: Path) -> dict[str, bool]:
    """Whether each test that ran failed."""
    failed: dict[str, bool] = {}
    for case in _cases(junit):
        if _failed(case) or (case.find("skipped") is None and case.get("status") not in _NOT_RUN):
            parts = dict.fromkeys((case.get("classname"), case.get("name")))
            name = "::".join(filter(None, parts))
            failed[name] = failed.get(name, False) or _failed(case)
    return failed


def _cases(junit: Path) -> list[ElementTree.Element]:
    try:
        root = ElementTree.parse(junit).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise CannotRunError(f"cannot read {junit.name} as JUnit XML: {error}") from error
    if root.tag not in _SUITES:
        raise CannotRunError(f"{junit.name} is not JUnit XML: it begins with <{root.tag}>")
    # GoogleTest also writes a report when it only lists its tests, as it does for CTest.
    cases = [c for c in root.iter("testcase") if "line" not in c.attrib or "classname" in c.attrib]
    for suite in root.iter():
        if suite.tag in _SUITES and _fails_outside_its_cases(suite):
            cases.append(ElementTree.Element("testcase", name=suite.get("name") or junit.name))
            ElementTree.SubElement(cases[-1], "error")
    return cases


def _fails_outside_its_cases(suite: ElementTree.Element) -> bool:
    """As when its set-up fails."""
    counted = any(suite.get(name, "").strip("0") for name in ("failures", "errors"))
    explained = any(each.tag in _FAILURES for each in suite.iter())
    return any(each.tag in _FAILURES for each in suite) or (counted and not explained)


def _failed(case: ElementTree.Element) -> bool:
    if case.get("status") == "notrun" and (skip := case.find("skipped")) is not None:
        # CTest reports as skipped a test whose program is missing, too.
        return not skip.get("message", "SKIP_").startswith("SKIP_")
    return any(each.tag in _FAILURES for each in case)


def _complaint(case: ElementTree.Element) -> str:
    """Not the text of a failure, in which pytest quotes the test's source."""
    said = (case.findtext(name, "") for name in ("system-out", "system-err"))
    return "\n".join([*said, *(each.get("message", "") for each in case)])


def _last_words(case: ElementTree.Element) -> str:
    """pytest's message is the exception. Other runners' tell only the exit status."""
    message = next((e.get("message", "") for e in case if e.tag in _FAILURES), "").partition("\n")[
        0
    ]
    last = case.findtext("system-out", "").strip().rpartition("\n")[2]
    return message if "Error" in message or "assert" in message else last or message or "failed"


def _skip_reason(case: ElementTree.Element, skip: ElementTree.Element) -> str:
    reason = skip.get("message") or "no reason given"
    # CTest gives only the rule that made it a skip. The test's last line is likelier to say why.
    if reason.startswith("SKIP_"):
        return case.findtext("system-out", "").strip().rpartition("\n")[2] or reason
    # For a whole module, pytest gives the reason only in the text, as a tuple's last item.
    if reason == "collection skipped" and skip.text:
        return skip.text.partition("Skipped: ")[2][:-2] or reason
    return reason
