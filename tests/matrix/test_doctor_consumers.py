"""`doctor` on made-up packages: each fault, a near miss, and that the remedy really mends it."""

import json

import fakes
import pytest
from environments import (
    CUDNN,
    RPATH,
    RUNPATH,
    Venv,
    cudnn,
    cudnn_wheel,
    front,
    linking,
    opening,
    put_first,
    wheel,
)
from packaging.specifiers import SpecifierSet

from cudnn_matrix.doctor.requirements import satisfiable

TO_WHEEL = f"$ORIGIN/../{CUDNN}"
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path)


def pinning(name, *requires, major=9, extras=()):
    """A package that links cuDNN, and finds the wheel by its RPATH."""
    files = {f"{name}/user.so": linking(f"libcudnn.so.{major}", RPATH + TO_WHEEL)}
    return wheel(name, "1.0", files, requires, extras)


def vendoring(version):
    """A package as auditwheel leaves it: with the front library, renamed, and no parts."""
    name = f"libcudnn-463fd6d5.so.{version}"
    files = {
        "speech/user.so": linking(name, RPATH + "$ORIGIN/../speech.libs"),
        f"speech.libs/{name}": front(version, name),
    }
    return wheel("speech", "4.4.0", files)


def onnxruntime(source=""):
    files = {PROVIDER: linking("libcudnn.so.9"), "onnxruntime/__init__.py": source}
    return wheel("onnxruntime-gpu", "1.22.0", files)


def test_a_vendored_front_library_beside_another_major(env):
    env.add(vendoring("8.9.7"), cudnn_wheel("9.1.0"))
    env.offer(cudnn_wheel("8.8.1"), cudnn_wheel("8.9.7"), cudnn_wheel("9.2.0"))
    assert env.minor_for("speech/user.so") is None
    first = env.text(status=1).splitlines()[0]
    assert first == "fails     speech 4.4.0 needs cuDNN 8.9 or a later 8.x, and gets none"
    env.paste(env.error("cannot-load", "speech 4.4.0", "libcudnn_ops_infer.so.8", "9.1.0"))
    assert env.is_quiet()
    assert env.minor_for("speech/user.so") == "9"


def test_a_vendored_front_library_takes_later_parts_but_must_be_shown_them(env):
    env.add(vendoring("9.1.0"), cudnn_wheel("9.5.0"))
    remedy = env.error("out-of-reach", "speech 4.4.0", "9.5.0")
    assert remedy.startswith("export ")
    env.paste(remedy)
    assert env.is_quiet()
    assert env.minor_for("speech/user.so") == "5"


def test_two_majors_cannot_share_one_wheel(env):
    env.add(vendoring("8.9.7"), pinning("deep", "nvidia-cudnn-cu12==9.1.0.1"), cudnn_wheel("9.1.0"))
    remedy = env.error("cannot-load", "speech 4.4.0")
    assert "speech 4.4.0 and deep 1.0 cannot share an environment" in remedy


def test_two_majors_share_an_environment_in_wheels_for_two_cudas(env):
    env.add(pinning("new", "nvidia-cudnn-cu12==9.1.0.1"), cudnn_wheel("9.1.0"))
    env.add(pinning("old", "nvidia-cudnn-cu11==8.6.0.1", major=8))
    env.offer(cudnn_wheel("8.6.0", cuda=11))
    env.paste(env.error("wrong-release", "old 1.0"))
    assert env.is_quiet()
    assert (env.minor_for("old/user.so"), env.minor_for("new/user.so")) == ("6", "1")


def test_one_pin_satisfies_all_that_ask(env):
    env.add(pinning("one", "nvidia-cudnn-cu12>=9.3"), pinning("two", "nvidia_cudnn_cu12<9.6"))
    env.add(cudnn_wheel("9.1.0"))
    env.offer(cudnn_wheel("9.5.0"), cudnn_wheel("9.7.0"))
    env.paste(env.error("wrong-release", "one 1.0", "nvidia-cudnn-cu12>=9.3", "9.1.0.1"))
    assert env.is_quiet()
    assert env.minor_for("one/user.so") == "5"
    env.add(pinning("three", "nvidia-cudnn-cu12>=9.7"))
    assert "three 1.0 and two 1.0 cannot share" in env.error("wrong-release", "three 1.0")


OLD = "nvidia-cudnn-cu12==8.9.2.26"


@pytest.mark.parametrize(
    ("requires", "other", "status"),
    [
        ([OLD], [], 1),
        ([f"{OLD}; sys_platform == 'linux' and python_version >= '3'"], [], 1),
        ([f"{OLD}; sys_platform == 'win32'"], [], 0),
        ([f"{OLD}; extra == 'gpu'"], [], 0),
        ([f"{OLD}; extra == 'gpu'"], ["pure[gpu]"], 1),
        ([f"{OLD}; extra == 'gpu'"], ["pure[gpu]; extra == 'all'"], 0),
        ([f"{OLD}; extra == 'gpu'", "other; extra == 'gpu'"], [], 1),
        ([f"{OLD}; extra == 'gpu'", "absent; extra == 'gpu'"], [], 0),
        (["nvidia-cudnn-cu12~=9.0", "nvidia-cudnn-frontend==1.0", "no requirement!"], [], 0),
    ],
)
def test_metadata_counts_with_its_markers_and_extras(env, requires, other, status):
    env.add(wheel("pure", "1", {}, requires, ["gpu"]), wheel("other", "1", {}, other, ["all"]))
    env.add(cudnn_wheel("9.1.0"))
    assert [each["path"] for each in env.findings(status)] == ["pure 1"] * status


def test_a_pin_under_an_unused_extra_is_only_a_floor(env):
    env.add(pinning("deep", "nvidia-cudnn-cu12==9.3.0.1; extra == 'gpu'", extras=["gpu"]))
    env.add(cudnn_wheel("9.5.0"))
    assert env.is_quiet()
    fakes.write(env.site / "nvidia/cudnn", cudnn("9.1.0"))
    env.error("wrong-release", "9.3 or a later 9.x", "gets cuDNN 9.1.0")


@pytest.mark.parametrize(
    ("text", "expected"),
    [(">9.1,<9.2", True), (">=9,!=9.0.*,<10", True), ("~=9.0,<9", False), ("==9.1.*,>9.2", False)],
)
def test_whether_a_range_holds_any_version(text, expected):
    assert satisfiable(SpecifierSet(text)) == expected


def test_wheels_for_two_cudas_overwrite_each_other(env):
    env.add(pinning("deep", "nvidia-cudnn-cu12>=9.1"), cudnn_wheel("9.1.0"))
    env.add(cudnn_wheel("9.12.0", cuda=13, engines=["engines_tensor_ir"]))
    env.offer(cudnn_wheel("9.1.0"))
    env.paste(env.error("overwritten", "The files of nvidia-cudnn-cu13 9.12.0.1 won", "-cu12 9.1"))
    assert env.is_quiet()
    assert env.minor_for("deep/user.so") == "1"


@pytest.mark.parametrize("cpu_last", [True, False])
def test_a_cpu_build_overwrites_the_gpu_build(env, cpu_last):
    user = linking("libcudnn.so.9", RPATH + TO_WHEEL)
    gpu = wheel("fast-gpu", "1", {"fast/user.so": user, "fast/core.so": "gpu"})
    cpu = wheel("fast", "1", {"fast/core.so": "cpu"})
    env.add(cudnn_wheel("9.1.0"), *([gpu, cpu] if cpu_last else [cpu, gpu]))
    if cpu_last:
        env.offer(gpu)
        env.paste(env.error("overwritten", "fast-gpu 1", "The files of fast 1 won"))
    assert env.is_quiet()


def test_a_part_that_only_the_release_names(env):
    whole = cudnn_wheel("9.29.0", engines=["never_heard_of"])
    env.add(pinning("deep"), whole)
    env.offer(whole)
    assert env.is_quiet()
    (env.site / CUDNN / "libcudnn_never_heard_of.so.9").unlink()
    assert env.minor_for("deep/user.so") is None
    env.paste(env.error("broken-install", "lacks libcudnn_never_heard_of.so.9"))
    assert env.is_quiet()
    assert env.minor_for("deep/user.so") == "29"


def test_a_part_that_the_wheel_never_had_comes_from_another_release(env, scratch, monkeypatch):
    engines = ["engines_tensor_ir"]
    env.add(pinning("deep"), cudnn_wheel("9.20.0", engines=engines, without="tensor_ir"))
    assert env.is_quiet()
    other = fakes.write(scratch, cudnn("9.23.0", engines=engines)) / "lib"
    put_first(monkeypatch, other)
    env.paste(env.error("mixed-libraries", "libcudnn_engines_tensor_ir.so.9", "of cuDNN 9.23.0"))
    assert env.is_quiet()
    entry = f"libcudnn_engines_tensor_ir.so.9 (libc6) => {other}/libcudnn_engines_tensor_ir.so.9"
    fakes.write(scratch, {"bin/ldconfig": f"#!/bin/sh\necho '{entry}'\n"})
    monkeypatch.setenv("PATH", f"{scratch}/bin", prepend=":")
    assert env.error("mixed-libraries", "released without it") == f"uninstall the cuDNN in {other}"


def test_a_package_that_does_not_look_in_the_wheel(env):
    env.add(onnxruntime(), cudnn_wheel("9.1.0"))
    assert env.minor_for(PROVIDER) is None
    remedy = env.error("out-of-reach", "onnxruntime-gpu 1.22.0", "does not look there")
    assert "install" not in remedy.replace(str(env.root), "")
    env.paste(remedy)
    assert env.is_quiet()
    assert env.minor_for(PROVIDER) == "1"


def test_one_that_looks_there_on_request_is_no_error(env):
    env.add(onnxruntime("def preload_dlls(): ..."), cudnn_wheel("9.1.0"))
    (found,) = env.findings(status=0)
    assert "onnxruntime.preload_dlls()" in found["message"]
    env.paste(found["remedy"])
    assert env.is_quiet()


@pytest.mark.parametrize(
    ("files", "requires"),
    [({"mine/__init__.py": "import nvidia.cudnn"}, []), ({}, ["torch"])],
)
def test_an_unknown_package_may_open_the_wheel_itself(env, files, requires):
    files = files | {"mine/user.so": linking("libcudnn.so.9")}
    env.add(wheel("mine", "1", files, requires), cudnn_wheel("9.1.0"))
    assert env.is_quiet()


def test_the_code_that_opens_the_wheel_may_come_in_another_package(env):
    env.add(wheel("mine-cu12", "1", {"mine/user.so": linking("libcudnn.so.9")}))
    env.add(cudnn_wheel("9.1.0"))
    env.error("out-of-reach", "mine-cu12 1")
    env.add(wheel("mine", "1", {"mine/__init__.py": "import nvidia.cudnn"}))
    assert env.is_quiet()


def test_a_name_with_no_version_needs_a_link(env):
    library = "paddle/libs/libphi.so"
    version = "cuda_version     = '11.8'\ncudnn_version    = '8.6.0'\n"
    files = {library: opening('"libcudnn.so"'), "paddle/version/__init__.py": version}
    env.add(wheel("paddlepaddle-gpu", "2.6.2", files), cudnn_wheel("8.9.7", cuda=11))
    assert env.minor_for(library) is None
    env.paste(env.error("cannot-load", "paddlepaddle-gpu 2.6.2", "no libcudnn.so for"))
    assert env.is_quiet()
    assert env.minor_for(library) == "9"


def test_a_name_that_is_opened_at_run_time(env):
    env.add(wheel("mine", "1", {"mine/user.so": opening('"libcudnn.so.8"', RUNPATH + TO_WHEEL)}))
    prose = fakes.shared_library('const char* a = "see libcudnn.so.7 for more";', "a.so")
    env.add(wheel("talk", "1", {"talk/a.so": prose}), cudnn_wheel("9.1.0"))
    env.offer(cudnn_wheel("8.9.7"))
    env.paste(env.error("cannot-load", "mine 1", "libcudnn.so.8"))
    assert env.is_quiet()
    assert env.minor_for("mine/user.so") == "9"


def test_tensorflow_makes_up_the_name_and_may_stay_on_the_cpu(env):
    name = '(sprintf(text, "lib%s.so.%d", "cudnn", eight), text)'
    library = "tensorflow/libtensorflow_framework.so.2"
    info = "OrderedDict([('cuda_version', '11.8'), ('cudnn_version', '8')])"
    files = {library: opening(name), "tensorflow/python/platform/build_info.py": info}
    env.add(wheel("tensorflow", "2.12.0", files))
    assert env.text(status=0).startswith("no cuDNN  tensorflow 2.12.0 needs cuDNN 8.6 or a later")
    env.add(cudnn_wheel("8.5.0", cuda=11))
    env.exports.append(f"export LD_LIBRARY_PATH='{env.site / CUDNN}':$LD_LIBRARY_PATH")
    env.offer(cudnn_wheel("8.6.0", cuda=11))
    env.paste(env.error("wrong-release", "tensorflow 2.12.0", "8.6", "gets cuDNN 8.5.0"))
    assert env.is_quiet()
    assert env.minor_for(library) == "6"


def test_cupy_does_without_cudnn_and_has_a_store_of_its_own(env, scratch, monkeypatch):
    config = {"cuda": "12.x", "cudnn": {"version": "8.8.1", "filenames": ["libcudnn.so.8"]}}
    files = {
        "cupy/cudnn.so": linking("libcudnn.so.8"),
        "cupy/.data/_wheel.json": json.dumps(config),
    }
    env.add(wheel("cupy-cuda12x", "13.4.1", files), cudnn_wheel("9.1.0"))
    monkeypatch.setenv("CUPY_CUDA_LIB_PATH", str(scratch))
    assert env.is_quiet()
    fakes.write(scratch / "12.x/cudnn/8.8.1", cudnn("8.8.1"))
    assert "cuDNN 8.8.1, by CuPy's own store" in env.text(status=0)


def test_pytorch_finds_a_wheel_in_another_folder_of_the_path(env, scratch, monkeypatch):
    files = {"torch/user.so": linking("libcudnn.so.9", RPATH + TO_WHEEL)}
    monkeypatch.setenv("PYTHONPATH", str(fakes.write(scratch, cudnn_wheel("9.1.0"))))
    env.add(wheel("torch", "1.12.0", files))
    env.error("out-of-reach", "torch 1.12.0")
    fakes.write(env.site, {"torch/__init__.py": "    _preload_cuda_deps(err)"})
    assert env.is_quiet()


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_a_variable_puts_another_release_first(env, variable):
    env.add(pinning("deep", "nvidia-cudnn-cu12==9.5.0.1"), cudnn_wheel("9.5.0"))
    old = fakes.write(env.root / "old", cudnn("9.1.0")) / "lib"
    value = old / "libcudnn.so.9" if variable == "LD_PRELOAD" else f"{old}:$LD_LIBRARY_PATH"
    env.exports.append(f"export {variable}={value}")
    assert env.minor_for("deep/user.so") == "1"
    env.paste(env.error("shadowed" if "PRE" in variable else "mixed-libraries", variable, "9.1.0"))
    assert env.is_quiet()
    assert env.minor_for("deep/user.so") == "5"


def test_a_library_of_cudas_that_is_missing_too(env):
    cudart = {"libcudart.so.11.0": fakes.shared_library("", "libcudart.so.11.0")}
    links = f",--no-as-needed,{fakes.write(env.root, cudart)}/libcudart.so.11.0"
    files = {"mine/user.so": linking("libcudnn.so.8", RPATH + TO_WHEEL + links)}
    env.add(wheel("mine", "1", files), cudnn_wheel("8.9.7", cuda=11))
    runtime = {f"nvidia/cuda_runtime/lib/{name}": each for name, each in cudart.items()}
    env.offer(wheel("nvidia-cuda-runtime-cu11", "11.8", runtime))
    assert env.minor_for("mine/user.so") is None
    env.paste(env.error("cannot-load", "also links libcudart.so.11.0"))
    assert env.is_quiet()
    assert env.minor_for("mine/user.so") == "9"


def test_a_part_of_8_that_opens_nvrtc_by_a_name_that_no_wheel_has(env):
    source = """void* dlopen(const char*, int);
        __attribute__((constructor)) void f() { dlopen("libnvrtc.so", 1); }"""
    part = fakes.shared_library(source, f"libcudnn_cnn_infer.so.8{RUNPATH}$ORIGIN")
    nvrtc = {"nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2": fakes.shared_library("", "libnvrtc.so.11.2")}
    env.add(cudnn_wheel("8.7.0", cuda=11), {f"{CUDNN}/libcudnn_cnn_infer.so.8": part})
    env.offer(wheel("nvidia-cuda-nvrtc-cu11", "11.8", nvrtc))
    if env.prints("ctypes.CDLL('libnvrtc.so')") is not None:
        pytest.skip("this machine has a libnvrtc.so of its own")
    env.paste(env.error("broken-install", "opens libnvrtc.so"))
    assert env.is_quiet()


def test_nothing_of_the_users_is_run_and_damage_is_no_crash(env, scratch):
    trap = "open('ran', 'w')"
    files = {"mine/__init__.py": trap, "mine/cut.so": linking("libcudnn.so.9")[:600]}
    env.add(wheel("mine", "1", files | {"mine/text.so": "libcudnn.so.9", "mine/gone.so": ""}))
    (env.site / "mine/gone.so").unlink()
    env.add({"a-1.dist-info/METADATA": b"\xff\xfe", "b-1.dist-info/RECORD": '"a.so,\n'})
    marked = "\ufeffName: c\r\nVersion: 1\r\nRequires-Dist: nvidia-cudnn-cu12<9\r\n\r\nText"
    env.add({"c-1.dist-info/METADATA": marked}, cudnn_wheel("9.1.0"))
    fakes.write(scratch, {"json.py": trap})
    env.error("wrong-release", "c 1")
    assert not (scratch / "ran").exists()
