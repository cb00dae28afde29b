"""Times unspool beside PyTorch in one process, and prints the tables as Markdown."""

import argparse
import statistics
import warnings

import attention
import contenders
import cpu
import drop_in
import engines
import first_calls
import normalised
import torch
import workloads
from measure import race, settle
from tables import row, table

import unspool

SUITES = ("first-calls", "modules", "attention", "float16", "float32", "bfloat16", "engines")
SUITES += ("groups", "random-groups", "large", "random", "normalised", "ppo", "cells", "cpu")


def memory(result):
    return f"{result.peer_bytes / 1e6:.2f} / {result.our_bytes / 1e6:.2f}"


def recurrent_suite(dtype, options):
    passes = ["module_inference" if options.modules else "inference"]
    passes += [] if options.inference else ["training"]
    extras = ["engine", "MB"]
    columns = (c for name in passes for c in (f"{name}, ms: torch / ours", "speed-up", *extras))
    table(f"Recurrent, {str(dtype).removeprefix('torch.')}, GPU", "workload", *columns)

    def measured(workload, name):
        both = contenders.Recurrent(workload, "cuda", dtype, options.engine)
        with torch.set_grad_enabled(name.startswith("training")):
            return race(workload.name, *getattr(both, name)(), "cuda", options.rounds)

    def cells(*results):
        return (c for r in results for c in (*r.cells(), r.engine, memory(r)))

    results = []
    for workload in workloads.RECURRENT:
        results.append([measured(workload, name) for name in passes])
        row(workload.name, *cells(*results[-1]))
    means = (
        statistics.geometric_mean(r.speedup for r in column)
        for column in zip(*results, strict=True)
    )
    row("geometric mean", *(c for mean in means for c in ("", f"{mean:.2f}x", *[""] * len(extras))))
    if not options.inference:
        rollout = next(each for each in workloads.RECURRENT if each.name == "rl-rollout")
        for api, name, threads in (
            ("modules", "training", True),
            ("modules, autograd on the caller's thread", "training", False),
            ("functions", "training_functions", True),
        ):
            with torch.autograd.set_multithreading_enabled(threads):
                result = measured(rollout, f"{name}_with_resets")
            row(f"rl-rollout with resets, {api}", *[""] * (2 + len(extras)), *cells(result))


def modules_suite(options):
    """What a user of the modules gets: the defaults, and one call from idle."""
    passes = {"inference": "module_inference", "training": "training"}
    for dtype in ("float16", "bfloat16", "float32"):
        columns = (c for name in passes for c in (f"{name}, ms: torch / ours", "speed-up"))
        table(f"Modules, {dtype}, one call from idle", "workload", *columns, "MB")
        results = {name: [] for name in passes}
        for workload in workloads.RECURRENT:
            both = contenders.Recurrent(workload, "cuda", getattr(torch, dtype), options.engine)
            for name, method in passes.items():
                with torch.set_grad_enabled(name == "training"):
                    sides = getattr(both, method)()
                    results[name].append(race(workload.name, *sides, "cuda", options.rounds, True))
            latest = [column[-1] for column in results.values()]
            row(workload.name, *(c for r in latest for c in r.cells()), memory(latest[-1]))
        means = (statistics.geometric_mean(r.speedup for r in rs) for rs in results.values())
        row("geometric mean", *(c for mean in means for c in ("", f"{mean:.2f}x")), "")


def attention_suite(options):
    passes = {"inference": False} | ({} if options.inference else {"training": True})
    extras = ("speed-up", "MB", "before: calls of ms")
    columns = (c for name in passes for c in (f"{name}, ms: torch / ours", *extras))
    table("Attention, bfloat16, beside PyTorch's cuDNN back end", "workload", *columns, "engine")
    for workload in workloads.ATTENTION:
        cells, engines = [], {}
        for training in passes.values():
            if training and workload.queries == 1:
                cells += ["decoding", "", "", ""]
                continue
            with torch.set_grad_enabled(training), contenders.on_cudnn_attention():
                sides = contenders.attention(workload, torch.bfloat16, training, options.engine)
                first = settle(sides[0])
                result = race(workload.name, *sides, "cuda", options.rounds)
            cells += [*result.cells(), memory(result), first]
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
    parser.add_argument(
        "--modules", action="store_true", help="infer with unspool.torch, as training does"
    )
    parser.add_argument("--engine", help="the GPU engine to time, such as cuda or cudnn:standard")
    parser.add_argument("--rounds", type=int, default=15, help="samples of each side on a GPU")
    parser.add_argument("--cpu-rounds", type=int, default=5, help="and in the ppo suite")
    cpu.add_options(parser)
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
    for suite in suites:
        if suite == "first-calls":
            first_calls.suite()
        elif suite == "modules":
            modules_suite(options)
        elif suite == "attention":
            attention_suite(options)
        elif suite == "groups":
            attention.groups_suite(options)
        elif suite == "random-groups":
            attention.random_suite(options)
        elif suite == "engines":
            engines.workloads_suite(options)
            engines.modules_suite(options)
        elif suite == "large":
            engines.large_suite(options)
        elif suite == "normalised":
            normalised.suite(options)
        elif suite == "random":
            engines.random_suite(options)
        elif suite == "ppo":
            drop_in.ppo_suite("cuda", options.cpu_rounds)
        elif suite == "cells":
            drop_in.cell_suite("cuda", torch.float16, options.rounds)
        elif suite == "cpu":
            cpu.suite(options)
        else:
            recurrent_suite(getattr(torch, suite), options)


if __name__ == "__main__":
    main()
