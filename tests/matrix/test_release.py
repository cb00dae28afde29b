"""`release-test` on the sample project, with stand-in cuDNNs, nvcc and GPU."""

import os
import re
import shlex
import signal
import subprocess

import fakes
import pytest


@pytest.fixture
def release(sample, nvcc, tmp_path, tracer):
    """Gives the command line for lanes of these releases."""

    def words(*versions):
        for each in versions:
            fakes.write(tmp_path / each, fakes.cudnn(each))
        return ["release-test", "--no-venv", *(f"--cudnn=../{each}" for each in versions)]

    return words


def append(path, text):
    path.write_text(path.read_text() + text)


def statuses(results):
    return {
        (lane["cudnn"], step["name"]): step["status"]
        for lane in results["lanes"]
        for step in lane["steps"]
    }


def test_without_a_gpu_the_rest_is_done_and_the_gap_is_said(invoke, release, stored):
    words = release("8.9.7", "9.1.0", "9.2.0")
    assert "Speed and stability on cuDNN were not judged" in invoke(*words).stdout
    results = stored("release-test")
    assert [lane["evidence"] for lane in results["lanes"]] == ["loaded"] * 3
    works = {(c["build"][3:], c["runtime"][3:]) for c in results["grid"] if c["outcome"] == "works"}
    assert works == {("8.9.7",) * 2, ("9.1.0",) * 2, ("9.2.0",) * 2, ("9.1.0", "9.2.0")}
    assert len(results["grid"]) == 9
    assert [rate["runs"] for rate in results["flakes"][0]["rates"]] == [2, 2, 2]
    assert "a GPU is required" in invoke(*words, "--require-gpu", status=2).stderr


def test_every_planted_fault_is_found_in_one_run(invoke, release, sample, stored, tmp_path):
    fakes.write(tmp_path / "driver", fakes.driver(90))
    fakes.write(sample, {"private.h": "#include <glog/logging.h>\n"})
    append(sample / "sample.cc", "#if CUDNN_MINOR == 0\n#error planted\n#endif\n")
    probe = sample / "probe.py"
    probe.write_text(probe.read_text().replace("minor.value < built.built_minor()", "False"))
    planted = """    record_property("cudnn_executed", ".".join(parts))

@pytest.mark.flake
def test_planted():
    assert "CUDNN_MATRIX_SEED" not in os.environ or "9.1" in os.environ["CUDNN_MATRIX_CUDNN_LIBDIR"]
"""
    append(sample / "tests/check_sample.py", planted)
    lenient = r"""
[release.workloads.lenient]
run = ["python", "-m", "sample.probe"]
pattern = '(\S+) samples/s'
threshold = 900
"""
    append(sample / "ci/matrix.toml", lenient)
    saving = "import os, numpy; numpy.save(os.environ['CUDNN_MATRIX_OUTPUT'] + '/a', "
    saving += "float(os.environ['CUDNN_MATRIX_CUDNN_VERSION'][2]))"
    append(sample / "ci/matrix.toml", f'[release.diffs.mine]\nrun = ["python", "-c", "{saving}"]\n')
    done = invoke(*release("9.0.0", "9.1.0", "9.3.0"), "--cudnn", "nowhere", status=1)
    replay = re.search(r"#error planted\n(?:.*\n)*? +To replay: cudnn-matrix (.+)", done.stdout)[1]
    assert "#error planted" in invoke(*shlex.split(replay), status=1).stdout

    results = stored("release-test")
    assert [(each["name"], each["status"]) for each in results["steps"]] == [("hygiene", "failed")]
    assert statuses(results)["9.0.0", "build"] == "failed"
    assert "#error planted" in results["lanes"][0]["steps"][0]["log"]
    assert statuses(results)["", "SDK"] == "error"
    assert [lane["evidence"] for lane in results["lanes"][1:3]] == ["executed"] * 2
    wrong = [each["step"]["name"] for each in results["grid"] if each["step"]["status"] != "passed"]
    assert wrong == [f"../9.{b}.0 under ../9.{r}.0" for b, r in ((1, 0), (3, 0), (3, 1))]
    assert [rate["failures"] for rate in results["flakes"][0]["rates"]] == [0, 2]
    assert statuses(results)["9.1.0", "trials"] == "inconclusive", "they opened no cuDNN"
    comparison, other = results["comparisons"]
    assert (other["threshold"], other["ratios"][0]["verdict"]) == (9, "same")
    assert "a.npy on ../9.3.0: differs by 2," in done.stdout
    assert (comparison["baseline"], comparison["ratios"][0]["verdict"]) == ("../9.1.0", "slower")


def test_a_rerun_goes_on_after_a_kill_unless_the_source_changed(
    invoke, invoke_command, release, sample, tmp_path
):
    hang, hanging, runs = (tmp_path / name for name in ("hang", "hanging", "runs"))
    planted = f"""
def test_counts():
    print("ran", file=open("{runs}", "a"), flush=True)

@pytest.mark.flake
def test_trial_hangs():
    if os.path.exists("{hang}") and "CUDNN_MATRIX_SEED" in os.environ:
        open("{hanging}", "w").close()
        __import__("time").sleep(600)
"""
    append(sample / "tests/check_sample.py", planted)
    words = release("9.1.0")

    def cut_short():
        hang.touch()
        hanging.unlink(missing_ok=True)
        with subprocess.Popen([*invoke_command, *words], start_new_session=True) as tool:
            fakes.wait_for(hanging, tool)
            os.killpg(tool.pid, signal.SIGKILL)
        hang.unlink()

    cut_short()
    append(sample / "sample.cc", "// changed\n")
    cut_short()
    assert len(runs.read_text().split()) == 2
    assert "tests: kept from the run that was cut short" in invoke(*words).stderr
    assert len(runs.read_text().split()) == 2


def test_a_hung_test_is_killed_and_named(invoke, release, sample, stored):
    append(sample / "tests/check_sample.py", "def test_hangs(): __import__('time').sleep(600)\n")
    invoke(*release("9.1.0"), "--timeout", "8", status=1)
    tests = stored("release-test")["lanes"][0]["steps"][1]
    assert tests["detail"] == "pytest was killed, with its children, at the time-out of 8 s"
    assert tests["log"].endswith("test_hangs")
