"""Holds the manual's commands, settings and links to the tool and the tree."""

import re
import shlex
import shutil
import subprocess
from functools import cache

import pytest
from manual import PAGES, ROOT, examples
from markdown_it import MarkdownIt

from cudnn_matrix.commands.program import program
from cudnn_matrix.project.config import CONFIG, Project

PROGRAMS = ("invoke", "cudnn-matrix")


@cache
def sessions():
    listing = subprocess.check_output(["nox", "--list"], cwd=ROOT, text=True)
    return re.findall(r"^[*-] (\S+)", listing, re.M)


@examples("sh run")
def test_commands_run_in_a_project_that_has_yet_to_adopt_the_tool(page, blocks, tmp_path):
    project = tmp_path / "a project"
    shutil.copytree(ROOT / "tests/convolution", project, ignore=shutil.ignore_patterns("ci"))
    for line, text in blocks:
        done = subprocess.run(["sh", "-e"], input=text, cwd=project, text=True, check=False)
        assert done.returncode == 0, f"{page.name}:{line}"


@examples("sh", "sh run")
def test_commands_name_real_sessions_tasks_and_options(page, blocks):
    """For those that need a GPU, a container engine or many minutes."""
    for line, text in blocks:
        for command in text.replace("\\\n", " ").splitlines():
            words = shlex.split(re.split(r" -- | [|>] ", command)[0], comments=True)
            if "nox" in words and "-s" in words:
                for name in words[words.index("-s") + 1 :]:
                    assert name.startswith("-") or name in sessions(), f"{page.name}:{line}"
            elif task := next((i for i, w in enumerate(words[:3], 1) if w in PROGRAMS), None):
                name, *arguments = words[task:]
                if not (name.startswith("-") or "--help" in arguments):
                    program.commands[name].make_context(name, arguments)


@examples("toml")
def test_settings_open(page, blocks, tmp_path):
    (tmp_path / CONFIG).parent.mkdir()
    for line, text in blocks:
        start = "" if re.search(r"^format =", text, re.M) else "format = 1"
        (tmp_path / CONFIG).write_text(start + "\n" * (line - 1) + text, encoding="utf-8")
        assert Project.at(tmp_path).matrix != Project.at(tmp_path / "nowhere").matrix


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    html = MarkdownIt().enable("table").render(page.read_text("utf-8-sig"))
    for path, anchor in re.findall(r'<(?:a href|img src)="([^":#]*)(?:#([^"]+))?"', html):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text("utf-8-sig"), re.M)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles]
            assert anchor in slugs, f"{path}#{anchor}"
