"""Runs unspool's code for cuDNN 7.6 on a GPU that the real 7.6 does not support.

It builds a stand-in that offers 7.6's RNN calls on top of a real cuDNN 9, builds unspool against
7.6's real header, and runs the binding tests. That tests our calls, and says nothing of 7.6 itself.
Run it with a Python that has the build requirements, pytest, CuPy and ml_dtypes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def run(*command, **options):
    if status := subprocess.run(command, check=False, **options).returncode:
        sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("header", type=Path, help="the real cudnn.h of 7.6")
    parser.add_argument("--cudnn9", default="", help="the prefix of cuDNN 9; default: the system's")
    options, pytest_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        build, prefix, site = (Path(folder, name) for name in ("build", "prefix", "site"))
        defines = f"-DCUDNN7_HEADER={options.header.resolve()}", f"-DCUDNN_ROOT={options.cudnn9}"
        run("cmake", "-S", HERE, "-B", build, *defines)
        run("cmake", "--build", build)
        run("cmake", "--install", build, "--prefix", prefix)
        run(
            *(sys.executable, "-m", "pip", "install", ROOT, f"--target={site}"),
            *("--no-deps", "--no-build-isolation", "-Ccmake.define.UNSPOOL_CUDA=ON"),
            f"-Ccmake.define.CUDNN_ROOT={prefix}",
            env={"CUDAARCHS": "native"} | os.environ,
        )
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]),
            "UNSPOOL_CUDNN_DIR": str(prefix / "lib"),
            "CUDNN_MATRIX_GPU": "1",
        }
        run(sys.executable, "-m", "unspool", env=environment)
        tests = ROOT / "tests" / "bindings"
        run(sys.executable, "-m", "pytest", tests, *pytest_arguments, cwd=folder, env=environment)
    print("The code for cuDNN 7.6 passed through a stand-in. The real 7.6 was not executed.")


if __name__ == "__main__":
    main()
