# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "click>=8.4", "cmake", "conan>=2.20", "filelock", "invoke>=3", "jinja2", "msgspec", "ninja",
#   "nox>=2025.2.9", "numpy", "packaging", "pip>=25.1", "platformdirs", "psutil", "pyelftools",
#   "pyproject-hooks", "pyyaml", "remotezip", "rich", "scipy", "wheel",
# ]
# ///
"""The project's sessions. `nox --list` shows them."""

import os
import sys
import sysconfig
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "ci"))

from cudnn_matrix.sessions import Sessions  # noqa: E402
from cudnn_matrix.system.files import source_files  # noqa: E402

JAX, RAY, SB3 = "jax==0.10.2", "ray==2.61.0", "sb3-contrib==2.9.2"
TORCH, TRANSFORMERS = "torch==2.13.0", "transformers==5.27.1"
ONNX = "onnx==1.24.0", "onnxruntime==1.32.0"

# A developer image has a build folder of its own, and may not write elsewhere in the checkout.
nox.options.envdir = "build/nox"
nox.options.reuse_venv = "yes"

sessions = Sessions(ROOT)
sessions.add_lanes()  # build-NAME, for each lane of ci/matrix.toml
sessions.add_build()  # build -- --cudnn SPEC
sessions.add_hygiene()


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tool's tests, the C++ tests, and the binding tests on a CPU-only build."""
    install(session, *requirements("."), "--editable=ci[test]", JAX, RAY)
    with sessions.build(session, "cpu") as build:
        build.run("python", "-m", "pytest", "--numprocesses=2", "--dist=worksteal", "tests/matrix")
        folder = build.lane.build_folder
        build.run("cmake", "--build", folder)
        build.run("ctest", "--test-dir", folder, "--output-on-failure", "--no-tests=error")
        build.test()


@nox.session
def lint(session: nox.Session) -> None:
    """Run the linters, the formatters' checks and the type checker."""
    install(session, *requirements("ci", "lint"), "numpy")
    session.run("ruff", "check", ".", "ci/dev")
    session.run("ruff", "format", "--check", ".", "ci/dev")
    with session.chdir("ci"):
        session.run("lint-imports", "--no-cache", silent=True)
    session.run("mypy", "--config-file", "ci/mypy.ini")
    code = files("ci csrc tests test_package", ".h .hpp .cuh .c .cc .cpp .cu")
    session.run("clang-format", "--dry-run", "--Werror", *code, log=False)
    session.run("hadolint", "ci/Dockerfile")
    linter = sys.executable, "ci/linters.py"
    session.run(*linter, "actionlint", *files(".github/workflows", ".yml"), external=True)
    session.run(*linter, "shellcheck", "ci/with-index-settings", external=True)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Run the manual's examples, and check its commands, settings and links."""
    install(session, *requirements("."), "pytest", "markdown-it-py")
    with sessions.build(session, "cpu") as build:
        build.run(
            "python",
            "-m",
            "pytest",
            "-ra",
            *(f"tests/docs/test_{n}.py" for n in ("python", "cell")),
        )
        # These need the tool installed, as it already is among the pinned tools.
        tools = ["python"] if session.venv_backend == "none" else ["ci/dev", "python"]
        build.run(*tools, "-m", "pytest", "tests/docs/test_tool.py")


@nox.session(default=False)
def torch(session: nox.Session) -> None:
    """Test unspool.torch: nox -s torch -- [--cudnn SPEC] [PYTEST ARGUMENT...]"""
    models = *ONNX, "silero-vad==6.3", TRANSFORMERS
    clients = "onnxscript==0.7.2", "opacus==1.6.0", "thop", SB3
    tools = "markdown-it-py", "mypy", "pytest", "pytest-xdist"
    install(session, *requirements("."), TORCH, *models, *clients, *tools)
    # The tests take only a class or two from these, so what they need to be imported is left out.
    apart = session.env["UNSPOOL_TEST_PACKAGES"] = str(ROOT / "build/test-packages")
    loosely = "--no-deps", "--ignore-requires-python", "--upgrade", f"--target={apart}"
    install(session, *loosely, "cleanrl==1.2.0", "torchaudio==2.11.0")
    with sessions.build(session, "cpu", on_gpu="pip") as build:
        suites = "tests/torch", "tests/docs/test_python.py"
        build.run("python", "-m", "pytest", "-rfEs", *suites, *build.arguments)


@nox.session(default=False)
def jax(session: nox.Session) -> None:
    """Test unspool.jax: nox -s jax -- [--cudnn SPEC] [PYTEST ARGUMENT...]"""
    install(session, *requirements("."), JAX, "markdown-it-py", "mypy", "pytest", "pytest-xdist")
    with sessions.build(session, "cpu", on_gpu="pip") as build:
        suites = "tests/jax", "tests/docs/test_python.py"
        build.run("python", "-m", "pytest", "-rfEs", "--numprocesses=2", *suites, *build.arguments)
    session.run(
        "mypy",
        "--config-file=ci/mypy.ini",
        *files("python/unspool/jax", ".py"),
        "examples/ppo_jax.py",
    )


@nox.session(default=False)
def packages(session: nox.Session) -> None:
    """Install both packages by every route in new environments, and use them there."""
    install(session, *requirements("."), "pytest", "auditwheel", "build", "patchelf")
    with sessions.build(session, "cudnn9") as build:
        build.run("python", "-m", "pytest", "-ra", "tests/packages", *build.arguments)


@nox.session(default=False)
def projects(session: nox.Session) -> None:
    """Take other people's projects through lanes, with the tool installed as a user has it."""
    install(session, "./ci", "pytest")
    session.run("python", "-m", "pytest", "tests/projects", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time the operators beside PyTorch's: nox -s bench -- [--cudnn SPEC] [ARGUMENT...]"""
    install(session, *requirements("."), TORCH, TRANSFORMERS, SB3, *ONNX)
    with sessions.build(session, "cpu", on_gpu="pip") as build:
        build.run("python", "tests/benchmarks/run.py", *build.arguments)


def install(session: nox.Session, *packages: str) -> None:
    """With --no-venv the host has them already, and may have no network."""
    if session.venv_backend == "none":
        os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    else:
        session.install("--no-compile", "--constraint=ci/constraints.txt", *packages)


def requirements(folder: str, extra: str | None = None) -> list[str]:
    project = nox.project.load_toml(ROOT / folder / "pyproject.toml")["project"]
    return [*project["dependencies"], *(project["optional-dependencies"][extra] if extra else [])]


def files(folders: str, suffixes: str) -> list[Path]:
    found = (path for folder in folders.split() for path in source_files(Path(folder)))
    return [path for path in found if path.suffix in suffixes.split()]
