"""usage: commands_to_junit.py REPORT FOLDER COMMANDS

Runs each of a JSON list of commands in the folder, and reports it as a test.
"""

import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

_SKIP = 77
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _run(command: list[str], folder: str, suite: ElementTree.Element) -> bool:
    # Without the folder, so that it is the same in every lane.
    name = shlex.join([command[0].rpartition("/")[2], *command[1:]])
    case = ElementTree.SubElement(suite, "testcase", name=name)
    print(f"$ {name}", flush=True)
    lines = []
    try:
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(_NOT_IN_XML.sub("", line))
        status, ending = process.returncode, f"exited with {process.returncode}"
    except OSError as error:
        status, ending = 127, f"cannot run {command[0]}: {error.strerror}"
    ElementTree.SubElement(case, "system-out").text = "".join(lines)
    if status == _SKIP:
        ElementTree.SubElement(case, "skipped", message=lines[-1].strip() if lines else ending)
    elif status:
        ElementTree.SubElement(case, "failure", message=ending)
        print(ending, flush=True)
    return status in (0, _SKIP)


if __name__ == "__main__":
    report = ElementTree.Element("testsuite", name="commands")
    passed = [_run(each, sys.argv[2], report) for each in json.loads(sys.argv[3])]
    ElementTree.ElementTree(report).write(sys.argv[1], encoding="utf-8")
    sys.exit(not all(passed))
