"""What lets an old tree take up the checks: approvals and --since."""

import subprocess

import fakes
import pytest
from trees import GLOG, PUBLIC, findings, reported

CAST = "int* p = const_cast<int*>(q);\n"
APPROVAL = """format = 1
[[hygiene.approvals]]
rule = "const-cast"
path = "src/a.cc"
contains = "const_cast<int*>(q)"
reason = "The C API does not write through it."
approved-by = "Ada"
"""


def git(*arguments):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit(root, files):
    fakes.write(root, files)
    git("add", ".")
    git("commit", "--no-gpg-sign", "-m", "A change")


@pytest.fixture
def old_tree(scratch):
    git("init", "-b", "main")
    files = {"src/a.cc": CAST, "src/log.h": GLOG, "src/b.h": "", "src/c.h": '#include "b.h"\n'}
    commit(scratch, PUBLIC | files | {"include/old.h": "Unknown x;\n", ".gitignore": "made.h"})
    return scratch


def since(invoke, path=".", status=1):
    done = invoke("hygiene", path, "--since", "main", "--format", "json", status=status)
    return [(each["path"], each["line"]) for each in reported(done)]


def test_an_approval_covers_its_cast_and_no_other(scratch):
    files = {"src/a.cc": f"{CAST}f(const_cast<A&>(a));\n", "src/b.cc": CAST}
    found = findings(scratch, files | {"ci/matrix.toml": APPROVAL})
    assert [(each.path, each.line) for each in found] == [("src/a.cc", 2), ("src/b.cc", 1)]


def test_an_approval_that_matches_nothing_is_reported(scratch):
    (found,) = findings(scratch, {"ci/matrix.toml": APPROVAL, "src/a.cc": ""})
    assert (found.rule, found.path, found.line) == ("stale-approval", "ci/matrix.toml", 5)


@pytest.mark.parametrize(("old", "new"), [('approved-by = "Ada"', ""), ('"Ada"', '" "')])
def test_an_approval_needs_its_approver(scratch, invoke, old, new):
    fakes.write(scratch, {"ci/matrix.toml": APPROVAL.replace(old, new)})
    assert "approved-by" in invoke("hygiene", ".", status=2).stderr


def test_moved_lines_renamed_files_and_ignored_ones_are_not_new(old_tree, invoke):
    git("mv", "src/log.h", "src/logging é.h")
    moved = {"src/a.cc": f"\n\n{CAST}", "include/old.h": "\nUnknown x;\n", "made.h": GLOG}
    fakes.write(old_tree, moved)
    assert since(invoke, status=0) == []
    invoke("hygiene", ".", status=1)


def test_what_a_change_adds_is_found_in_files_that_it_left_alone(old_tree, invoke):
    git("switch", "-c", "work")
    commit(old_tree, {"src/b.h": '#include "log.h"\n'})
    fakes.write(old_tree, {"src/a.cc": CAST * 2, "src/new.cc": CAST})
    new = [("a.cc", 2), ("b.h", 1), ("c.h", 1), ("new.cc", 1)]
    assert since(invoke, "src") == new
    assert since(invoke) == [(f"src/{name}", line) for name, line in new]


def test_a_fix_on_the_other_branch_is_not_held_against_this_one(old_tree, invoke):
    git("branch", "work")
    commit(old_tree, {"src/a.cc": ""})
    git("switch", "work")
    assert since(invoke, status=0) == []


def test_an_unknown_revision(old_tree, invoke):
    assert "--since mian names no" in invoke("hygiene", ".", "--since", "mian", status=2).stderr
