"""What actionlint cannot see in the GitHub workflows."""

import json
import re
import shlex
from pathlib import Path

import yaml
from invoke.parser import Parser

from cudnn_matrix.project.config import Project
from cudnn_matrix.tasks import collection

ROOT = Path(__file__).resolve().parents[2]


def test_the_job_matrix_is_the_lanes(tmp_path, monkeypatch):
    workflow = yaml.safe_load((ROOT / ".github/workflows/lanes.yml").read_text())
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    exec(workflow["jobs"]["read"]["steps"][-1]["run"])
    name, value = (tmp_path / "output").read_text().split("=")
    assert (name, json.loads(value)) == ("names", list(Project.at(ROOT).matrix.lanes))


def test_their_tasks_and_options_exist():
    text = "".join(each.read_text() for each in (ROOT / ".github").rglob("*.yml"))
    contexts = Parser(collection.to_contexts()).contexts
    commands = [shlex.split(each) for each in re.findall(r"ci/dev invoke (\w.*)", text)]
    assert {"release-test", "report", "container"} < {task for task, *_ in commands}
    for task, *words in commands:
        assert all(each in contexts[task].flags for each in words if each.startswith("--"))
