"""One folder that holds a cuDNN and its CUDA as NVIDIA's installer lays them out.

It is made of links into the store, so it costs no space. nvcc takes the folder of the link through
which it is called for its home, and so does every build system that asks it.

    bin/  include/  lib/  lib64/  lib/stubs/  lib/pkgconfig/  nvvm/  targets/x86_64-linux/
    loader/         cuDNN under its unversioned names, for dlopen
    loader/stubs/   the link stubs under their sonames, so that programs start without a GPU
"""

import hashlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.toolchain import Toolchain
from cudnn_matrix.system.console import exclusive
from cudnn_matrix.system.stamp import Stamp

_TARGET = Path("targets/x86_64-linux")
_LAYOUT = 2


@dataclass(frozen=True)
class Toolkit:
    root: Path
    # The root again, unless the CUDA is the machine's, which is used where it lies.
    cuda_home: Path
    nvcc: Path
    include_dirs: tuple[Path, ...]
    link_dirs: tuple[Path, ...]
    # Where CUDA's real libraries lie once they are fetched.
    real_dirs: tuple[Path, ...] = ()

    def loader_dirs(self, gpu: bool) -> list[Path]:
        """With a GPU, a missing library must be an error, and not a stub that computes nothing."""
        loader = self.root / "loader"
        return [loader, *self.real_dirs, *([] if gpu else [loader / "stubs"])]


def beside_machine(shelf: Path, cudnn: Cudnn, toolchain: Toolchain) -> Toolkit:
    """Only the cuDNN is laid out."""
    root, target = _assemble(shelf, cudnn, toolchain, []), toolchain.target_dir
    home = target.parents[1] if target.parent.name == "targets" else target
    # The compiler has the system's folders already, and must keep them last.
    includes = [] if target == Path("/usr") else [target / "include"]
    links = [each for name in ("lib", "lib64") for each in (target / name, target / name / "stubs")]
    link_dirs = (root / "lib", *filter(Path.is_dir, links if includes else []))
    return Toolkit(root, home, toolchain.nvcc, (root / "include", *includes), link_dirs)


def from_store(
    shelf: Path, cudnn: Cudnn, toolchain: Toolchain, libraries: Path, real: Iterable[Path]
) -> Toolkit:
    """`libraries` is the entry of headers and stubs; the `real` entries may be yet to come."""
    root = _assemble(shelf, cudnn, toolchain, [toolchain.nvcc.parents[1], libraries])
    real_dirs = tuple(each / _TARGET / "lib" for each in real)
    links = (root / "lib", root / "lib/stubs")
    return Toolkit(root, root, root / "bin/nvcc", (root / "include",), links, real_dirs)


def _assemble(shelf: Path, cudnn: Cudnn, toolchain: Toolchain, entries: list[Path]) -> Path:
    digest = hashlib.sha256(repr((cudnn, entries)).encode()).hexdigest()[:8]
    root = shelf / f"cudnn-{dotted(cudnn.version)}-cuda{toolchain.version[0]}-{digest}"
    manifests = [(each / "manifest.json").read_bytes() for each in entries]
    stamp = Stamp(root / "stamp", _LAYOUT, manifests, sorted(cudnn.lib_dir.glob("libcudnn*")))
    with exclusive(root):
        if not stamp.is_current():
            shutil.rmtree(root, ignore_errors=True)
            for name in ("include", "lib"):
                (root / _TARGET / name).mkdir(parents=True)
                (root / name).symlink_to(_TARGET / name)
            (root / "lib64").symlink_to("lib")
            _add_cudnn(root, cudnn)
            for entry in entries:
                _add_cuda(root, entry)
            if entries:
                _offer_stubs(root, toolchain)
            stamp.write()
    return root


def _add_cudnn(root: Path, cudnn: Cudnn) -> None:
    major = cudnn.version[0]
    for header in sorted(cudnn.include_dir.glob("cudnn*.h")):
        _link(root / "include" / header.name, header)
        # Debian's packages may have cudnn_v9.h alone.
        _link(root / "include" / header.name.replace(f"_v{major}.h", ".h"), header)
    for library in cudnn.lib_dir.glob(f"libcudnn*.so.{major}"):
        for name in (f"lib/{library.name}", f"lib/{library.stem}", f"loader/{library.stem}"):
            _link(root / name, library)
    _describe(root, "cudnn", dotted(cudnn.version), "-lcudnn")


def _add_cuda(root: Path, entry: Path) -> None:
    for folder in ("bin", "nvvm", _TARGET / "include", _TARGET / "lib"):
        for file in (entry / folder).rglob("*"):
            if file.is_file():
                _link(root / file.relative_to(entry), file)
    _link(root / _TARGET / "nvvm", root / "nvvm")
    _link(root / _TARGET / "bin", root / "bin")
    # Their own descriptions name the folder in which they were packed.
    for file in entry.glob("lib/pkgconfig/*.pc"):
        name, _, version = file.stem.rpartition("-")
        flags = " ".join(re.findall(r" (-l\S+)", file.read_text()))
        for each in (name, file.stem):
            _describe(root, each, version, flags)


def _offer_stubs(root: Path, toolchain: Toolchain) -> None:
    """Each stands in for its real library, except the driver's, which no toolkit has in lib/."""
    for stub in root.glob("lib/stubs/*.so"):
        if stub.name != "libcuda.so":
            _link(root / "lib" / stub.name, stub.resolve())
        # cuSPARSE's needs nvJitLink, which has none, but takes nothing from it: it serves for both.
        names = re.escape(stub.name.encode()) + rb"\.\d+|libnvJitLink\.so\.\d+"
        for soname in re.findall(names, stub.read_bytes()):
            _link(root / "loader/stubs" / soname.decode(), stub.resolve())
    (root / "version.txt").write_text(f"CUDA Version {dotted(toolchain.version)}\n")


def _describe(root: Path, name: str, version: str, flags: str) -> None:
    (root / "lib/pkgconfig").mkdir(exist_ok=True)
    prefix = str(root).replace(" ", r"\ ")
    (root / "lib/pkgconfig" / f"{name}.pc").write_text(
        f"prefix={prefix}\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n"
        f"Name: {name}\nDescription: NVIDIA {name}\nVersion: {version}\n"
        f"Libs: -L${{libdir}} -L${{libdir}}/stubs {flags}\nCflags: -I${{includedir}}\n"
    )


def _link(link: Path, target: Path) -> None:
    """The first to claim a name keeps it."""
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
