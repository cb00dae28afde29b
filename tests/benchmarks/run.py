"""Times unspool beside PyTorch in one process, and prints the tables as Markdown."""

import argparse
import statistics
import warnings

import contenders
import torch
import workloads
from measure import race

import unspool

SUITES = ("attention", "float16", "float32", "bfloat16", "cpu")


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
    columns = (
        c for name in options.passes for c in (f"{name}, ms: torch / ours", "speed-up", "engine")
    )
    table(f"Recurrent, {str(dtype).removeprefix('torch.')}, {where}", "workload", *columns)
    speedups = {training: [] for training in options.passes.values()}
    engine = options.engine if device == "cuda" else None
    for workload in workloads.RECURRENT:
        cells = []
        for training in options.passes.values():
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
    columns = (
        c for name in options.passes for c in (f"{name}, ms: torch / ours", "speed-up", "MB")
    )
    table("Attention, bfloat16, beside PyTorch's cuDNN back end", "workload", *columns, "engine")
    for workload in workloads.ATTENTION:
        cells, engines = [], {}
        for training in options.passes.values():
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
        "--suite",
        action="append",
        choices=SUITES,
        help="a dtype is the recurrent workloads on the GPU; default: all that can run",
    )
    parser.add_argument("--inference", action="store_true", help="leave training out")
    parser.add_argument("--engine", help="the GPU engine to time, such as cuda or cudnn:standard")
    parser.add_argument("--rounds", type=int, default=15, help="samples of each side on a GPU")
    parser.add_argument("--cpu-rounds", type=int, default=5, help="and on the CPU")
    options = parser.parse_args()
    options.passes = {"inference": False} | ({} if options.inference else {"training": True})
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
    for suite in suites:
        if suite == "attention":
            attention_suite(options)
        elif suite == "cpu":
            recurrent_suite("cpu", torch.float32, options)
        else:
            recurrent_suite("cuda", getattr(torch, suite), options)


if __name__ == "__main__":
    main()
