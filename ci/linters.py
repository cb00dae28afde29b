"""usage: python ci/linters.py actionlint|shellcheck [ARGUMENT...]

Runs a linter that its makers do not publish on PyPI. conda-forge's build is kept in the SDK store.
"""

import os
import sys

from cudnn_matrix.sdk.model import Package
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import MatrixError
from cudnn_matrix.system.process import prepended

# actionlint has shellcheck read the workflows' scripts.
PACKAGES = [
    Package(
        "conda-forge",
        "actionlint",
        "1.7.12",
        "linux-64/actionlint-1.7.12-h8bc977c_0.conda",
        "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
    ),
    Package(
        "conda-forge",
        "shellcheck",
        "0.11.0",
        "linux-64/shellcheck-0.11.0-ha770c72_1.conda",
        "09335c4ce927c3c47ffbe4f13c18b21cc0bf7b661dba8f7caba699f9e9f26bf3",
    ),
]

if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in [each.name for each in PACKAGES]:
        print(__doc__, end="", file=sys.stderr)
        sys.exit(2)
    try:
        programs = Store().ensure("linters", PACKAGES, list) / "bin"
    except MatrixError as error:
        say(str(error))
        sys.exit(error.status)
    os.execve(programs / sys.argv[1], sys.argv[1:], os.environ | prepended("PATH", [programs]))
