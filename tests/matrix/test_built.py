"""The rule `leaked-dependency` on exports, and built files that are not what they seem."""

import zipfile

import fakes
import pytest

from cudnn_matrix.hygiene.run import check_built
from cudnn_matrix.project.config import Project

SETTINGS = {"ci/matrix.toml": 'format = 1\n[hygiene]\nnamespaces = ["mine"]\n'}
OWN = """
    #include <string>
    #include <vector>
    namespace mine {
    struct A { virtual ~A(); bool operator<(const A&) const; };
    A::~A() {}
    bool A::operator<(const A&) const { return true; }
    template <class T> std::vector<T> f(T t) { static std::vector<T> v{t}; return v; }
    template std::vector<int> f(int);
    std::string name() { return "a"; }
    }
    extern "C" void mine_init() {}
    extern "C" void PyInit_core() {}
"""


def exported(root, source):
    library = fakes.shared_library(f'extern "C++" {{\n{source}\n}}', "liba.so")
    fakes.write(root, SETTINGS | {"liba.so": library})
    return check_built(Project.at(root), root / "liba.so").findings


def test_the_projects_own_exports_pass(scratch):
    assert exported(scratch, OWN) == []


def test_each_foreign_namespace_is_one_finding(scratch):
    source = 'namespace miner { void f() {} void g() {} } extern "C" int helper() { return 1; }'
    found = exported(scratch, source)
    assert [each.symbol for each in found] == ["miner::f()", "helper"]
    assert "2 in all" in found[0].message


@pytest.mark.parametrize("task", [["hygiene"], ["scan", "--cudnn", "sdk"]])
@pytest.mark.parametrize("name", ["text.whl", "cut.whl", "cut.so"])
def test_a_file_that_is_not_whole_is_refused(scratch, invoke, task, name):
    library = fakes.library("9.0.0")
    with zipfile.ZipFile("whole.whl", "w") as wheel:
        wheel.writestr("a.so", library)
    cut = (scratch / "whole.whl").read_bytes()[:900]
    files = {"text.whl": "words", "cut.whl": cut, "cut.so": library[:900]}
    fakes.write(scratch, files | fakes.cudnn("9.0.0", "sdk/"))
    assert f"{name} is not a" in invoke(task[0], name, *task[1:], status=2).stderr
