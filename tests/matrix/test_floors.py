"""The contracts that `nox -s lint` holds the tool's imports to."""

import shutil
import subprocess
from pathlib import Path

import pytest

CI = Path(__file__).resolve().parents[2] / "ci"


@pytest.mark.parametrize(
    ("module", "imported", "contract"),
    [
        ("release/verdict", "report.text", "only those below it BROKEN"),
        ("scan/run", "hygiene.run", "only those below it BROKEN"),
        ("sdk/model", "sdk.provider", "in a circle BROKEN"),
    ],
)
def test_a_planted_import_fails(scratch, module, imported, contract):
    shutil.copytree(CI / "cudnn_matrix", scratch / "cudnn_matrix")
    with (scratch / f"cudnn_matrix/{module}.py").open("a") as file:
        file.write(f"import cudnn_matrix.{imported}\n")
    command = ["lint-imports", "--config", CI / "pyproject.toml", "--no-cache"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, contract in done.stdout) == (1, True), done.stdout + done.stderr
