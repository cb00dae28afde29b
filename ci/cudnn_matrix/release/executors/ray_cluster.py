"""Connects to a Ray cluster, or starts a private one, and sends it the project's files."""

import logging
import os
import secrets
import socket
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cudnn_matrix.lane.sources import travelling_files
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import Executor
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import cores, interruptible

LOCAL = "local"
# Ray takes 512 MiB, and a tar file pads each of its members.
MAX_BYTES = 400 * 2**20

_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_ON_WORKERS = {
    # Or a job that asks for no GPU, as the survey does, could not see which the node has.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Or Ray would kill a command's supervisor, and so leave the command's children running.
    "RAY_kill_child_processes_on_worker_exit": "0",
    "RAY_worker_niceness": "0",
}


def private_variables(home: Path) -> dict[str, str]:
    """With these a Ray node listens on the loopback alone, and calls no other host."""
    # A head that lacks this file asks the clouds' metadata services, even with no usage statistics.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        # Despite its name, this is what keeps Ray from looking for an outward address.
        **_LOOPBACK,
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # `ray start` would still report that they are off.
        "RAY_USAGE_STATS_REPORT_URL": "",
        # Where Ray finds a TPU, it asks the cloud which it is.
        "RAY_OVERRIDE_RESOURCES": '{"TPU": 0}',
        "RAY_enable_metrics_collection": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


@contextmanager
def connected(address: str, harness: Harness, output: Path | None) -> Iterator[list[Executor]]:
    """One executor for each model of GPU."""
    # Ray's sockets lie within, and their paths must be short.
    with TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # Ray reads its settings as it is imported.
        settings = {"RAY_DEDUP_LOGS": "0", "RAY_gcs_rpc_server_reconnect_timeout_s": "120"}
        if address == LOCAL:
            token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            settings |= private_variables(Path(scratch)) | token
        elif address.startswith(("127.", "localhost:")):
            settings |= _LOOPBACK
        home = settings.pop("HOME", None)
        os.environ.update(settings)
        try:
            import ray
        except ImportError as error:
            raise CannotRunError("--ray needs Ray: pip install 'cudnn-matrix[ray]'") from error
        from cudnn_matrix.release.executors import ray_executor, ray_node

        _require_listener(address)
        (package := Path(scratch, "package")).mkdir()
        _pack(harness, output, package / ray_node.ARCHIVE)
        # Runs of the same files must not share a folder on a node.
        (package / "run").write_text(secrets.token_hex())
        variables = _ON_WORKERS | ({"HOME": str(Path.home())} if home else {})
        own = {"num_cpus": cores(), "include_dashboard": False, "_temp_dir": scratch}
        say("starting Ray" if home else f"connecting to Ray at {address}")
        try:
            try:
                with _variables({"HOME": home} if home else {}):
                    ray.init(
                        address,
                        runtime_env={"working_dir": str(package), "env_vars": variables},
                        logging_level=logging.ERROR,
                        **(own if home else {}),
                    )
            except Exception as error:  # Ray has no class for these
                raise CannotRunError(f"cannot use Ray at '{address}': {error}") from error
            # Ray has put a handler of its own on SIGTERM.
            with interruptible(), ray_executor.executors(harness, tidy=not home) as found:
                yield list(found)
        finally:
            ray.shutdown()


@contextmanager
def _variables(given: Mapping[str, str]) -> Iterator[None]:
    former = {name: os.environ[name] for name in given if name in os.environ}
    os.environ.update(given)
    try:
        yield
    finally:
        for name in given:
            del os.environ[name]
        os.environ.update(former)


def _require_listener(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    if host:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=15).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise CannotRunError(f"no Ray cluster answers at {address}: {error}") from error


def _pack(harness: Harness, output: Path | None, archive: Path) -> None:
    """A tar file keeps modes and links, and Ray neither filters it nor puts it on sys.path."""
    root, sizes = harness.project.root, Counter[str]()
    results = output and output.resolve()
    files = []
    for file in travelling_files(root, with_builds=not harness.build):
        if results not in file.parents or results == root:
            files.append(file)
            sizes[file.relative_to(root).parts[0]] += 1024 + _size(file, root)
        if sizes.total() > MAX_BYTES:
            raise CannotRunError(
                f"{root} holds more than the {MAX_BYTES >> 20} MiB that can travel to the nodes, "
                f"much of it in {sizes.most_common(1)[0][0]}. A folder stays behind if it has a "
                "file named CACHEDIR.TAG"
            )
    with tarfile.open(archive, "w") as tar:
        for file in files:
            source = file.resolve() if _leads_out(file, root) else file
            member = tar.gettarinfo(source, str(file.relative_to(root)))
            if member.issym() and (target := file.resolve()).is_relative_to(root):
                member.linkname = os.path.relpath(target, file.parent)
            if member.isreg():
                with source.open("rb") as content:
                    tar.addfile(member, content)
            else:
                tar.addfile(member)


def _leads_out(file: Path, root: Path) -> bool:
    """A link to a file outside the project travels as that file."""
    return file.is_symlink() and file.is_file() and not file.resolve().is_relative_to(root)


def _size(file: Path, root: Path) -> int:
    return file.stat(follow_symlinks=_leads_out(file, root)).st_size
