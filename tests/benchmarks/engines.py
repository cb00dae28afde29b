"""The default engine beside the best of cuDNN's algorithms, with `torch.nn` as the judge."""

import statistics
from typing import NamedTuple

import contenders
import torch
import workloads
from measure import check, race, sample, speedup
from tables import row, table

import unspool

RANDOM_SHAPES = 16
COLUMNS = [
    column
    for name in ("Inference", "Training")
    for column in (f"{name}, ms: torch.nn / cuDNN / ours", "Over cuDNN")
]


class Timing(NamedTuple):
    ours: float
    cudnn: float
    torch: float
    speedup: float
    engine: str
    # The time of the rule's choice over that of the best engine, if it was asked for.
    regret: float

    def cells(self):
        times = " / ".join(f"{t * 1e3:.3f}" for t in (self.torch, self.cudnn, self.ours))
        return times, f"{self.speedup:.2f}x" + (
            "" if self.engine == "cuda" else f" ({self.engine})"
        )


def regret(both, training, cudnn):
    own = [both.on_engine(name, training) for name in ("cuda", "cuda:stepwise")]
    chosen, *rivals = sample([both.on_engine(None, training, tune=False), *own, cudnn], "cuda", 3)
    return statistics.median(chosen) / min(map(statistics.median, rivals))


def timings(workload, dtype, options, lengths=None, rule=False):
    """Of inference and of training."""
    both, found = contenders.Recurrent(workload, "cuda", dtype, None), []
    for training in (False, True):
        with torch.set_grad_enabled(training):
            cudnn, ours = (
                both.on_engine(e, training, lengths=lengths) for e in ("cudnn", options.engine)
            )
            judge = both.on_torch(training, lengths)
            expected = judge()
            for side in (cudnn, ours):
                check(workload.name, side(), expected)
            engine = unspool.last_engine()
            samples = sample((ours, cudnn, judge), "cuda", options.rounds)
            loss = regret(both, training, cudnn) if rule else 1
        found.append(Timing(*map(statistics.median, samples), speedup(*samples[:2]), engine, loss))
    return found


def mean_row(results, *rest):
    means = (statistics.geometric_mean(t.speedup for t in c) for c in zip(*results, strict=True))
    row("geometric mean", *(cell for mean in means for cell in ("", f"{mean:.2f}x")), *rest)


def floor(workload, dtype):
    """Microseconds of the narrowest exchange that holds the weights, as measured on an H100."""
    size = 4 * workload.hidden**2 * dtype.itemsize
    return 0.07 if size <= 2**17 else 0.3 if size <= 2**21 else 1.4


def workloads_suite(options):
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        name = str(dtype).removeprefix("torch.")
        table(f"Beside cuDNN, {name}", "Workload", *COLUMNS, "µs a step: ours / floor")
        results = []
        for w in workloads.RECURRENT:
            results.append(timings(w, dtype, options))
            step = f"{results[-1][0].ours * 1e6 / (w.steps * w.layers):.2f} / {floor(w, dtype)}"
            row(w.name, *(c for t in results[-1] for c in t.cells()), step if w.steps > 1 else "")
        mean_row(results, "")
    table("Beside cuDNN, ragged, float16", "Workload", *COLUMNS)
    for w in workloads.RECURRENT:
        if w.name in ("tagger", "speech"):
            found = timings(w, torch.float16, options, workloads.ragged_lengths(w))
            row(w.name, *(c for t in found for c in t.cells()))


def modules_suite(options):
    """Both sides are our modules, and a sample is one call from idle."""
    columns = (c for n in ("Inference", "Training") for c in (f"{n}, ms: cuDNN / ours", "Speed-up"))
    table("Beside cuDNN, through the modules, float16", "Workload", *columns)
    results = []
    for w in workloads.RECURRENT:
        both, found = contenders.Recurrent(w, "cuda", torch.float16, None), []
        for training in (False, True):
            with torch.set_grad_enabled(training):
                sides = (both.module_on(engine, training) for engine in (options.engine, "cudnn"))
                found.append(race(w.name, *sides, "cuda", options.rounds, alone=True))
        results.append(found)
        row(w.name, *(cell for result in found for cell in result.cells()))
    mean_row(results)


def large_suite(options):
    table("Beside cuDNN, wide and large, float16", "Workload", *COLUMNS)
    results = []
    for w in workloads.LARGE:
        results.append(timings(w, torch.float16, options))
        row(w.name, *(c for t in results[-1] for c in t.cells()))
    mean_row(results)


def random_suite(options):
    table("Beside cuDNN, random shapes, float16", "Steps, batch, input, hidden, layers", *COLUMNS)
    results = []
    for w in (workloads.random_recurrent(seed, 4096, 2048) for seed in range(RANDOM_SHAPES)):
        results.append(timings(w, torch.float16, options, rule=True))
        row(w.name, *(c for t in results[-1] for c in t.cells()))
    mean_row(results)
    regrets = [t.regret for found in results for t in found]
    print(
        f"\nThe rule's choice takes {statistics.geometric_mean(regrets):.3f} times as long as the "
        f"best engine in the geometric mean, and at most {max(regrets):.2f} times."
    )
