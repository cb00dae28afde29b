"""Runs the manual's Python examples on the installed unspool."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
from manual import examples


@examples("python")
def test_a_page_runs_as_one_script(page, blocks, tmp_path):
    # Each line keeps its number, so that a traceback gives its place on the page.
    script = ""
    for line, text in blocks:
        script += "\n" * (line - 1 - script.count("\n")) + text
    for framework in re.findall(r"^(?:import|from) (?:unspool\.)?(torch|jax)\b", script, re.M):
        if not find_spec(framework):
            pytest.skip(f"this page needs {framework}: `nox -s {framework}` runs it")
    file = tmp_path / f"{page.stem}_md.py"
    file.write_text(script, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, file], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
