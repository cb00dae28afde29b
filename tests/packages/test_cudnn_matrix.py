"""cudnn-matrix by each route, in a new environment, on a project that has never seen it."""

import shutil

import pytest


@pytest.mark.parametrize("route", ["wheel", "sdist", "git"])
def test_it_builds_and_tests_another_project(user, route):
    repository = user.clone()
    source = f"git+{repository.as_uri()}#subdirectory=ci"
    if route != "git":
        (source,) = user.build(repository / "ci", f"--{route}").iterdir()
    user.activate()
    user.install(source)
    project = user.folder / "convolution"
    shutil.copytree(repository / "tests/convolution", project, ignore=shutil.ignore_patterns("ci"))
    shutil.rmtree(repository)

    user.run("cudnn-matrix", "init", cwd=project)
    said = user.run("nox", "-s", "build-cudnn7", "build-cudnn9", cwd=project)
    assert "cuDNN loaded   7.6.5" in said
    assert "cuDNN loaded   9.0.0" in said

    # The padding, which changes the output's shape.
    code = project / "convolution.cpp"
    code.write_text(code.read_text().replace("operation.get(), 0, 0,", "operation.get(), 1, 0,"))
    assert "the shape is wrong" in user.run("nox", "-s", "build-cudnn9", cwd=project, passes=False)
