"""Guesses from a project's files how it is built and tested, and says why."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cudnn_matrix.analysis.findings import shown
from cudnn_matrix.analysis.includes import read_text
from cudnn_matrix.lane.builders.python import MESON_BACKEND
from cudnn_matrix.lane.builders.wheel import WheelBuilder
from cudnn_matrix.lane.conan import recipe_in
from cudnn_matrix.lane.escapes import BUILD_FILE
from cudnn_matrix.project.config import HygieneTable, read_toml
from cudnn_matrix.system.files import source_files

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_ASIDE = re.compile(
    r"(^|/)(docs?|tests?|examples?|samples?|third.?party|3rdparty|extern\w*)/", re.I
)
# The switches that turn CUDA and cuDNN on, and not those that say how they are used.
_SWITCH = r"(?:\w*(?:USE|WITH|ENABLE)[_-])?(?:GPU|CUDA|CUDNN)(?:[_-](?:ENABLED?|SUPPORT|BACKEND))?"
_MACHINES_CUDA = re.compile(r"(/usr/local/cuda|/opt/cuda|/usr/local/cudnn)(-[\d.]+)?(?![\w.-])")
_NO_MODULES = ("setup", "noxfile", "tasks", "conftest", "tests", "docs", "examples", "benchmark")


class Setting(NamedTuple):
    key: str
    value: object
    reason: str


@dataclass
class Guess:
    build: list[Setting] = field(default_factory=list)
    test: list[Setting] = field(default_factory=list)
    hygiene: list[Setting] = field(default_factory=list)
    # Gathered into one table, each with its reason.
    defines: list[Setting] = field(default_factory=list)


def guess(root: Path) -> Guess | None:
    files = sorted(source_files(root), key=lambda each: (len(each.parts), each))
    scripts = {each: _code(each) for each in files if BUILD_FILE.fullmatch(each.name)}
    if not (choice := _choose(root, scripts)):
        return None
    system, file = choice
    found = Guess([Setting("system", system, f"there is {shown(file, root)}")])
    if file.parent != root:
        found.build.append(Setting("source", shown(file.parent, root), "that is its folder"))
    own = {path: text for path, text in scripts.items() if path.is_relative_to(file.parent)}
    if system == "cmake":
        _cmake_setup(found, root, own)
        _cmake(found, root, own)
    elif system == "meson":
        _meson(found, root, own)
    elif system == "make":
        _make(found, root, file, own)
    else:
        _python(found, root, files)
        if underlying := {WheelBuilder.backend: _cmake, MESON_BACKEND: _meson}.get(_backend(root)):
            underlying(found, root, own)
        else:
            _redirect(found, root, {p: text for p, text in own.items() if p.name == "setup.py"})
    if recipe_in(root):
        found.build.append(Setting("conan-home", "user", "the recipe needs your cache and remotes"))
    if system != "python":
        found.test.append(Setting("requires", [], ""))
    _forbid(found, own)
    return found


def _code(file: Path) -> str:
    return re.sub(r"#.*", "", read_text(file))


def _pyproject(root: Path) -> dict[str, Any]:
    return read_toml(path) if (path := root / "pyproject.toml").is_file() else {}


def _backend(root: Path) -> str:
    return str(_pyproject(root).get("build-system", {}).get("build-backend"))


def _choose(root: Path, scripts: dict[Path, str]) -> tuple[str, Path] | None:
    """The build that compiles against cuDNN, or else the one at the root."""
    pyproject = root / "pyproject.toml"
    if _backend(root) in (WheelBuilder.backend, MESON_BACKEND):
        return "python", pyproject
    systems = {"CMakeLists.txt": "cmake", "meson.build": "meson"} | dict.fromkeys(
        _MAKEFILES, "make"
    )
    native = [
        (systems[path.name], path)
        for path, text in scripts.items()
        if path.name in systems and not _ASIDE.search(shown(path, root))
        if path.parent == root
        or systems[path.name] == "make"
        or re.search(r"(?i)\bproject\s*\(", text)
    ]
    native.sort(key=lambda each: (len(each[1].parts), list(systems).index(each[1].name)))
    mentioning = [
        path
        for path, text in scripts.items()
        if "cudnn" in text.lower() and not _ASIDE.search(shown(path, root))
    ]
    python = [root / "setup.py"] if (root / "setup.py").is_file() else []
    python += [pyproject] if _pyproject(root).keys() & {"project", "build-system"} else []
    candidates = [
        *(each for each in native if each[1].parent == root and each[0] != "make"),
        *(
            (system, path)
            for system, path in native
            for other in mentioning
            if other.is_relative_to(path.parent) and other.name != "setup.py"
        ),
        *(("python", each) for each in python),
        *native,
    ]
    return next(iter(candidates), None)


def _cmake_setup(found: Guess, root: Path, scripts: dict[Path, str]) -> None:
    found.build.append(Setting("copy", True, "a build may write among its sources"))
    old = r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+(2(\.\d+)+|3\.[0-4](\.\d+)*)(?![\d.])"
    for path, text in scripts.items():
        if not _ASIDE.search(shown(path, root)) and (match := re.search(old, text)):
            why = f"{shown(path, root)} asks for CMake {match[1]}, which CMake 4 refuses"
            found.build.append(Setting("requires", ["cmake<4"], why))
            break


def _cmake(found: Guess, root: Path, scripts: dict[Path, str]) -> None:
    off = rf'(?i)\w*option\s*\(\s*({_SWITCH})\s+(?:"[^"]*"|\S+)\s*(?:(?:OFF|FALSE|NO|0)\s*)?\)'
    on = rf'(?i)option\s*\(\s*({_SWITCH})\s+(?:"[^"]*"|\S+)\s*(?:ON|TRUE|YES|1)\s*\)'
    for path, text in scripts.items():
        for name in sorted(set(re.findall(off, text)) - set(re.findall(on, text))):
            _define(found, name, "ON", f"it is off in {shown(path, root)}")
    # A folder that is only searched loses to the lane's anyway.
    naming = r"(?i)\b(?:target_)?(?:include|link)_(?:directories|libraries)\s*\([^)]*"
    _redirect(found, root, {p: "\n".join(re.findall(naming, t)) for p, t in scripts.items()})


def _meson(found: Guess, root: Path, scripts: dict[Path, str]) -> None:
    for path, text in scripts.items():
        for name, body in re.findall(rf"(?i)\boption\s*\(\s*'({_SWITCH})'([^)]*)", text):
            if re.search(r"value\s*:\s*false", body):
                _define(found, name, "true", f"it is off in {shown(path, root)}")
            elif "'feature'" in body and "'enabled'" not in body:
                _define(found, name, "enabled", f"{shown(path, root)} does not require it")
        for name, value in re.findall(
            r"option\s*\(\s*'(cud\w+)'[^)]*?value\s*:\s*\[?\s*'([^']*)", text
        ):
            if folder := _MACHINES_CUDA.match(value):
                _define(found, name, "{cuda}" + value[folder.end() :], f"it defaults to {value}")
    _redirect(found, root, scripts)


def _make(found: Guess, root: Path, makefile: Path, scripts: dict[Path, str]) -> None:
    scripts = {p: text for p, text in scripts.items() if re.search(r"(?i)makefile|\.ma?k$", p.name)}
    text, name = scripts[makefile].replace("\\\n", " "), shown(makefile, root)
    assigned = dict(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*[:?]?=[ \t]*(.*?)\s*$", text))
    tested = re.findall(r"(?m)^\s*ifeq\s*\(\s*\$[({](\w+)[)}]\s*,\s*(\w+)\s*\)", text)
    for variable, value in tested:
        if re.fullmatch(_SWITCH, variable) and re.fullmatch(r"(?i)1|on|yes|true", value):
            _define(found, variable, value, f"it is a switch in {name}")
    for variable, value in assigned.items():
        flags = r"(?:(?:-gencode|--generate-code|-arch|--gpu-architecture)[ =]\S+\s*)+"
        if re.fullmatch(flags, value):
            _define(found, variable, "-arch=sm_{arch}", f"nvcc may not know the GPUs of {name}")
        elif (path := _MACHINES_CUDA.match(value)) and " " not in value:
            _define(found, variable, "{cuda}" + value[path.end() :], f"{name} names {path[0]}")
    _redirect(found, root, scripts)
    if target := re.search(r"(?m)^(check|tests?)\s*:(?!=)", text):
        found.test.append(Setting("commands", [["make", target[1]]], f"{name} has that target"))
    else:
        found.test.append(Setting("commands", [], f"{name} has no target `check` or `test`"))


def _python(found: Guess, root: Path, files: list[Path]) -> None:
    tests = [each for each in files if re.fullmatch(r"test_.*\.py|.*_test\.py", each.name)]
    if tests:
        paths = sorted({_suite(each.relative_to(root)) for each in tests})
        found.test.append(Setting("paths", paths, "files for pytest are there"))
        listed = _test_requirements(root)
        why = "pyproject.toml lists them for the tests" if listed else ""
        found.test.append(Setting("requires", list(dict.fromkeys(["pytest", *listed])), why))
        return
    packages = [p.parent for p in files if p.name == "__init__.py"]
    names = [p.name for p in packages if p.parent in (root, root / "src", root / "python")]
    names = names or [p.stem for p in files if p.parent == root and p.suffix == ".py"]
    modules = [each for each in names if each.isidentifier() and each not in _NO_MODULES]
    commands = [["python", "-c", f"import {each}"] for each in modules[:1]]
    found.test.append(Setting("commands", commands, "there are no files for pytest"))
    found.test.append(Setting("requires", [], ""))


def _test_requirements(root: Path) -> list[str]:
    tables = _pyproject(root)
    groups = tables.get("project", {}).get("optional-dependencies", {}) | tables.get(
        "dependency-groups", {}
    )
    listed = (each for name in ("test", "tests", "testing") for each in groups.get(name, []))
    # An extra may name the package itself, which must not come from an index.
    own = tables.get("project", {}).get("name", "")
    return [each for each in listed if isinstance(each, str) and not each.startswith(f"{own}[")]


def _suite(test: Path) -> str:
    folders = [each for each in reversed(test.parents) if re.fullmatch("tests?", each.name)]
    return str(folders[0] if folders else test)


def _forbid(found: Guess, scripts: dict[Path, str]) -> None:
    """No baseline can hold what a library links, since nothing is built yet."""
    usual, text = HygieneTable().forbidden, "\n".join(scripts.values())
    used = [each for each in usual if re.search(rf"(?i)(\b|_|-l|lib){each}(\b|_)", text)]
    why = f"the build uses {' and '.join(used)} already" if used else ""
    found.hygiene.append(Setting("forbidden", [each for each in usual if each not in used], why))


def _define(found: Guess, name: str, value: str, reason: str) -> None:
    if all(each.key != name for each in found.defines):
        found.defines.append(Setting(name, value, reason))


def _redirect(found: Guess, root: Path, scripts: dict[Path, str]) -> None:
    named = {m[0]: path for path, text in scripts.items() for m in _MACHINES_CUDA.finditer(text)}
    if named:
        why = f"{shown(next(iter(named.values())), root)} names it: the lane's takes its place"
        found.build.append(Setting("redirect", sorted(named), why))
