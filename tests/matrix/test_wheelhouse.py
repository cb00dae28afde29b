"""`wheelhouse`, over stand-in wheels in a local registry."""

import os
import subprocess
import sys

import fakes
import pytest
from packaging.requirements import Requirement

from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import PIP, run
from cudnn_matrix.wheelhouse.download import Wanted
from cudnn_matrix.wheelhouse.own_wheel import installed
from cudnn_matrix.wheelhouse.pack import pack


def packed(folder):
    return {each.name.removesuffix("-py3-none-any.whl") for each in folder.glob("*.whl")}


def test_markers_and_pins_are_those_of_the_hosts_python(registry, scratch):
    needs = ['new; python_version >= "3.40"', 'old; python_version < "3.40"', 'more; extra == "x"']
    registry.add_wheel("app", "1", {}, [*needs, 'unasked; extra == "y"'])
    registry.add_wheel("headers", "1", {}, ["huge"])
    registry.add_wheel("more", "1", {}, ["loose<2", "app"])
    for name in ("new", "loose"):
        for version in "123":
            registry.add_wheel(name, version, {})
    pins = '# pins\nnew==1 ; python_version < "3.40"\nnew==2 ; python_version >= "3.40"  # why\n'
    fakes.write(scratch, {"ci/matrix.toml": 'format = 1\nconstraints = "pins"', "pins": pins})
    pack(Project.at(scratch), Wanted(["app[x]", "loose"], ["headers"]), scratch / "out", "3.40")
    assert packed(scratch / "out") == {"app-1", "headers-1", "more-1", "new-2", "loose-1"}


def test_a_second_run_replaces_its_own_wheels_unless_it_fails(registry, scratch):
    folder = fakes.write(scratch / "out", {"theirs-1-py3-none-any.whl": ""})
    for name in ("first", "second"):
        registry.add_wheel(name, "1", {})
        pack(Project.at(scratch), Wanted([name]), folder)
    with pytest.raises(CannotRunError, match="No matching distribution found for absent"):
        pack(Project.at(scratch), Wanted(["absent"]), folder)
    assert packed(folder) == {"second-1", "theirs-1"}
    assert len(os.listdir(folder)) == 3
    assert run(["sha256sum", "--check", "SHA256SUMS"], cwd=folder).count(": OK") == 1


def test_what_the_host_has_is_left_out_and_the_rest_installs(invoke, registry, scratch):
    registry.add_wheel("rich", "1", {}, ["only-for-rich"])
    registry.add_wheel("invoke", "3", {}, ["for-invoke"])
    registry.add_wheel("for-invoke", "1", {})
    has = {Requirement(each).name for each in installed().requires} - {"invoke"}
    options = ["--without", ",".join(has).upper(), "--without", "invok", "--output", "the wheels"]
    assert "invok. Did you mean 'invoke'?" in invoke("wheelhouse", *options).stderr
    tool = f"cudnn_matrix-{installed().version}"
    assert packed(scratch / "the wheels") == {tool, "invoke-3", "for_invoke-1"}

    wheel = scratch / f"the wheels/{tool}-py3-none-any.whl"
    run([*PIP, "install", "--no-index", "--no-deps", "--no-compile", "--target=site", wheel])
    command = [sys.executable, "site/bin/cudnn-matrix", "--list"]
    env = os.environ | {"PYTHONPATH": "site", "PYTHONVERBOSE": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "wheelhouse" in done.stdout
    assert "site/cudnn_matrix/cli.py" in done.stderr
    assert (scratch / "site/cudnn_matrix/report/page.html.jinja").is_file()
