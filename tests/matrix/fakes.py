"""Small stand-ins for NVIDIA's files: enough for the tool to find, version and open them."""

import subprocess
import sys
import tempfile
import textwrap
import time
from functools import cache
from pathlib import Path

NVCC = """#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release 12.9, V12.9.86" ;;
  --dryrun) echo "#\\$ INCLUDES=\\"-I$(dirname "$0")/../include\\"" >&2 ;;
  --list-gpu-arch) printf 'compute_%s\\n' 50 70 75 80 90 120 ;;
esac
"""


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if path.parent.name == "bin":
            path.chmod(0o755)
    return root


@cache
def shared_library(source, soname, needs=None):
    """`needs` is the name of a library that it links to, and that is then thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {"source.cc": f'extern "C" {{ {source} }}'})
        command = ["c++", "-shared", "-fPIC", "source.cc", "-o", "out", f"-Wl,-soname,{soname}"]
        if needs:
            write(Path(folder), {needs: shared_library("", needs)})
            command += ["-Wl,--no-as-needed", f"./{needs}"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def library(version, needs=None):
    source = f"""
        int cudnnGetProperty(int part, int* value) {{
          const int parts[] = {{{version.replace(".", ",")}}};
          *value = parts[part];
          return 0;
        }}
        unsigned long cudnnGetCudartVersion() {{ return 12090; }}"""
    return shared_library(source, f"libcudnn.so.{version[0]}", needs)


def macros(version):
    parts = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=False)
    return "".join(f"#define CUDNN_{name} {value}\n" for name, value in parts)


def cudnn(version, prefix="", needs=None):
    """The files of a cuDNN as a wheel has them: no libcudnn.so, and only the major in the name."""
    return {
        f"{prefix}include/cudnn.h": '#include "cudnn_version.h"\n',
        f"{prefix}include/cudnn_version.h": macros(version),
        f"{prefix}lib/libcudnn.so.{version[0]}": library(version, needs),
    }


def program(source):
    """A command that opens cuDNN 9 and runs `source`, which knows the `minor` and the `seed`."""
    opening = """import ctypes, os, random, sys
cudnn, part = ctypes.CDLL("libcudnn.so.9"), ctypes.c_int()
cudnn.cudnnGetProperty(1, ctypes.byref(part))
minor, seed = part.value, int(os.environ.get("CUDNN_MATRIX_SEED", 0))
"""
    return ["--", sys.executable, "-S", "-c", opening + textwrap.dedent(source)]


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, f"it ended before it wrote {path}"
        time.sleep(0.05)


def is_alive(pid):
    """A zombie that nobody reaps, as in a container, is dead."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def driver(architecture, name="Fake"):
    source = f"""
        int cuInit(int) {{ return 0; }}
        int cuDeviceGet(int* device, int) {{ return *device = 0; }}
        int cuDeviceGetName(char* to, int, int) {{ __builtin_strcpy(to, "{name}"); return 0; }}
        int cuDeviceGetAttribute(int* value, int which, int) {{
          *value = which == 75 ? {architecture // 10} : {architecture % 10};
          return 0;
        }}
        int cuDriverGetVersion(int* version) {{ *version = 13000; return 0; }}"""
    return {"libcuda.so.1": shared_library(source, "libcuda.so.1")}


def no_driver():
    """Hides the machine's own GPU, if it has one."""
    return {"libcuda.so.1": shared_library("int cuInit(int) { return 100; }", "libcuda.so.1")}
