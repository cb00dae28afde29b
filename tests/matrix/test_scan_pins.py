"""Pins of another release, in the places where people pin."""

import pytest
from trees import api, brief

from cudnn_matrix.scan.run import scan

IMAGE = "nvidia/cuda:12.2.2-cudnn8-runtime-ubuntu22.04"
NEW_IMAGE = "nvidia/cuda:12.3.2-cudnn9-runtime-ubuntu22.04"
WHEEL = "nvidia-cudnn-cu12==8.9.7.29"
LOCKED = """[[package]]
name = "nvidia-cudnn-cu12"
version = "8.9.7.29"
files = [{ file = "nvidia_cudnn_cu12-8.9.7.29-py3-none-manylinux1_x86_64.whl" }]
"""
WORKFLOW = ".github/workflows/test.yml"


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("Dockerfile", f"# gpu\nFROM {IMAGE} AS base", 2),
        ("gpu.dockerfile", "FROM pytorch/pytorch:2.1.0-cuda${CUDA}-cudnn8-devel", 1),
        ("Containerfile", "RUN apt-get install \\\n  libcudnn8-dev=8.9.7.29-1+cuda12.2", 2),
        ("Dockerfile", "RUN apt-get install -y libcudnn8 && rm -rf /var/lib/apt", 1),
        ("Dockerfile", "ARG CUDNN_VERSION=8.9.7", 1),
        (".devcontainer/devcontainer.json", f'{{\n// {NEW_IMAGE}\n"image": "{IMAGE}"}}', 3),
        ("compose.yaml", f"services:\n  a:\n    image: {IMAGE}", 3),
        ("requirements.txt", f"numpy\n{WHEEL}  # why", 2),
        ("requirements.txt", f"\ufeff{WHEEL} ; os_name == 'posix' \\\r\n --hash=sha256:0\r\n", 1),
        ("requirements/gpu.in", "NVIDIA_cudnn_cu12 >= 8.9, < 9", 1),
        ("constraints.txt", "nvidia-cudnn-cu11~=8.9.0", 1),
        ("requirements.txt", "jaxlib==0.4.23+cuda12.cudnn89", 1),
        ("pyproject.toml", f'[project]\n# {WHEEL}\ndependencies = ["{WHEEL}"]', 3),
        ("pyproject.toml", '[tool.poetry.dependencies]\nnvidia-cudnn-cu12 = "^8.9"', 2),
        ("Pipfile", '[packages]\nnvidia-cudnn-cu12 = { version = "==8.9.7.29" }', 2),
        ("Pipfile.lock", '{"default": {"nvidia-cudnn-cu12": {\n"version": "==8.9.7.29"}}}', 2),
        ("uv.lock", LOCKED, 3),
        ("poetry.lock", LOCKED, 3),
        ("setup.py", f"setup(install_requires=[\n\"{WHEEL}; os_name == 'posix'\"])", 2),
        ("setup.cfg", f"[options]\ninstall_requires =\n  {WHEEL}", 3),
        ("environment.yml", "name: a\ndependencies:\n  - conda-forge::cudnn=8.9", 3),
        ("environment.yml", "dependencies:\n  - cudnn==8.9.7.29=h092f7fd_3", 2),
        ("environment.yml", f"dependencies:\n  - pip:\n    - {WHEEL}", 3),
        ("environment.yml", "dependencies:\n  - pytorch=2.1=py3.11_cuda12.1_cudnn8.9.7_0", 2),
        ("pyproject.toml", 'dependencies = ["nvidia-cudnn-cu12 (>=8.9,<9.0)"]', 1),
        ("meta.yaml", '{% set a = "1" %}\nrequirements:\n  host:\n    - cudnn 8.*', 4),
        ("conda_build_config.yaml", "cudnn:\n  - 8.9", 2),
        ("pixi.toml", '[dependencies]\ncudnn = ">=8.9,<9"', 2),
        ("pixi.lock", "packages:\n- conda: https://a.test/cudnn-8.9.7.29-h092f7fd_3.conda", 2),
        ("conanfile.txt", "[requires]\ncudnn/8.9.7", 2),
        ("vcpkg.json", '{"overrides": [{"name": "cudnn", "version": "8.9.7"}]}', 1),
        ("spack.yaml", "spack:\n  specs: [cudnn@8.9]", 2),
        ("CMakeLists.txt", "find_package(CUDNN 8...<9 REQUIRED)", 1),
        (WORKFLOW, f"jobs:\n  a:\n    container: {IMAGE}", 3),
        (WORKFLOW, f"steps:\n- name: {WHEEL}\n  run: |\n    cd a\n    pip install '{WHEEL}'", 5),
        (".gitlab-ci.yml", "a: !reference [b]\nvariables:\n  CUDNN_VERSION: 8", 3),
        ("install.sh", "wget https://a.test/cudnn-linux-x86_64-8.9.7.29_cuda12-archive.tar.xz", 1),
        ("install.sh", 'echo "a\\\nb" > c\napt-get install libcudnn8', 3),
        ("install.sh", f"echo {WHEEL} >> requirements.txt", 1),
    ],
)
def test_a_pin_of_8(scratch, scanned, name, text, line):
    (found,) = scanned({name: text})
    assert (found.path, *brief([found])) == (name, ("version-pin", line, "error"))
    assert scanned({}, "8.9.7") == []
    assert brief(scan(scratch / name, [api("9.0.0")]).findings) == brief([found])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", f"# FROM {IMAGE}\nFROM {NEW_IMAGE}\nLABEL was={IMAGE}\nRUN make CUDNN=1"),
        ("Dockerfile", "FROM nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04\nRUN apt purge libcudnn8"),
        ("requirements.txt", f"# {WHEEL}\nnvidia-cudnn-cu12>=8.9\nnvidia-cudnn-frontend==1.5"),
        ("requirements.txt", "nvidia-cudnn-cu12==9.0.0.312\nnvidia-cudnn-cu11\nmy-cudnn==8.1"),
        ("pyproject.toml", f'[project]\ndescription = "needs {WHEEL}"'),
        ("pyproject.toml", f'[extras]\nold = ["{WHEEL}"]\nnew = ["nvidia-cudnn-cu12>=9"]'),
        ("environment.yml", "name: cudnn=8.9\ndependencies: [cudnn, 'cudnn=8|=9', python=3.8]"),
        ("train.yaml", "cudnn: true\nbackend: {cudnn: 1}\nnote: we saw this on cudnn 8.9 too"),
        (WORKFLOW, f"strategy:\n  matrix:\n    image: ['{IMAGE}', '{NEW_IMAGE}']"),
        (WORKFLOW, f"steps:\n- run: echo try {WHEEL}"),
        (".github/ISSUE_TEMPLATE/bug.yml", f"value: {IMAGE}"),
        ("a.py", f'hint = "try {WHEEL} instead"\nraise OSError("{WHEEL}")'),
        ("a.sh", 'if [ "$CUDNN_MAJOR" = 8 ]; then\n  apt-get install libcudnn8\nfi'),
        ("CMakeLists.txt", "find_package(CUDNN 7.6 REQUIRED)"),
        ("README.md", f"FROM {IMAGE}\n{WHEEL}"),
    ],
)
def test_what_admits_9_and_prose(scanned, name, text):
    assert scanned({name: text}) == []


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "nvidia-cudnn-cu12==9.1.0.70"},
        {"Dockerfile": f"FROM {IMAGE}\nFROM {NEW_IMAGE}"},
        {"Dockerfile": f"FROM {IMAGE}\nRUN if [ $CUDA_MAJOR = 12 ]; then f libcudnn9; fi"},
        {"Dockerfile.cudnn8": f"FROM {IMAGE}", "Dockerfile": f"FROM {NEW_IMAGE}"},
        {"a.sh": "if [ $CUDA_VERSION = 11.8 ]; then apt-get install libcudnn8; fi"},
    ],
)
def test_a_pin_that_may_be_meant_is_a_note(scanned, files):
    assert brief(scanned(files)) == [("version-pin", 1, "note")]


def test_a_minimum_rules_out_what_is_older(scanned):
    (found,) = scanned({"requirements.txt": "nvidia-cudnn-cu12>=9.5"})
    assert (found.level, found.message) == ("error", "nvidia-cudnn-cu12>=9.5 rules out cuDNN 9.0.0")
