"""A lack of space is the machine's fault, and leaves no half-written result."""

import os
import resource
import subprocess

import pytest
from fakes import program

NAMESPACE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def with_small_disk(invoke_command, scratch):
    """Runs a task with a file system of so many KiB at ./small, and lists what is left there."""
    (scratch / "small").mkdir()
    if subprocess.run([*NAMESPACE, "mount", "-t", "tmpfs", "tmpfs", "small"]).returncode:
        pytest.skip("this user may not mount a small filesystem in a namespace")

    def run(size, *arguments, **variables):
        script = 'mount -t tmpfs -o "size=$0k" tmpfs small; "$@"; s=$?; ls -A small > left; exit $s'
        command = [*NAMESPACE, "sh", "-c", script, str(size), *invoke_command, *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), (
            done.stdout + done.stderr
        )
        return done.stderr, (scratch / "left").read_text().split()

    return run


@pytest.mark.parametrize("task", [["flake", "--runs", "1"], ["compare"]])
def test_a_command_that_fills_tmpdir(with_small_disk, sides, scratch, task):
    # Its file is gone again by the time that it has failed.
    command = program("import tempfile; tempfile.TemporaryFile().write(bytes(minor**4 << 20))")
    said, _ = with_small_disk(4096, *task, *sides, *command, TMPDIR=str(scratch / "small"))
    assert f"too little space is left in {scratch}/small" in said


def test_results_are_written_all_or_not_at_all(with_small_disk, sides):
    said, left = with_small_disk(8, "flake", *sides, "--runs=1", "--output=small", *program(""))
    assert "No space left on device" in said
    assert left == []


def test_a_limit_on_the_size_of_files(invoke, sides):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command = program("open('big', 'wb').write(bytes(2 << 20))")
    done = invoke("flake", *sides, "--runs", "1", *command, status=2, preexec_fn=limit)
    assert "limits a file to 1,024 KiB" in done.stderr
