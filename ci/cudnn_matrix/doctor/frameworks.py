"""How the frameworks look for cuDNN, where their libraries do not show it.

Each function is given what the package's libraries and metadata say, and corrects it. Where a
framework changed its ways, the installed source tells which it has, rather than a version number.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.doctor.environment import Environment, Package, text_of
from cudnn_matrix.doctor.installs import front_name
from cudnn_matrix.doctor.needs import UNVERSIONED, Consumer, Need, Preload, Use, When
from cudnn_matrix.doctor.requirements import numbers_in

_Framework = Callable[[Consumer, Package, Environment], Consumer]

# From TensorFlow's table of tested builds: the first release on each minor of cuDNN 8.
# From 2.14 its metadata says it.
_TENSORFLOW_BUILDS = {(2, 5): (8, 1), (2, 12): (8, 6)}


def wheel_libraries(environment: Environment) -> tuple[Path, ...]:
    """What a framework opens by path. It leaves cuDNN's parts to cuDNN."""
    return tuple(f for f in environment.cuda_libraries if not f.name.startswith("libcudnn_"))


def _opening(files: Iterable[Path], *names: str) -> tuple[Need, ...]:
    return tuple(Need(file, names) for file in files if file.is_file())


def _pytorch(found: Consumer, package: Package, environment: Environment) -> Consumer:
    """It links cuDNN, with an RPATH to the wheel. `import torch` also searches sys.path."""
    source = text_of(package.site / "torch/__init__.py")
    if "_preload_cuda_deps(" not in source:
        return found
    always = re.search(r"^\s+_preload_cuda_deps\((required=False)?\)", source, re.M)
    when = When.FIRST if always else When.IF_NOT_FOUND
    return replace(found, preload=Preload(wheel_libraries(environment), when, "`import torch`"))


def _jax(found: Consumer, package: Package, environment: Environment) -> Consumer:
    """XLA makes up the library's name at run time. Newer plugins open the wheel first."""
    if local := re.search(r"\+cuda(\d+)\.cudnn(\d)(\d+)", package.version):
        cuda, major, minor = map(int, local.groups())
        found = replace(found, built_on=(major, minor), cuda=cuda)
        files = [each for each in package.libraries if each.name == "xla_extension.so"]
    else:
        files = [each for each in package.libraries if each.name == "_versions.so"]
    if not (found.built_on and files):
        return found
    found = replace(found, needs=_opening(files, front_name(found.built_on[0])))
    source = text_of(package.site / f"jax_plugins/xla_cuda{found.cuda}/__init__.py")
    if '_load("cudnn"' not in source:
        return found
    return replace(found, preload=Preload(wheel_libraries(environment), cause="JAX's plugin"))


def _tensorflow(found: Consumer, package: Package, _: Environment) -> Consumer:
    """It makes up the name too, from its build's major. Newer wheels have a RUNPATH to NVIDIA's."""
    root = package.site / "tensorflow"
    text = text_of(root / "python/platform/build_info.py")
    build = {key: int(value) for key, value in re.findall(r"'(cudnn|cuda)_version', '(\d+)", text)}
    if "cudnn" not in build:
        return found
    release = numbers_in(package.version)[:2]
    tested = [cudnn for since, cudnn in _TENSORFLOW_BUILDS.items() if since <= release]
    built_on = next(
        each
        for each in (found.built_on, *tested[-1:], (build["cudnn"],))
        if each[:1] == (build["cudnn"],)
    )
    needs = _opening(sorted(root.glob("libtensorflow_framework.so.?")), front_name(built_on[0]))
    return replace(found, needs=needs, built_on=built_on, cuda=build.get("cuda"), use=Use.ON_GPU)


def _onnxruntime(found: Consumer, package: Package, environment: Environment) -> Consumer:
    """Its CUDA provider has no search path. The wheels serve it only if something opened them."""
    provider = package.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    needs = tuple(each for each in found.needs if each.file == provider)
    # The newest open it at run time, under a name that the compiler has folded into the code.
    if not needs and found.built_on:
        needs = _opening([provider], front_name(found.built_on[0]), UNVERSIONED)
    found = replace(found, needs=needs or found.needs)
    if found.majors and not found.built_on:
        # It makes no test of the minor.
        found = replace(found, built_on=(found.majors[0], 0))
    if "def preload_dlls" in text_of(package.site / "onnxruntime/__init__.py"):
        request = "onnxruntime.preload_dlls()"
    elif any("cuda" in file.name for file in _libraries_of("torch", environment)):
        request = "import torch"
    else:
        return found
    return replace(found, preload=Preload(wheel_libraries(environment), When.ON_REQUEST, request))


def _libraries_of(name: str, environment: Environment) -> Iterable[Path]:
    return environment.packages[name].libraries if name in environment.packages else ()


def _ctranslate2(found: Consumer, _: Package, __: Environment) -> Consumer:
    """Its wheel holds cuDNN's front library alone, and it opens nothing by path."""
    advice = "ctranslate2 4.5 and later are not built on cuDNN 8" if found.majors == [8] else ""
    return replace(found, use=Use.ON_GPU, advice=advice)


def _cupy(found: Consumer, package: Package, _: Environment) -> Consumer:
    """Only `cupyx.cudnn` needs it. It first opens the copy that CuPy's own installer keeps."""
    found = replace(found, use=Use.OPTIONAL)
    try:
        wheel = json.loads(text_of(package.site / "cupy/.data/_wheel.json"))
        store = Path(os.environ.get("CUPY_CUDA_LIB_PATH") or Path.home() / ".cupy/cuda_lib")
        root = store / wheel["cuda"] / "cudnn" / wheel["cudnn"]["version"]
        files = [file for name in wheel["cudnn"]["filenames"] for file in root.glob(f"lib*/{name}")]
        cuda, built_on = numbers_in(wheel["cuda"])[0], numbers_in(root.name)[:2]
    except (ValueError, LookupError):
        return found
    preload = Preload(tuple(files), cause="CuPy's own store", of_wheels=False)
    return replace(found, built_on=built_on, cuda=cuda, preload=preload)


def _paddle(found: Consumer, package: Package, _: Environment) -> Consumer:
    """Before 3.0 it asks for the name without a version, which none of NVIDIA's wheels has."""
    text = text_of(package.site / "paddle/version/__init__.py")
    build = re.search(r"cuda_version += '(\d+).*\ncudnn_version += '(\d+)\.(\d+)", text)
    if not (build and package.version.startswith("2.")):
        return found
    cuda, major, minor = map(int, build.groups())
    needs = _opening([package.site / "paddle/libs/libphi.so"], UNVERSIONED)
    toolkit = (Path("/usr/local/cuda/lib64/libcudnn.so"),)
    preload = Preload(toolkit, When.IF_NOT_FOUND, "Paddle's default path", of_wheels=False)
    return replace(found, needs=needs, built_on=(major, minor), cuda=cuda, preload=preload)


_FRAMEWORKS: dict[str, _Framework] = {
    "torch": _pytorch,
    r"jaxlib|jax-cuda\d+-plugin": _jax,
    "tensorflow|tensorflow-gpu|tf-nightly": _tensorflow,
    "onnxruntime-(gpu|training)": _onnxruntime,
    "ctranslate2": _ctranslate2,
    r"cupy(-cuda\w+)?": _cupy,
    "paddlepaddle-gpu": _paddle,
}


def framework_of(package: Package) -> _Framework | None:
    return next((f for name, f in _FRAMEWORKS.items() if re.fullmatch(name, package.name)), None)
