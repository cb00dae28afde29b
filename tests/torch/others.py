"""Takes a few definitions from a package that cannot be imported here as a whole."""

import ast
import importlib.machinery
import os
import sys
from pathlib import Path

import pytest

# `nox -s torch` puts such packages in this folder, where no other code can stumble on them.
FOLDER = os.environ.get("UNSPOOL_TEST_PACKAGES", "")


def definitions(package, file, names, **known):
    """Runs the file's own code for `names`, and returns them. `known` stands for its imports."""
    if not (found := importlib.machinery.PathFinder.find_spec(package, [FOLDER, *sys.path])):
        pytest.skip(f"{package} is not installed")
    path = Path(found.submodule_search_locations[0], file)
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") in names]
    exec(compile(tree, path, "exec"), known)
    return [known[name] for name in names]
