"""`bisect`, over stand-in releases in a local registry."""

import re

import pytest
from fakes import program

from cudnn_matrix.release.bisection import narrow

ENDS = ["--good", "9.0", "--bad", "9.8"]


@pytest.fixture(autouse=True)
def releases(registry):
    for minor in range(9):
        registry.add_cudnn(f"9.{minor}.0.1")


def tried(results):
    return [(each["cudnn"], each["finding"]) for each in results["bisection"]["probes"]]


def test_it_fetches_only_what_it_tries_and_steps_over_the_rest(invoke, registry, stored):
    registry.add_cudnn("9.4.0.1").write_text("broken")
    done = invoke("bisect", *ENDS, *program("sys.exit(minor >= 6)"))
    assert "the first bad release is 9.6.0; the last good is 9.5.0" in done.stdout
    ends, inner = tried(stored("bisect"))[:2], dict(tried(stored("bisect"))[2:])
    assert ends == [("9.0.0", "good"), ("9.8.0", "bad")]
    assert inner == {"9.4.0": "stepped over", "9.5.0": "good", "9.6.0": "bad", "9.7.0": "bad"}
    archives = [each for each in registry.requests if each.endswith(".whl")]
    fetched = {re.search(r"-(\d+\.\d+\.\d+)", each)[1] for each in archives}
    assert fetched == {"9.0.0", "9.8.0", *inner}
    assert registry.requests.count("/simple/nvidia-cudnn-cu13/") == 1


def test_both_ends_are_checked_first(invoke):
    assert "9.0.0 was not found good" in invoke("bisect", *ENDS, "--", "false", status=2).stdout
    assert "9.8.0 was not found bad" in invoke("bisect", *ENDS, "--", "true", status=2).stdout


def test_an_untestable_neighbour_leaves_a_range_and_the_good_end_may_be_newer(invoke):
    command = program("sys.exit({2: 1, 3: 125, 4: 0}[minor])")
    done = invoke("bisect", "--good", "9.4", "--bad", "9.2", *command, status=3)
    assert "one of 9.3.0, 9.2.0" in done.stdout


@pytest.mark.parametrize(
    ("options", "source"),
    [
        (["--runs", "40"], "sys.exit(seed % 20 < (10 if minor >= 3 else 1))"),
        (["--slower", "--pattern", r"(\d+) ms"], "print(13 if minor >= 3 else 10, 'ms')"),
    ],
    ids=["failure rate", "slowdown"],
)
def test_other_kinds_of_bad(invoke, stored, options, source):
    invoke("bisect", "--good", "9.1", "--bad", "9.4", *options, *program(source))
    assert stored("bisect")["bisection"]["suspects"] == ["9.3.0"]


def test_a_recorded_failure_is_bad_whatever_the_exit_status(invoke, stored):
    source = """
        failure = "<failure/>" * (minor > 1)
        report = f"<testsuite><testcase name='t'>{failure}</testcase></testsuite>"
        open(os.environ["CUDNN_MATRIX_OUTPUT"] + "/a.xml", "w").write(report)
    """
    invoke("bisect", "--good", "9.1", "--bad", "9.2", *program(source))
    assert tried(stored("bisect")) == [("9.1.0", "good"), ("9.2.0", "bad")]


def test_a_release_that_the_command_did_without_is_not_good(invoke, stored):
    script = '[ "$CUDNN_MATRIX_CUDNN_VERSION" = 9.2.0 ] || exec "$@"'
    command = ["sh", "-c", script, "sh", *program("sys.exit(minor > 1)")[1:]]
    invoke("bisect", "--good", "9.1", "--bad", "9.3", "--", *command, status=3)
    assert tried(stored("bisect"))[2] == ("9.2.0", "stepped over")


def test_every_boundary_is_found_in_few_steps():
    for first_bad in range(1, 33):
        asked = []

        def finding(index, asked=asked, first_bad=first_bad):
            asked.append(index)
            return "bad" if index >= first_bad else "good"

        assert list(narrow(33, finding)) == [first_bad]
        assert len(asked) == 5
