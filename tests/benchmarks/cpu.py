"""The CPU suite: unspool's modules beside PyTorch's and ONNX Runtime, with equal threads."""

import math
import statistics
import time

import cpu_contenders
import onnxruntime
import torch
import workloads
from measure import speedup
from tables import row, table
from workloads import Attention, Recurrent

SAMPLE_SECONDS, LEAST_ROUNDS, TOLERANCE = 0.015, 3, 1e-4
SHAPES = ("steps", "workloads", "random", "attention")

STEPS = [
    Recurrent("LSTM 128 (Silero VAD)", "lstm", 1, 1, 128, 128),
    Recurrent("GRU 2 x 256", "gru", 1, 1, 128, 256, 2),
    Recurrent("GRU 2 x 512", "gru", 1, 1, 512, 512, 2),
    Recurrent("LSTM 2 x 640", "lstm", 1, 1, 640, 640, 2),
]
ATTENTION = [
    Attention(128, 3, 49, 49, 32),
    Attention(64, 4, 64, 64, 32, True),
    Attention(4, 12, 197, 197, 64),
    Attention(1, 12, 1024, 1024, 64, True),
    Attention(1, 2, 2048, 2048, 128),
]


def shortened(w, most_gflop):
    """With no more steps than a forward pass of that size has, but at least four."""
    directions = 1 + w.bidirectional
    inputs = w.input + (w.layers - 1) * directions * w.hidden + w.layers * w.hidden
    a_step = 2e-9 * w.batch * directions * (4 if w.cell == "lstm" else 3) * w.hidden * inputs
    steps = int(min(w.steps, max(4, most_gflop / a_step)))
    return w if steps == w.steps else w._replace(name=f"{w.name} ({steps} steps)", steps=steps)


def wait_until_idle():
    """A pool's threads spin for a while after a call, and would take cores from another pool."""
    for _ in range(100 if torch.get_num_threads() > 1 else 0):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.005:
            return


def seconds_of(call):
    """One thread is timed by its processor time, which other programs disturb least."""
    clock = time.perf_counter if torch.get_num_threads() > 1 else time.process_time
    start = clock()
    call()
    return clock() - start


def race(name, sides, seconds):
    """Checks all against PyTorch. Returns each one's median time a call in each round."""
    results = []
    first = [seconds_of(lambda s=side: results.append(s())) for side in sides]
    for result in results:
        for found, expected in zip(result, results[1], strict=True):
            error = ((torch.as_tensor(found) - expected).norm() / expected.norm()).item()
            if not error <= TOLERANCE:
                raise SystemExit(f"{name}: a result differs from PyTorch's by {error:.1e}")
    results.clear()
    end, order, last = time.perf_counter() + seconds, list(range(len(sides))), None
    samples = [[] for _ in sides]
    while len(samples[0]) < LEAST_ROUNDS or time.perf_counter() < end:
        for i in order:
            if len(sides) > 2 and (last is None or (i == 2) != (last == 2)):
                wait_until_idle()  # ONNX Runtime, the third side, has a pool of its own.
            calls = math.ceil(SAMPLE_SECONDS / max((samples[i] or [first[i]])[-1], 1e-5))
            samples[i].append(statistics.median(seconds_of(sides[i]) for _ in range(calls)))
            last = i
        order.reverse()
    return samples


def compare(title, shapes, contenders, passes, seconds):
    peers = "torch / ORT" if contenders is cpu_contenders.Recurrent else "torch"
    columns = []
    for name in passes:
        columns += [f"{name}, ms: {'torch' if name == 'training' else peers} / ours", "speed-up"]
    table(f"CPU, {title}, threads: {torch.get_num_threads()}", "shape", *columns)
    speedups = {name: [] for name in passes}
    for shape in shapes:
        cells, sides = [], contenders(shape)
        for name in passes:
            with torch.set_grad_enabled(name == "training"):
                ours, *theirs = race(shape.name, getattr(sides, name)(), seconds)
            speedups[name].append(speedup(ours, min(theirs, key=statistics.median)))
            times = (statistics.median(each) * 1e3 for each in (*theirs, ours))
            cells.append(" / ".join(f"{float(f'{each:.3g}'):g}" for each in times))
            cells.append(f"{speedups[name][-1]:.2f}x")
        row(shape.name, *cells)
    for name, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        row(name, *(cell for each in speedups.values() for cell in ("", f"{summary(each):.2f}x")))


def add_options(parser):
    add = parser.add_argument_group("the cpu suite").add_argument
    add("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    add("--threads", nargs="+", type=int, default=[torch.get_num_threads()])
    add("--seconds", type=float, default=1, help="of rounds, for each shape and pass")
    add("--gflop", type=float, default=8, help="cut a forward pass's steps to this much work")


def suite(options):
    print(f"\nONNX Runtime {onnxruntime.__version__}, {torch.backends.cpu.get_cpu_capability()}")
    shapes = {
        "steps": STEPS,
        "workloads": [shortened(w, options.gflop) for w in workloads.RECURRENT],
        "random": [
            shortened(workloads.random_recurrent(seed), options.gflop) for seed in range(12)
        ],
        "attention": ATTENTION,
    }
    for threads in options.threads:
        torch.set_num_threads(threads)
        for name in options.shapes:
            kind = cpu_contenders.Attention if name == "attention" else cpu_contenders.Recurrent
            more = ["function"] if name == "steps" else [] if options.inference else ["training"]
            compare(name, shapes[name], kind, ["inference", *more], options.seconds)
