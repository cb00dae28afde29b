"""Has a builder make the product, and holds what it did to the lane."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudnn_matrix.analysis.binaries import Binary, is_elf, is_library, read_binary, wheel_members
from cudnn_matrix.analysis.findings import shown
from cudnn_matrix.analysis.source import CODE_SUFFIXES
from cudnn_matrix.lane.building import CommandFailedError
from cudnn_matrix.lane.escapes import BUILD_FILE, Inspector
from cudnn_matrix.lane.failure import BuildError, build_error
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.lane.protocols import Builder
from cudnn_matrix.lane.trace import Trace
from cudnn_matrix.lane.variables import redirected
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import all_files, source_files

_LIBRARY_NAME = re.compile(r".+\.so(\.\d+)*")
_GIVING_UP = re.compile(
    r"^(?=.{,200}$)(?=.*\b(cuda|cudnn)\b).*\b(not|no|disabl\w+|off|failed|without)\b.*$",
    re.I | re.M,
)


def make_product(builder: Builder, job: BuildJob) -> tuple[Path, str]:
    """Also returns a complaint if the build did without cuDNN."""
    if not job.source.is_dir():
        raise CannotRunError(
            f"`source` names {job.project.matrix.build.source}, which is no folder"
        )
    start = job.log.stat().st_size if job.log.exists() else 0
    product = None
    with suppress(CommandFailedError):
        product = builder.build(job)
    trace = Trace()
    inspector = job.sdk and Inspector(job.sdk, job.tree, job.toolkit is not None)
    if inspector:
        trace.add_records(job.records, job.source)
        if not trace.calls:
            trace.add_ninja(job.build_folder, redirected(job.project.matrix.build.redirect))
    output = job.log.read_bytes()[start:].decode(errors="replace") if job.log.exists() else ""
    if product is None:
        if job.sdk and "unsupported" in output:
            job.sdk.toolchain.verify()
        causes = inspector.suspects(trace) if inspector else []
        raise build_error(output, job.tree, job.sdk.cudnn if job.sdk else None, causes)
    if not inspector:
        return product, ""
    binaries = list(binaries_of(product))
    if escapes := inspector.escapes(trace, binaries):
        raise BuildError("\n".join(["the build left the lane for another install", *escapes]))
    linked = any(name.startswith("libcudnn") for each in binaries for name in each.needed)
    # A Python package may leave cuDNN to its dependencies.
    if linked or inspector.compiled_cudnn(trace) or (product.is_file() and not _means_to(job.tree)):
        return product, ""
    return product, _without_cudnn(output)


def _means_to(tree: Path) -> bool:
    """Whether it has both code and a build for cuDNN."""
    files = list(source_files(tree))
    scripts = (each for each in files if BUILD_FILE.fullmatch(each.name))
    code = (each for each in files if each.suffix in CODE_SUFFIXES)
    return all(any(b"cudnn" in f.read_bytes().lower() for f in kind) for kind in (scripts, code))


def _without_cudnn(output: str) -> str:
    said = _GIVING_UP.search(output)
    return (
        "the build went on without cuDNN: it compiled no cudnn.h and linked no libcudnn"
        + (f", and said '{said[0].strip(' -*')}'" if said else "")
        + ". Give it its switch for cuDNN under `cuda-defines` in [build]"
    )


def binaries_of(product: Path) -> Iterator[Binary]:
    """The libraries of a wheel, or the programs and libraries of a build folder."""
    if product.is_file():
        files = ((name, file) for name, file in wheel_members(product, _LIBRARY_NAME) if file)
    else:
        files = ((shown(each, product), each) for each in all_files(product) if _is_made(each))
    for name, file in files:
        with suppress(CannotRunError):
            if is_elf(file):
                yield read_binary(file, name, symbols=False)


def _is_made(file: Path) -> bool:
    """What the copy of the sources has brought along is dated 1970."""
    if file.is_symlink() or not file.is_file() or {"CMakeFiles", "meson-private"} & {*file.parts}:
        return False
    status = file.stat()
    return status.st_mtime > 1 and (is_library(file) or bool(status.st_mode & 0o100))
