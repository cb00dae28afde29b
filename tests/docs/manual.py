"""The fenced examples of the README and of docs/.

The words after a fence's language say how it is tested: `python skip`, `sh run`, `cpp cell`.
"""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))


def examples(*fences):
    """Runs a test for each page that has such fences, with a list of (first line, text)."""
    cases = []
    for page in PAGES:
        tokens = MarkdownIt().parse(page.read_text(encoding="utf-8-sig"))
        found = [(t.map[0] + 2, t.content) for t in tokens if t.info.strip() in fences]
        cases += [pytest.param(page, found, id=page.name)] if found else []
    return pytest.mark.parametrize(("page", "blocks"), cases)
