"""Small projects of each kind, and the way that a user takes one through a lane."""

import subprocess
import sys

SOURCE = """#include <cudnn.h>
int cudnnGetProperty(int, int*);
int main(void) { int minor; return cudnnGetProperty(1, &minor) || minor != CUDNN_MINOR; }
"""
MAKEFILE = """CUDNN = 0
ifeq ($(CUDNN), 1)
main: main.o
\t$(CC) main.o -o main $(LDFLAGS) -lcudnn
else
main:
\t@echo "building without cuDNN"; echo "int main(){}" | $(CC) -x c - -o main
endif
check: main
\t./main
"""
MAKE = {"Makefile": MAKEFILE, "main.c": SOURCE}
MESON = {
    "meson.build": """project('small', 'c')
cudnn = meson.get_compiler('c').find_library('cudnn', required: get_option('cudnn'))
test('opens', executable('main', 'main.c', dependencies: cudnn))
""",
    "meson_options.txt": "option('cudnn', type: 'feature', value: 'disabled')\n",
    "main.c": SOURCE,
}


def nox(*arguments, passes=True):
    command = [sys.executable, "-m", "nox", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    assert done.returncode == (0 if passes else 1), output
    assert "Traceback" not in output
    return output


def lane(passes=True, isolated=False):
    """On the stand-in of the fixture `stand_in`."""
    options = [] if isolated else ["--no-venv"]
    return nox(*options, "-s", "build", "--", "--cudnn", "../an sdk", passes=passes)


def own_files(root):
    """All but the tool's build folder, with their contents."""
    files = (each for each in root.rglob("*") if each.is_file())
    kept = (
        each for each in files if not {"build", "__pycache__"} & set(each.relative_to(root).parts)
    )
    return {each: each.read_bytes() for each in kept}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
