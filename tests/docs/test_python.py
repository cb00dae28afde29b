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
    if re.search(r"^(import|from) (unspool\.)?torch\b", script, re.M) and not find_spec("torch"):
        pytest.skip("this page needs PyTorch: `nox -s torch` runs it")
    file = tmp_path / f"{page.stem}_md.py"
    file.write_text(script, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, file], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
