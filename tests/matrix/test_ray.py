"""`--ray`, on a real cluster of a head and two workers."""

import importlib.util
import os
import signal
import socket
import subprocess
import tarfile
import time

import fakes
import psutil
import pytest
from cluster import Cluster
from fakes import program

from cudnn_matrix.project.config import Project
from cudnn_matrix.release.executors import ray_cluster
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.system.errors import CannotRunError

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")

FLAKY = "sys.exit(random.Random(seed).random() < 0.1 * minor)"
HANG = """
    import subprocess, time
    orphan = subprocess.check_output(["env", "-i", "sh", "-c", "setsid sleep 600 >&- & echo $!"])
    print(os.getpid(), int(orphan), file=open(sys.argv[1] + ".all", "a"), flush=True)
    open(sys.argv[1], "w").close()
    time.sleep(600)
"""


@pytest.fixture
def cluster(monkeypatch):
    with Cluster() as started:
        for name, value in started.token.items():
            monkeypatch.setenv(name, value)
        yield started.add("head", 0)


@pytest.fixture
def sdks(scratch):
    """Within the project, so that they travel with it."""
    for version in ("9.1.0", "9.2.0"):
        fakes.write(scratch / version[:3].replace(".", "-"), fakes.cudnn(version))
    return ["--cudnn=9-1", "--cudnn=9-2"]


def tallies(results):
    return [
        (lane["name"], tally["runs"], tally["failing_seeds"], tally["failed_replays"])
        for lane in results["lanes"]
        for tally in lane["tallies"].values()
    ]


def interrupted(command, marker, number):
    """Sends the signal to the tool's group, as a terminal does. Returns the processes that last."""
    command = ["env", "--default-signal", *command, *program(HANG), marker]
    with psutil.Popen(command, start_new_session=True) as tool:
        fakes.wait_for(marker, tool)
        pids = [each.pid for each in tool.children(recursive=True)]
        os.killpg(tool.pid, number)
    assert tool.returncode == (-number if number == signal.SIGKILL else 2)
    pids += marker.with_suffix(".all").read_text().split()
    deadline = time.monotonic() + 30
    while any(map(fakes.is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(filter(fakes.is_alive, pids))


@needs_ray
def test_a_cluster_counts_as_one_machine_does_though_a_worker_is_killed(
    cluster, invoke, invoke_command, sdks, stored, tmp_path
):
    """One test, since the cluster takes most of its time to start."""
    flake = ["flake", *sdks, "--runs=12", "--seed=3"]
    invoke(*flake, *program(FLAKY), status=1)
    alone = stored("flake")

    ray = f"--ray={cluster.add('left', 1).add('right', 1).address}"
    # Once, in the middle, a trial kills the worker that is the parent of its supervisor.
    killing = f"""
if seed == 12 and not os.path.exists(once := {str(tmp_path / "killed")!r}):
    open(once, "w").write(os.getcwd())
    os.kill(int(open(f"/proc/{{os.getppid()}}/stat").read().split()[3]), 9)
    __import__("time").sleep(600)
{FLAKY}"""
    said = invoke(*flake, ray, *program(killing), status=1).stdout
    results = stored("flake")
    assert (tmp_path / "killed").read_text().startswith(str(cluster.home))
    assert tallies(results) == tallies(alone) != []
    assert {n for lane in results["lanes"] for n in lane["nodes"]["trials"]} == {"left", "right"}
    assert "Where the jobs ran" in said

    command = [*invoke_command, "flake", *sdks, ray]
    assert interrupted(command, tmp_path / "hanging", signal.SIGINT) == []
    assert list(cluster.home.glob("*/session_2*/runtime_resources/*/*/copies")) == []


def test_without_ray_the_flag_says_what_to_install(invoke, sdks, scratch, monkeypatch):
    fakes.write(scratch / "hiding", {"ray.py": "raise ImportError"})
    monkeypatch.setenv("PYTHONPATH", str(scratch / "hiding"))
    flake = ["flake", sdks[0], "--runs=1"]
    invoke(*flake, "--", "true")
    assert "'cudnn-matrix[ray]'" in invoke(*flake, "--ray=local", "--", "true", status=2).stderr


def test_a_closed_port_is_refused_at_once():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(CannotRunError, match="no Ray cluster answers"):
            ray_cluster._require_listener(f"127.0.0.1:{ours.getsockname()[1]}")


def test_what_travels(scratch, tmp_path, monkeypatch):
    names = "bin/run", ".git/HEAD", "venv/pyvenv.cfg", "build/lanes/a", "out/CMakeCache.txt"
    fakes.write(scratch, dict.fromkeys([*names, "data/CACHEDIR.TAG", "mine/results.json"], ""))
    (scratch / "outer").symlink_to(fakes.write(tmp_path, {"file": "content"}) / "file")
    (scratch / "inner").symlink_to(scratch / "bin/run")
    harness = Harness(Project.at(scratch), None, 1)
    ray_cluster._pack(harness, scratch / "mine", tmp_path / "a.tar")
    with tarfile.open(tmp_path / "a.tar") as tar:
        files = {each.name: each for each in tar if not each.isdir()}
    assert set(files) == {"bin/run", "inner", "outer", "out/CMakeCache.txt"}
    assert (files["bin/run"].mode, files["inner"].linkname) == (0o755, "bin/run")
    assert files["outer"].size == len("content")
    with (scratch / "out/large").open("w") as large:
        large.truncate(ray_cluster.MAX_BYTES)
    with pytest.raises(CannotRunError, match="much of it in out"):
        ray_cluster._pack(harness, scratch / "mine", tmp_path / "a.tar")


@needs_ray
@pytest.mark.long
def test_a_private_cluster_ends_with_the_run(invoke, invoke_command, sdks, stored, tmp_path):
    at_home = f"assert os.environ['HOME'] == {os.environ['HOME']!r}"
    invoke("flake", sdks[0], "--runs=2", "--ray=local", *program(at_home))
    command = [*invoke_command, "flake", *sdks, "--ray=local"]
    assert interrupted(command, tmp_path / "hanging", signal.SIGINT) == []


@needs_ray
@pytest.mark.long
def test_lost_nodes_and_a_killed_driver(cluster, invoke_command, sdks, stored, tmp_path):
    ray = f"--ray={cluster.add('left', 1).add('right', 1).address}"
    flake = [*invoke_command, "flake", sdks[1], ray, "--seed=0"]
    assert interrupted(flake, tmp_path / "hanging", signal.SIGKILL) == []

    def losing(node):
        source = f"""
if os.environ["NODE"] == "{node}" and seed > 4:
    open("{tmp_path / node}", "w").close()
    __import__("time").sleep(600)
__import__("time").sleep(0.2)
sys.exit(seed % 4 == 1)"""
        command = [*flake, "--runs=30", *program(source)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tool:
            fakes.wait_for(tmp_path / node, tool)
            cluster.kill(node)
            return tool.communicate()[1], tool.returncode

    assert losing("left")[1] == 1
    assert tallies(stored("flake")) == [("9-2", 30, list(range(1, 30, 4)), 10)]
    said, status = losing("right")
    assert status == 2
    assert "'trials' needs a node with a core, and all were lost" in said, said


@needs_ray
@pytest.mark.long
def test_each_model_of_gpu_is_judged_apart(cluster, sdks, scratch, invoke, stored):
    """cuDNN 7.6 runs on sm_75, and not on sm_90."""
    ray = f"--ray={cluster.add('older', 1, 75).add('newer', 1, 90).address}"
    fakes.write(scratch / "7-6", fakes.cudnn("7.6.5"))
    # A stand-in driver shows its GPU to all, so the command tells whether Ray gave it one.
    command = ["--", "sh", "-c", 'test "$CUDA_VISIBLE_DEVICES" = 0 && echo 5 samples/s']
    options = [ray, "--static-cudnn", r"--pattern=(\S+) samples/s"]
    assert "Left out on sm_90" in invoke("compare", *sdks, "--cudnn=7-6", *options, *command).stdout
    results = stored("compare")
    assert {(each["baseline"], each["candidate"]) for each in results["comparisons"]} == {
        ("9-1 [sm_75]", "9-2 [sm_75]"),
        ("9-1 [sm_75]", "7-6 [sm_75]"),
        ("9-1 [sm_90]", "9-2 [sm_90]"),
    }
    for lane in results["lanes"]:
        assert lane["nodes"] == {"timing": ["older" if "75" in lane["name"] else "newer"]}


@needs_ray
@pytest.mark.long
def test_a_lost_head_is_no_fault_of_the_project(cluster, invoke_command, sdks, tmp_path):
    ray, marker = f"--ray={cluster.add('left', 1).address}", tmp_path / "started"
    command = [*invoke_command, "flake", sdks[0], ray, "--", "sh", "-c", '>"$0"; sleep 99', marker]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tool:
        fakes.wait_for(marker, tool)
        cluster.kill_all()
        said = tool.communicate()[1]
    assert (tool.returncode, "the head of the cluster was lost" in said) == (2, True), said
