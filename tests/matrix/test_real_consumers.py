"""`doctor` on the real wheels of public reports, beside the store's cuDNNs."""

import hashlib
import platform
import shutil
import sys
import zipfile

import fakes
import pytest
from environments import CUDNN, Venv
from trees import real_cudnn

from cudnn_matrix.sdk import pypi
from cudnn_matrix.sdk.model import Package

pytestmark = pytest.mark.slow

V8_9, V9_0, V9_29 = "cudnn-8.9.7.29-cuda12", "cudnn-9.0.0.312-cuda12", "cudnn-9.29.0.40-cuda13"
HASHES = {
    "ctranslate2==4.4.0": "7653f1f22da29bbb0ba5704ac27b1a3fbde1f34b2b65a703dd20f7e2331eb03c",
    "ctranslate2==4.5.0": "89db5b18dfc7f7bf84cafaf7cc36e885aafcaeac936977eefd3e4768fd7b2879",
    "jax-cuda12-plugin==0.10.2": "76bbfece2f6effb4e8908eb8a5fbf1abbc1125de667683ec2ffba51c63dc57af",
    "onnxruntime-gpu==1.22.0": "d30c1512f22b1f01bacb4f177d49cbefd23e0f4bef56066f1282992d133e6ff8",
}
# As CTranslate2 does on first use: its extension is loaded, and then calls its own front library.
USE_CTRANSLATE2 = """import glob, sysconfig
site = sysconfig.get_path('platlib')
ctypes.CDLL(*glob.glob(site + '/ctranslate2/_ext*.so'))
print(ctypes.CDLL(*glob.glob(site + '/ctranslate2.libs/libcudnn*')).cudnnGetVersion())"""


@pytest.fixture
def env(tmp_path):
    yield Venv(tmp_path)
    shutil.rmtree(tmp_path / "an env")


def install(env, requirement):
    if (sys.version_info[:2], platform.machine()) != ((3, 11), "x86_64"):
        pytest.skip("the wheels that are pinned are for Python 3.11 on x86-64")
    (folder := env.root / "download").mkdir()
    archive = pypi.download(Package("pypi", *requirement.split("==")), folder, lambda *_: None)
    with archive.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == HASHES[requirement]
    with zipfile.ZipFile(archive) as wheel:
        wheel.extractall(env.site)
    shutil.rmtree(folder)


def link_cudnn(env, entry, replacing=False):
    """As pip would install the wheel, but with links into the store."""
    if replacing:
        for each in (env.site / "nvidia/cudnn", *env.site.glob("nvidia_cudnn*")):
            shutil.rmtree(each)
    store = real_cudnn(entry).root.parent.parent
    for file in (*store.glob("nvidia/cudnn/*/*"), *store.glob("nvidia_cudnn*/*")):
        link = env.site / file.relative_to(store)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(file)


def stand_in(env, **libraries):
    """CUDA's own libraries are gigabytes, and nothing here calls them."""
    for folder, names in libraries.items():
        env.add({f"nvidia/{folder}/lib/{n}": fakes.shared_library("", n) for n in names.split()})


def test_ctranslate2_for_cudnn_8_beside_9(env):
    install(env, "ctranslate2==4.4.0")
    link_cudnn(env, V9_0)
    stand_in(env, cublas="libcublas.so.12")
    assert env.prints(USE_CTRANSLATE2) is None
    remedy = env.error("cannot-load", "ctranslate2 4.4.0", "cuDNN 8.9", "libcudnn_ops_infer.so.8")
    pip, export = remedy.split(" && ")
    assert pip.endswith("install 'nvidia-cudnn-cu12>=8.9,<9'")
    link_cudnn(env, V8_9, replacing=True)
    env.paste(export)
    assert env.is_quiet()
    assert env.prints(USE_CTRANSLATE2) == "8907"


def test_ctranslate2_for_cudnn_9_does_not_look_in_the_wheel(env):
    install(env, "ctranslate2==4.5.0")
    link_cudnn(env, V9_29)
    stand_in(env, cublas="libcublas.so.12")
    assert env.prints(USE_CTRANSLATE2) is None
    env.paste(env.error("out-of-reach", "ctranslate2 4.5.0", "9.29.0"))
    assert "works     ctranslate2 4.5.0" in env.text(status=0)
    assert env.prints(USE_CTRANSLATE2) == "92900"


def test_jax_is_built_on_the_floor_of_its_metadata(env):
    install(env, "jax-cuda12-plugin==0.10.2")
    link_cudnn(env, V9_0)
    ask = "from jax_cuda12_plugin._versions import *"
    ask += "; print(cudnn_build_version(), cudnn_get_version())"
    assert env.prints(ask) == "90800 90000"
    remedy = env.error("wrong-release", "jax-cuda12-plugin 0.10.2", "9.8", "gets cuDNN 9.0.0")
    assert remedy.endswith("install 'nvidia-cudnn-cu12>=9.8,<10'")
    link_cudnn(env, V9_29, replacing=True)
    assert "works     jax-cuda12-plugin" in env.text(status=0)
    assert env.prints(ask) == "90800 92900"


def test_onnxruntime_looks_in_the_wheel_only_on_request(env):
    install(env, "onnxruntime-gpu==1.22.0")
    link_cudnn(env, V9_0)
    stand_in(env, cublas="libcublas.so.12 libcublasLt.so.12", cuda_runtime="libcudart.so.12")
    stand_in(env, curand="libcurand.so.10", cufft="libcufft.so.11", cuda_nvrtc="libnvrtc.so.12")
    provider = env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    ldd = f"import subprocess; subprocess.run(['ldd', {str(provider)!r}])"
    assert "libcudnn.so.9 => not found" in env.prints(ldd)
    (found,) = env.findings(status=0)
    assert (found["rule"], found["remedy"].split()[0]) == ("out-of-reach", "export")
    assert "onnxruntime.preload_dlls()" in found["message"]
    env.paste(found["remedy"])
    assert env.is_quiet()
    assert "=> not found" not in env.prints(ldd)


@pytest.mark.parametrize(("first", "last"), [(V9_0, V9_29), (V9_29, V9_0)])
def test_the_wheels_for_cuda_12_and_13(env, first, last):
    link_cudnn(env, first)
    assert env.is_quiet()
    link_cudnn(env, last)
    _, version, cuda = last.split("-")
    env.error("overwritten", f"The files of nvidia-cudnn-cu{cuda[-2:]} {version} won")


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("part", ["libcudnn_engines_tensor_ir.so.9", "libcudnn_ext.so.9"])
def test_the_newest_release_without_one_of_its_new_parts(env, part, recorded):
    link_cudnn(env, V9_29)
    (env.site / CUDNN / part).unlink()
    if not recorded:
        shutil.rmtree(*env.site.glob("nvidia_cudnn*"))
    env.error("broken-install", f"its folder lacks {part}.")
