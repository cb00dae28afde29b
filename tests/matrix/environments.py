"""Python environments for `doctor`, with made-up wheels that load as the real ones do."""

import base64
import hashlib
import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import fakes

CUDNN = "nvidia/cudnn/lib"
RUNPATH, RPATH = ",--enable-new-dtags,-rpath,", ",--disable-new-dtags,-rpath,"
# What the front library opens, and what the first of those opens in its turn.
PARTS = {8: (["ops_infer", "cnn_infer"], []), 9: (["graph", "ops", "adv", "cnn"], ["heuristic"])}


def _opener(function, parts, major, then):
    """A function that opens the parts by name, as NVIDIA's do, and aborts if one is missing."""
    opening = "".join(f'if (!dlopen("libcudnn_{p}.so.{major}", 0x101)) abort();' for p in parts)
    return f"""void *dlopen(const char*, int), *dlsym(void*, const char*); void abort();
        int {function}() {{ {opening} {then} }}"""


def _answers(version, cuda):
    return f"""long cudnnGetCudartVersion() {{ return {cuda}000; }}
        int cudnnGetProperty(int part, int* value) {{
          *value = (const int[]){{{version.replace(".", ",")}}}[part];
          return 0;
        }}"""


def front(version, soname, cuda=12):
    """Its cudnnCreate returns the minor of the parts that it got."""
    major = int(version[0])
    ask = 'return ((int (*)())dlsym(0, "minor_of_parts"))();'
    source = _answers(version, cuda) + _opener("cudnnCreate", PARTS[major][0], major, ask)
    return fakes.shared_library(source, soname)


def cudnn(version, cuda=12, engines=(), mismatched=None):
    """The libraries and headers of a release, relative to its prefix."""
    major, minor, _ = map(int, version.split("."))
    parts, usual = PARTS[major]
    files = {}
    for part in (*parts, *usual, *engines):
        name = f"libcudnn_{part}.so.{major}"
        check = f"cudnn{part.title().replace('_', '')}VersionCheck"
        source = f"int {check}() {{ return {int(part == mismatched)}; }}"
        if part == parts[0]:
            source += _answers(version, cuda)
            source += _opener("minor_of_parts", [*usual, *engines], major, f"return {minor};")
        files[f"lib/{name}"] = fakes.shared_library(source, f"{name}{RUNPATH}$ORIGIN")
    name = f"libcudnn.so.{major}"
    files[f"lib/{name}"] = front(version, f"{name}{RUNPATH}$ORIGIN", cuda)
    return files | {"include/cudnn.h": "", "include/cudnn_version.h": fakes.macros(version)}


def linking(name, path=""):
    """A library whose `use` calls into the cuDNN that it links."""
    source = "int cudnnCreate(); int use() { return cudnnCreate(); }"
    return fakes.shared_library(source, f"user.so{path}", name)


def opening(name, path=""):
    """The same, for one that opens it at run time. `name` is a C++ expression."""
    source = f"""void *dlopen(const char*, int), *dlsym(void*, const char*);
        int sprintf(char*, const char*, ...);
        int use() {{
          char text[99];
          volatile int eight = 8;
          return ((int (*)())dlsym(dlopen({name}, 1), "cudnnCreate"))();
        }}"""
    return fakes.shared_library(source, f"user.so{path}")


def wheel(name, version, files=None, requires=(), extras=()):
    """The files of an installed wheel."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {each}" for each in extras]
    metadata += [f"Requires-Dist: {each}" for each in requires]
    files = (files or {}) | {
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files = {k: v if isinstance(v, bytes) else v.encode() for k, v in files.items()}
    digests = {k: base64.urlsafe_b64encode(hashlib.sha256(v).digest()) for k, v in files.items()}
    rows = [f"{k},sha256={digests[k].decode().rstrip('=')},{len(v)}\n" for k, v in files.items()]
    return files | {f"{info}/RECORD": f"{''.join(rows)}{info}/RECORD,,\n"}


def cudnn_wheel(version, cuda=12, without=None, **options):
    files = cudnn(version, cuda, **options)
    files = {f"nvidia/cudnn/{k}": v for k, v in files.items() if not without or without not in k}
    return wheel(f"nvidia-cudnn-cu{cuda}", f"{version}.1", files)


def put_first(monkeypatch, folder):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}:{os.environ['LD_LIBRARY_PATH']}")


class Venv:
    """An environment, and a shell of its user's in which remedies are pasted."""

    def __init__(self, root):
        self.root, self.python, self.index = root, root / "an env/bin/python", root / "index"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "an env"], check=True)
        self.site = next(root.glob("an env/lib/*/site-packages"))
        self.exports = []

    def add(self, *wheels):
        for files in wheels:
            fakes.write(self.site, files)

    def offer(self, *wheels):
        """Puts wheels where pip finds them."""
        self.index.mkdir(exist_ok=True)
        for files in wheels:
            info = next(each for each in files if each.endswith("/RECORD")).split(".dist-info")[0]
            with zipfile.ZipFile(self.index / f"{info}-py3-none-any.whl", "w") as archive:
                for name, content in files.items():
                    archive.writestr(name, content)

    def _run(self, line):
        env = {k: v for k, v in os.environ.items() if not k.startswith("PIP_")}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
        env |= {"PIP_FIND_LINKS": self.index.as_uri()}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        script = " && ".join([*self.exports, line])
        return subprocess.run(
            ["sh", "-c", script], env=env, capture_output=True, text=True, check=False
        )

    def paste(self, remedy):
        done = self._run(remedy)
        assert done.returncode == 0, done.stdout + done.stderr
        self.exports += [e for e in remedy.split(" && ") if e.startswith(("export ", "unset "))]

    def text(self, *arguments, status):
        done = self._run(
            shlex.join(["cudnn-matrix", "doctor", "--python", str(self.python), *arguments])
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    def findings(self, status):
        """Less known faults, and what concerns the machine's own installs."""
        found = json.loads(self.text("--format", "json", status=status))["findings"]
        ours = (e for e in found if e["path"][0] != "/" or e["path"].startswith(str(self.root)))
        return [each for each in ours if each["rule"] != "known-fault"]

    def error(self, rule, *words):
        (found,) = [each for each in self.findings(status=1) if each["level"] == "error"]
        text = f"{found['path']} {found['message']}"
        assert (found["rule"], [word for word in words if word not in text]) == (rule, []), text
        return found["remedy"]

    def is_quiet(self):
        return self.findings(status=0) == []

    def prints(self, code):
        """What the environment's Python prints, or None if it dies."""
        done = self._run(shlex.join([str(self.python), "-c", f"import ctypes; {code}"]))
        return None if done.returncode else done.stdout.strip()

    def minor_for(self, library):
        """The minor of the cuDNN that a made-up library really gets."""
        return self.prints(f"print(ctypes.CDLL({str(self.site / library)!r}).use())")
