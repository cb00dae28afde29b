"""A package index and a conda channel on the loopback interface."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fakes


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith(".whl"):
            self.server.wheel_asked.set()
            self.server.may_send_wheel.wait(120)
        super().do_GET()

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=root))
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.wheel_asked, self.may_send_wheel = threading.Event(), threading.Event()
        self.may_send_wheel.set()
        self._records = {}
        fakes.write(root, {"conda-forge/noarch/repodata.json": '{"packages": {}}'})

    def handle_error(self, *_):
        """Some tests kill the client."""

    def add_wheel(self, name, version, files):
        stem = f"{name.replace('-', '_')}-{version}"
        info = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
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
        with tarfile.open(path, "w:bz2") as archive:
            for file, content in (files | {"info/index.json": json.dumps(record)}).items():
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
