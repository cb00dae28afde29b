"""Times unspool beside PyTorch in one process, and prints the tables as Markdown."""

import argparse
import statistics
import warnings

import contenders
import torch
import workloads
from measure import race

import unspool

SUITES = ("cpu", "rnn", "attention")
PASSES = {"inference": False, "training": True}


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def timing(result):
    return f"{result.peer * 1e3:.3f} / {result.ours * 1e3:.3f}", f"{result.speedup:.2f}x"


def recurrent_suite(device, dtype, options):
    where = f"{torch.get_num_threads()} threads" if device == "cpu" else "GPU"
    columns = (c for name in PASSES for c in (f"{name}, ms: torch / ours", "speed-up", "engine"))
    table(f"Recurrent, {str(dtype).removeprefix('torch.')}, {where}", "workload", *columns)
    speedups = {training: [] for training in PASSES.values()}
    engine = options.engine if device == "cuda" else None
    for workload in workloads.RECURRENT:
        cells = []
        for training in PASSES.values():
            with torch.set_grad_enabled(training):
                sides = contenders.recurrent(workload, device, dtype, training, engine)
                rounds = options.rounds if device == "cuda" else options.cpu_rounds
                result = race(workload.name, *sides, device, rounds)
            speedups[training].append(result.speedup)
            cells += [*timing(result), result.engine]
        row(workload.name, *cells)
    means = (f"{statistics.geometric_mean(values):.2f}x" for values in speedups.values())
    row("geometric mean", *(cell for mean in means for cell in ("", mean, "")))


def attention_suite(options):
    columns = (c for name in PASSES for c in (f"{name}, ms: torch / ours", "speed-up", "MB"))
    table("Attention, bfloat16, beside PyTorch's cuDNN back end", "workload", *columns, "engine")
    for workload in workloads.ATTENTION:
        cells, engines = [], {}
        for training in PASSES.values():
            if training and workload.queries == 1:
                cells += ["decoding", "", ""]
                continue
            with torch.set_grad_enabled(training), contenders.on_cudnn_attention():
                sides = contenders.attention(workload, torch.bfloat16, training, options.engine)
                result = race(workload.name, *sides, "cuda", options.rounds)
            memory = f"{result.peer_bytes / 1e6:.2f} / {result.our_bytes / 1e6:.2f}"
            cells += [*timing(result), memory]
            engines[result.engine] = None
        row(workload.name, *cells, ", ".join(engines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--suite", action="append", choices=SUITES, help="default: all that can run"
    )
    parser.add_argument("--engine", help="the GPU engine to time, such as cuda or cudnn:standard")
    parser.add_argument("--rounds", type=int, default=11, help="samples of each side on a GPU")
    parser.add_argument("--cpu-rounds", type=int, default=5, help="and on the CPU")
    options = parser.parse_args()
    info = unspool.info()
    no_gpu = info.engines["cudnn"] or (None if torch.cuda.is_available() else "PyTorch has no GPU")
    suites = options.suite or (["cpu"] if no_gpu else SUITES)
    if no_gpu and set(suites) != {"cpu"}:
        parser.error(f"the GPU suites cannot run: {no_gpu}")

    torch.manual_seed(0)
    # torch.nn does not flatten bfloat16 weights, and says so at every call.
    warnings.filterwarnings("ignore", "RNN module weights")
    print(f"```\n{info}\nPyTorch       {torch.__version__}\n```")
    if no_gpu:
        print(f"\nThe GPU suites are left out: {no_gpu}.")
    if "rnn" in suites:
        for dtype in (torch.float16, torch.float32, torch.bfloat16):
            recurrent_suite("cuda", dtype, options)
    if "attention" in suites:
        attention_suite(options)
    if "cpu" in suites:
        recurrent_suite("cpu", torch.float32, options)


if __name__ == "__main__":
    main()
