"""`diff`: its statistics on arrays in memory, its readers, and the command on stand-in cuDNNs."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from diff_simulation import NOISES, alarms, verdicts
from fakes import program

from cudnn_matrix.release import gaps
from cudnn_matrix.release.arrays import find_arrays
from cudnn_matrix.system.errors import CannotRunError

# Without NumPy, which would take most of the tests' time.
SAVE = """
import json, struct
def save(file, **arrays):
    path = os.path.join(os.environ["CUDNN_MATRIX_OUTPUT"], file + ".safetensors")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    header, data = {}, b""
    for name, values in arrays.items():
        span = [len(data), len(data := data + struct.pack(f"{len(values)}d", *values))]
        header[name] = {"dtype": "F64", "shape": [len(values)], "data_offsets": span}
    text = json.dumps(header).encode()
    open(path, "wb").write(struct.pack("Q", len(text)) + text + data)
"""


def saving(source):
    return program(SAVE + source)


def one(old, new, **tolerance):
    """The result for one array. A side is an array, or a function that gives one."""
    sides = [lambda s=side: [s() if callable(s) else np.asarray(s)] for side in (old, new)]
    return verdicts(*sides, gaps.Tolerance(**tolerance))[0][0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_stay_within_one_in_a_hundred(noise):
    assert alarms(noise, (1, 4, 32), 0, 200) <= 0.01


def test_a_hundred_arrays_raise_no_more_alarms_thanks_to_the_decoys(monkeypatch):
    assert alarms("one of two results", (100, 1, 1), 0, 20) == 0
    monkeypatch.setattr(gaps, "_MARGIN", 0)
    assert alarms("one of two results", (100, 1, 1), 0, 20) > 0


def test_one_row_of_a_large_array_is_found_though_it_lies_within_each_elements_noise(rng):
    shift = np.zeros((300, 500))
    shift[217] = 1
    found = one(lambda: rng.normal(size=shift.shape), lambda: rng.normal(shift))
    assert (found.finding, "in [217, :]" in found.where) == ("different", True)


def test_one_element_is_found_with_its_size_and_its_noise(rng):
    shift = np.zeros(70_000)
    shift[69_999] = 0.5
    found = one(lambda: rng.normal(0, 1e-3, shift.shape), lambda: rng.normal(shift, 1e-3))
    assert (found.where, found.difference) == ("[69999]", pytest.approx(0.5, abs=0.005))
    assert 5e-4 < found.noise < 1e-2


def test_noisy_arrays_do_not_hide_the_last_bit_of_a_steady_one(rng):
    old, new = (
        lambda last=last: [np.array([last]), *rng.integers(2, size=(50, 1)).astype(float)]
        for last in (1.0, np.nextafter(1, 2))
    )
    results, runs = verdicts(old, new)
    assert [each.name for each in results if each.finding == "different"] == ["0"]
    assert runs > 5


@pytest.mark.parametrize(
    ("old", "new", "finding", "said"),
    [
        ([1, np.nan, -np.inf], [1, np.nan, -np.inf], "same bits", ""),
        (np.empty((0, 3)), np.empty((0, 3)), "same bits", ""),
        ([0.0], [-0.0], "within noise", ""),
        ([1.0, 2], [1, np.nan], "different", "was 2, and is nan in 5 of 5 runs"),
        ([np.inf], [-np.inf], "different", "was inf, and is -inf"),
        ([1, np.nan], [2, np.nan], "different", "differs by 1, where the noise is 0"),
        ([1.0, 2], [[1.0, 2]], "different", "was float64[2], and is float64[1, 2]"),
        ([1.0], [1], "different", "is int64[1]"),
        ([2**62, -5], [2**62 + 1, -5], "different", "differs by 1,"),
        ([-1], [1], "different", "differs by 2,"),
        (1.5, 2.5, "different", "differs by 1,"),
        ([1e300], [-1e300], "different", "differs by 2e+300"),
        ([1j], [3 + 5j], "different", "differs by 5,"),
        ([True, True], [True, False], "different", "differs by 1,"),
        (["cat"], ["cot"], "different", "differs"),
    ],
)
def test_steady_arrays(old, new, finding, said):
    found = one(old, new)
    assert (found.finding, said in found.detail) == (finding, True), found


def test_what_comes_and_goes():
    def once(odd):
        return iter([np.ones(2), odd, *[np.ones(2)] * 3]).__next__

    assert one(np.ones(2), once(np.array([1, np.nan]))).finding == "different"
    assert one(once(np.array([1, np.nan])), np.ones(2)).finding == "unsteady"
    assert one(np.ones(2), once(np.ones(3))).finding == "unsteady"


def test_tolerances_cover_small_differences_and_no_nan():
    assert one([100.0, 0], [101.0, 0], relative=0.02).finding == "within tolerance"
    assert one([100.0, 0], [101.0, 0.1], relative=0.02).where == "[1]"
    assert one([100.0, 0], [101.0, 0.1], relative=0.02, absolute=0.2).finding == "within tolerance"
    assert one([1.0], [np.nan], absolute=1e30).finding == "different"


def test_every_layout_reads_as_numpy_reads_it(scratch, rng):
    values = rng.normal(size=(3, 4, 5))
    np.save("columns", np.asfortranarray(values))
    np.save("swapped", values.astype(">f8"))
    np.savez_compressed("both", a=values, b=values.T.copy().T)
    arrays = find_arrays(scratch)
    assert list(arrays) == ["both.npz:a", "both.npz:b", "columns.npy", "swapped.npy"]
    for each in arrays.values():
        np.testing.assert_array_equal(each.read(7, 50), values.ravel()[7:50])


@pytest.mark.parametrize(
    ("kind", "data", "values"),
    [
        ("BF16", "803f20c0c07f", [1, -2.5, np.nan]),
        ("F8_E5M2", "3cc17c", [1, -2.5, np.inf]),
        ("F8_E4M3", "38c27e017f", [1, -2.5, 448, 2**-9, np.nan]),
    ],
)
def test_short_floats(scratch, kind, data, values):
    entry = {"dtype": kind, "shape": [len(values)], "data_offsets": [0, len(data) // 2]}
    text = json.dumps({"__metadata__": {"a": "b"}, "x": entry}).encode()
    content = len(text).to_bytes(8, "little") + text + bytes.fromhex(data)
    (scratch / "a.safetensors").write_bytes(content)
    array = find_arrays(scratch)["a.safetensors:x"]
    np.testing.assert_array_equal(array.read(0, array.size), values)


def test_pickles_and_broken_files_are_refused_by_name(scratch):
    def refusal(name, content):
        (scratch / name).write_bytes(content)
        with pytest.raises(CannotRunError, match=f"cannot read {name}") as raised:
            find_arrays(scratch)
        (scratch / name).unlink()
        return str(raised.value)

    np.save("../objects", np.array([{}]))
    np.save("../whole", np.ones(100))
    assert "pickled" in refusal("a.npy", (scratch / "../objects.npy").read_bytes())
    assert "cut short" in refusal("a.npy", (scratch / "../whole.npy").read_bytes()[:-1])
    for name in ("a.npy", "a.npz", "a.safetensors"):
        refusal(name, pickle.dumps([1]))
        refusal(name, b"")
    (scratch / "a.npy").symlink_to("../whole.npy")
    assert "a link" in refusal("a.npy", (scratch / "a.npy").read_bytes())


def test_memory_does_not_grow_with_the_array(scratch):
    for side in (0, 1):
        (scratch / str(side)).mkdir()
        np.lib.format.open_memmap(f"{side}/a.npy", "w+", np.float32, (25_000_000,))[-1] = side
    old, new = ([find_arrays(scratch / side)] * 5 for side in "01")
    tracemalloc.start()
    (found,) = gaps.judge(old, new, gaps.Tolerance())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.where, peak < 40e6) == ("[24999999]", True)


def test_a_program_that_follows_its_seed_has_the_same_bits(invoke, sides, stored):
    done = invoke("diff", *sides, *saving("save('a', x=[seed, hash('text')])"))
    assert "1 same bits" in done.stdout
    assert stored("diff")["differences"][0]["runs"] == 3


def test_a_result_that_depends_on_the_release_is_named_in_all_four_files(invoke, sides, scratch):
    command = saving("save('a', steady=[1], moved=[0, minor], **{f'only{minor}': [1]})")
    done = invoke("diff", *sides, *command, status=1)
    assert "a.safetensors:moved: differs by 1, where the noise is 0, at [1]" in done.stdout
    assert "only1 on ../new sdk: was float64[1], and is missing" in done.stdout
    files = list((scratch / "build/results/diff").iterdir())
    assert [("a.safetensors:moved" in each.read_text()) for each in files] == [True] * 4
    assert "moved: differs by 1" in invoke("report", "build/results/diff", status=1).stdout


def test_the_first_layer_leads_and_a_variable_makes_a_side(invoke, sides):
    source = "x = float(os.getenv('X', 0)); save('a', out=[x]); "
    source += "save('.layers/0', z=[0]); save('.layers/1', y=[x]); save('.layers/2', x=[9 * x])"
    options = [*sides[:2], *sides[:2], "--candidate-env", "X=1", "--layers"]
    done = invoke("diff", *options, *saving(source), status=1)
    assert "FAILED: ../old sdk (2), y: the first layer that diverges" in done.stdout


def test_a_program_that_ignores_its_seed_is_told_so(invoke, sides):
    command = saving("save('a', x=[random.random() for _ in range(50)])")
    assert "as large as its values" in invoke("diff", *sides, "--atol", "9", *command).stdout


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("", 2, "left no array. Have it save"),
        ("save('a', x=[1]); sys.exit(minor - 1)", 1, "exited with 1"),
        ("sys.exit(5)", 2, "exited with 5"),
    ],
)
def test_runs_that_give_nothing(invoke, sides, source, status, said):
    assert said in invoke("diff", *sides, *saving(source), status=status).stdout


def test_the_same_bits_prove_nothing_if_no_cudnn_was_opened(invoke, sides):
    *python, _ = saving("")
    done = invoke("diff", *sides, *python, f"import os\n{SAVE}save('a', x=[1])", status=3)
    assert "mapped no cuDNN" in done.stdout


def test_bisect_finds_the_first_release_that_differs(invoke, registry, stored):
    for minor in range(5):
        registry.add_cudnn(f"9.{minor}.0.1")
    command = saving("save('a', x=[(minor > 1) / 100 + (minor > 2)])")
    invoke("bisect", "--good", "9.1", "--bad", "9.4", "--differs", "--atol", "0.1", *command)
    assert stored("bisect")["bisection"]["suspects"] == ["9.3.0"]
