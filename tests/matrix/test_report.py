"""Merging stored results, and their views."""

import shutil
from xml.etree import ElementTree

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from cudnn_matrix.release.results import (
    Comparison,
    LaneRecord,
    Ratio,
    Results,
    Status,
    Step,
    Tally,
    Verdict,
)
from cudnn_matrix.report import files

HOSTILE = "<script>document.title='ran'</script> | \x1b[31m\x00"


def result(folder, lane, failures=0, test="a test", source="the same"):
    tally = Tally(300, list(range(failures)), replay=f"replay {test}", log=f"</pre>{test}")
    steps = [Step("tests", Status.PASSED)]
    record = LaneRecord(lane, "9.1.0", evidence="loaded", steps=steps, tallies={test: tally})
    results = Results(task="release-test", source=source, declared=["old", "new"], lanes=[record])
    files.write(results, folder / lane)
    return results


def test_a_missing_lane_is_never_a_pass(invoke, scratch):
    result(scratch, "old")
    result(scratch, "new")
    assert "PASSED" in invoke("report", "old", "new").stdout
    partial = invoke("report", "old", "--output", "half", status=2)
    assert "new, results: this lane is missing" in partial.stdout
    invoke("report", "half", "new")
    invoke("report", "--cudnn", "old", "old")
    invoke("report", "old", "new", "--cudnn", "third", status=2)


def test_lanes_from_two_machines_are_compared(invoke, scratch):
    result(scratch, "old")
    result(scratch, "new", failures=15)
    assert "tied to new" in invoke("report", "old", "new/results.json", status=1).stdout
    result(scratch, "new", source="another")
    assert "the same source tree" in invoke("report", "old", "new", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda text: text[:200],
            "is not a whole result of cudnn-matrix: Input data was truncated",
        ),
        (lambda text: '{"benchmarks": []}', "is not a result of cudnn-matrix"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace('"runs": 300', '"runs": NaN'), "is not a whole result"),
        (lambda text: text.replace('"passed"', '"fine"'), "$.lanes[0].steps[0].status"),
    ],
)
def test_a_damaged_result(invoke, scratch, damage, cause):
    result(scratch, "old")
    path = scratch / "old/results.json"
    path.write_text(damage(path.read_text()))
    assert cause in invoke("report", "old", status=2).stderr
    assert not (scratch / "build").exists()


@pytest.fixture
def hostile(invoke, scratch):
    """A report on a failing test, and on a slower figure, whose names are markup."""
    results = result(scratch, "old", failures=3, test=HOSTILE)
    ratios = [
        Ratio(HOSTILE, "s", 1, 1.5, 1.5, 1.4, 1.6, 0.01, Verdict.SLOWER),
        Ratio("steady", "s", 1, 1, 1, 0.95, 1.05, 0.01, Verdict.SAME),
    ]
    results.comparisons = [Comparison("load", "stored", "old", 0.1, 4, ratios)]
    saved_on_windows = "\ufeff" + msgspec.json.format(msgspec.json.encode(results)).decode()
    (scratch / "old/results.json").write_text(saved_on_windows, newline="\r\n")
    assert "\x1b" not in invoke("report", "old", "--output", "a report", status=1).stdout
    return scratch / "a report"


def test_junit_and_markdown_keep_names_as_text(hostile):
    suites = ElementTree.parse(hostile / "junit.xml").getroot()
    counts = {each.get("name"): (each.get("failures"), each.get("errors")) for each in suites}
    assert counts == {"old": ("2", "0"), "new": ("0", "1")}
    assert any(case.get("name").startswith("<script>") for case in suites[0])
    assert (
        r"| \<script\>document.title='ran'\</script\> \| " in (hostile / "summary.md").read_text()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="Debian's chromium is not installed")
def test_the_page_in_chromium(hostile, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    address, requests = (hostile / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # Without the page's own policy, so that escaping alone is under test.
        page = browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert (page.title(), requests) == ("release-test: failed", [address])
        assert page.locator("script").count() == 0
        assert page.get_by_role("cell", name="<script>").count() == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= 400

        log = page.locator("details pre")
        assert not log.is_visible()
        page.locator("summary").click()
        assert log.inner_text().startswith("</pre><script>")

        slower, same = (each.bounding_box()["x"] for each in page.locator("td circle").all())
        band = page.locator("td .band").first.bounding_box()
        assert band["x"] < same < band["x"] + band["width"] < slower
