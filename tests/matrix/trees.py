"""What the tests of the checks share."""

import json
import os
import tempfile
from functools import cache
from pathlib import Path

import fakes

from cudnn_matrix.hygiene.run import check_hygiene
from cudnn_matrix.project.config import Project
from cudnn_matrix.scan.api import read_api
from cudnn_matrix.scan.history import history
from cudnn_matrix.scan.run import scan
from cudnn_matrix.sdk.catalog import Catalog
from cudnn_matrix.sdk.cudnn import in_folder
from cudnn_matrix.sdk.model import parse_version
from cudnn_matrix.sdk.store import Store

GLOG = "#include <glog/logging.h>\n"
PUBLIC = {"ci/matrix.toml": 'format = 1\n[hygiene]\npublic = ["include"]\n'}
# Taken before the fixtures give each test an empty store.
REAL_STORE = Store()


def findings(root, files):
    return check_hygiene(Project.at(fakes.write(root, files))).findings


def reported(done):
    return json.loads(done.stdout)["findings"]


def headers(version):
    """A stand-in for a release's headers, with the names that the real ones have."""
    number = parse_version(version)
    names = [n for n, spans in history().items() if any(a <= number <= b for a, b in spans)]
    scale = 10000 if number[0] >= 9 else 1000
    text = (
        f"{fakes.macros(version)}"
        f"#define CUDNN_VERSION (CUDNN_MAJOR * {scale} + CUDNN_MINOR * 100 + CUDNN_PATCHLEVEL)\n"
        "CUDNN_DEPRECATED cudnnStatus_t CUDNNWINAPI\ncudnnAddTensor(void);\n"
        f"enum {{ {', '.join(names)} }};\n"
    )
    return {"include/cudnn.h": text}


@cache
def api(version):
    with tempfile.TemporaryDirectory() as folder:
        return read_api(fakes.write(Path(folder), headers(version)) / "include")


def scanned(root, files, version):
    files = {"a.cc": files} if isinstance(files, str | bytes) else files
    return scan(fakes.write(root, files), [api(version)]).findings


def brief(found):
    return [(each.rule, each.line, each.level) for each in found]


def real_cudnn(entry):
    folder = REAL_STORE.ensure(entry, None, lambda: Catalog(REAL_STORE).packages(entry))
    return in_folder(Path(os.path.realpath(folder)))
