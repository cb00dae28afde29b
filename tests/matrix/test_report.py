"""Merging stored results, and their views."""

import shlex
import shutil
from xml.etree import ElementTree

import fakes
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
from cudnn_matrix.system import logs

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


@pytest.fixture
def browse(monkeypatch):
    """Opens the report in a folder, and checks that it fetches nothing and fits the window."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Debian's chromium is not installed")
    monkeypatch.delenv("LD_LIBRARY_PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def opened(folder, width):
            address, requests = (folder / "report.html").as_uri(), []
            # Without the page's own policy, so that escaping alone is under test.
            page = browser.new_page(bypass_csp=True, viewport={"width": width, "height": 800})
            page.on("request", lambda request: requests.append(request.url))
            page.goto(address)
            assert requests == [address]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield opened


def test_the_page_keeps_names_as_text(hostile, browse):
    page = browse(hostile, 400)
    assert page.title() == "release-test: failed"
    assert page.locator("script").count() == 0
    assert page.get_by_role("cell", name="<script>").count() == 2

    log = page.locator("details pre")
    assert not log.is_visible()
    page.locator("summary").click()
    assert log.inner_text().startswith("</pre><script>")

    slower, same = (each.bounding_box()["x"] for each in page.locator("td circle").all())
    band = page.locator("td .band").first.bounding_box()
    assert band["x"] < same < band["x"] + band["width"] < slower


def test_a_failed_cell_leads_to_its_error_and_its_replay(invoke, scratch, browse):
    def broken(name):
        log = f"for {name}\n" + "compiling\n" * 99 + "../a.cc:1:2: error: gone\n" + "more\n" * 99
        return LaneRecord(name, steps=[Step("build", Status.FAILED, "the build failed", log)])

    sound = LaneRecord("old", steps=[Step("build", Status.PASSED), Step("tests", Status.PASSED)])
    files.write(Results(task="release-test", lanes=[sound, broken("a"), broken("b")]), scratch)
    invoke("report", ".", "--output", "merged", status=1)
    for width in (360, 1200):
        page = browse(scratch / "merged", width)
        (cause,) = page.locator("header li").all_inner_texts()
        assert cause.split("\n") == ["build on a, b: the build failed", "a.cc:1:2: error: gone"]
        rows = [row.locator("td").all() for row in page.locator(".grid tbody tr").all()]
        statuses = [[cell.get_attribute("class") for cell in row] for row in rows]
        assert statuses == [["passed", "passed"], ["failed", None], ["failed", None]]

        rows[2][0].get_by_role("link").click()
        shown = page.locator(":target")
        assert shown.locator("mark").all_inner_texts() == ["../a.cc:1:2: error: gone"]
        assert 0 <= shown.locator("mark").bounding_box()["y"] < 800
        assert shown.locator(".excerpt > *").count() == 5
        assert shown.locator("details pre").text_content().startswith("for b")
        assert "release-test --cudnn b " in shown.locator(".replay").inner_text()


def test_the_replay_of_a_comparison_keeps_its_options(invoke, sides):
    command = fakes.program("sys.exit(int(os.environ.get('STATUS', 0)))")
    done = invoke("compare", *sides, "--candidate-env", "STATUS=7", *command, status=1)
    replay = done.stdout.partition("To replay: ")[2].partition("\n\n")[0]
    assert "exited with 7" in invoke(*shlex.split(replay)[1:], status=1).stdout


@pytest.mark.parametrize(
    ("log", "errors"),
    [
        (
            "c++ -Werror -c a.cc\n\x1b[1m../../a.cc:3:1: \x1b[31merror: \x1b[0mgone\nninja: stop",
            ["a.cc:3:1: error: gone"],
        ),
        ('a.cu(3): error: "x" is undefined\n1 error', ['a.cu(3): error: "x" is undefined']),
        ("a.o: undefined reference to `f'\nend", ["a.o: undefined reference to `f'"]),
        ("CMake Error at a:1:\n\n  No\n  cuDNN\nend", ["CMake Error at a:1:", "No", "cuDNN"]),
        ("1/2 Test #1: sums ....***Failed    0.01 sec\nwrong\nend", ["sums: Failed", "wrong"]),
        ("a.py::test_error PASSED\n>   assert x\nE   assert 0\nend", ["E   assert 0"]),
        ("Traceback:\n  raise OSError(x)\nOSError: full\nend", ["OSError: full"]),
        ("no\nword\nof\n\nit\n", ["word", "of", "it"]),
        ("error: " + "x" * 10**6, ["error: " + "x" * 233 + "..."]),
        ("", []),
        (' 9 |  puts("error: x");\n  sh: 1: nvcc: not found\nend', ["sh: 1: nvcc: not found"]),
    ],
    ids=range(11),
)
def test_the_lines_that_explain_a_failure(log, errors):
    assert list(logs.first_errors(log)) == errors


@pytest.mark.parametrize("noise", [0, 19_990, 10**6])
def test_a_long_log_keeps_its_first_error(noise):
    kept = logs.abridged("start\n" * 9000 + "a.c:1: error: first\n" + "-" * noise + "\nend")
    assert logs.first_errors(kept)[0] == "a.c:1: error: first"
    assert kept.endswith("end")
    assert len(kept) < 21_000
