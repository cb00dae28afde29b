"""A mistake in matrix.toml is given with its line."""

import fakes
import pytest

from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError

# The wrong keys below also stand here, earlier and harmlessly.
START = """format = 1
# pubilc = []
[build.defines]
pubilc = '''
cudn = 1
'''
"""


@pytest.mark.parametrize("mark", [lambda text: text, lambda t: "\ufeff" + t.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[hygiene]\npubilc = [\n"a",\n]',
            ":8: [hygiene] has no key 'pubilc'. Did you mean 'public'?",
        ),
        ("[lanes]\na = { cudn = '9.0.0.1', cuda = 12 }", ":8: [lanes.a] has no key 'cudn'."),
        (
            "[lanes.a]\ncudnn = '9.0.0.1'\ncuda = '12'",
            ":9: lanes.a.cuda: Expected `int`, got `str`",
        ),
        ("[lanes.a]\ncuda = 12", ":7: lanes.a: Object missing required field `cudnn`"),
        ("\n[relase.workloads.a]", ":8: the file has no key 'relase'. Did you mean 'release'?"),
        ("[release]\ntimeout = 5", "It belongs in [test]."),
        ("[test]\nxyz = 5", ":8: [test] has no key 'xyz'. The keys are paths, requires,"),
        (
            "[[hygiene.approvals]]\n[[hygiene.approvals]]\nRULE = 1",
            ":9: [hygiene.approvals] has no key 'RULE'. Did you mean 'rule'?",
        ),
    ],
)
def test_the_line_and_the_nearest_key(scratch, mark, text, message):
    with pytest.raises(CannotRunError) as error:
        Project.at(fakes.write(scratch, {"ci/matrix.toml": mark(START + text)}))
    assert message in str(error.value)


def test_every_mistake_is_given_at_once(scratch, invoke):
    fakes.write(scratch, {"ci/matrix.toml": "fromat = 1\n[test]\npath = []\n"})
    assert invoke("release-test", status=2).stderr.splitlines() == [
        f"cudnn-matrix: {scratch}/ci/matrix.toml:1: the file has no key 'fromat'. "
        "Did you mean 'format'?",
        f"{scratch}/ci/matrix.toml:3: [test] has no key 'path'. Did you mean 'paths'?",
    ]
