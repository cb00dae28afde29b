"""A package index and a conda channel on the loopback interface."""

import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fakes


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith(".whl"):
            self.server.wheel_asked.set()
            self.server.may_send_wheel.wait(120)
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if wanted and self.server.serves_ranges:
            self._send_range(*wanted.groups())
        else:
            super().do_GET()

    def _send_range(self, first, last):
        content = Path(self.translate_path(self.path)).read_bytes()
        start = int(first) if first else max(0, len(content) - int(last))
        part = content[start : int(last) + 1 if first and last else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.server.bytes_sent += len(part)
        self.wfile.write(part)

    def end_headers(self):
        if self.server.serves_ranges:
            self.send_header("Accept-Ranges", "bytes")
        super().end_headers()

    def copyfile(self, source, target):
        content = source.read()
        self.server.bytes_sent += len(content)
        target.write(content)

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=root))
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.serves_ranges, self.bytes_sent = False, 0
        self.wheel_asked, self.may_send_wheel = threading.Event(), threading.Event()
        self.may_send_wheel.set()
        self._records = {}
        fakes.write(root, {"conda-forge/noarch/repodata.json": '{"packages": {}}'})

    def handle_error(self, *_):
        """Some tests kill the client."""

    def add_wheel(self, name, version, files, requires=()):
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        stem = f"{name.replace('-', '_')}-{version}"
        info = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        path = self.root / "simple" / name / f"{stem}-py3-none-any.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            for file, content in (files | {f"{stem}.dist-info/{k}": info[k] for k in info}).items():
                wheel.writestr(file, content)
        return path

    def add_cudnn(self, version, cuda=12, **options):
        files = fakes.cudnn(version, "nvidia/cudnn/", **options)
        return self.add_wheel(f"nvidia-cudnn-cu{cuda}", version, files)

    def add_conda(self, name, version, files, depends=()):
        record = {"name": name, "version": version, "build": "0", "build_number": 0}
        record |= {"depends": list(depends), "subdir": "linux-64"}
        path = self.root / "conda-forge/linux-64" / f"{name}-{version}-0.tar.bz2"
        path.parent.mkdir(exist_ok=True)
        paths = [{"_path": file, "path_type": "hardlink"} for file in files]
        info = {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        with tarfile.open(path, "w:bz2") as archive:
            for file, content in (files | info).items():
                data = content if isinstance(content, bytes) else content.encode()
                member = tarfile.TarInfo(file)
                member.size, member.mode = len(data), 0o755
                archive.addfile(member, io.BytesIO(data))
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        self._records[path.name] = record | {"sha256": sha256, "size": path.stat().st_size}
        path.with_name("repodata.json").write_text(json.dumps({"packages": self._records}))
        return path

    def add_tools(self):
        self.add_conda("cuda-nvcc-impl", "12.9.86", {"bin/nvcc": fakes.NVCC})
        self.add_conda("ccache", "4.0", {"bin/ccache": '#!/bin/sh\nexec "$@"\n'})
        self.add_conda("libcublas", "12.9", {"targets/x86_64-linux/lib/libcublas.so.12": ""})
        for name in ("cuda-version", "cuda-cudart-dev", "cuda-nvrtc-dev", "cuda-nvrtc"):
            self.add_conda(name, "12.9", {})
        for name in ("libcufft", "libcurand", "libcusolver", "libcusparse", "cuda-nvtx"):
            self.add_conda(name, "12.9", {})
            self.add_conda(f"{name}-dev", "12.9", {})
        for name in ("libnvjitlink", "libcublas-dev", "cuda-driver-dev", "cuda-profiler-api"):
            self.add_conda(name, "12.9", {})
