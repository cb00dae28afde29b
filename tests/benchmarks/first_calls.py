"""What the defaults cost before anything is warm. Each side runs in a new process.

usage: first_calls.py epoch SIDE SHORTEST LONGEST | shapes SIDE | prompt SIDE | generation

It starts once its input has ended.
"""

import importlib
import json
import random
import statistics
import subprocess
import sys
import time
from functools import partial

import torch
from tables import row, table

import unspool.torch

PROCESSES, SIDES = 3, ("torch", "ours")
BATCHES, TOKENS = 40, 4000
LENGTHS = [(15, 120), (20, 200)]
UNITS = (64, 200, 512, 1024, 2048)
# The module's arguments, then steps, batch, dtype and whether TF32 is allowed.
NEW_SHAPES = {
    "The process's first call": [(("GRU", 256, 256), 100, 32, "float32", True)],
    "GRU of 256 units and 100 steps, at 12 batch sizes": [
        (("GRU", 256, 256), 100, batch, "float32", True)
        for batch in (1, 2, 3, 5, 9, 17, 24, 40, 64, 100, 128, 256)
    ],
    "LSTMs of 64 to 2,048 units": [
        (("LSTM", hidden, hidden), 50, 32, "float32", True) for hidden in UNITS
    ],
    "The first call in exact float32": [(("GRU", 256, 256), 100, 32, "float32", False)],
    "That GRU at 5 more batch sizes": [
        (("GRU", 256, 256), 100, batch, "float32", False) for batch in (1, 5, 24, 100, 256)
    ],
    "The first call in float16": [(("GRU", 256, 256), 100, 32, "float16", True)],
    "Those LSTMs in float16": [
        (("LSTM", hidden, hidden), 50, 32, "float16", True) for hidden in UNITS
    ],
}


def seconds(call, *arguments):
    torch.cuda.synchronize()
    start = time.perf_counter()
    call(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def module(side, kind, *sizes, **options):
    return getattr(unspool.torch if side == "ours" else torch.nn, kind)(*sizes, **options).cuda()


def epoch(side, shortest, longest):
    """Batches are filled to a number of tokens, so most have a size of their own."""
    rng = random.Random(0)
    lengths = [rng.randint(int(shortest), int(longest)) for _ in range(BATCHES)]
    batches = [torch.randn(steps, TOKENS // steps, 256, device="cuda") for steps in lengths]
    model = module(side, "LSTM", 256, 256, 2, bidirectional=True)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)

    def train():
        for x in batches:
            optimiser.zero_grad()
            model(x)[0].square().mean().backward()
            optimiser.step()

    return [seconds(train) for _ in range(2)]


@torch.no_grad()
def shapes(side):
    """For each shape, what its first call takes beyond its later ones."""

    def extra(arguments, steps, batch, dtype, tf32):
        torch.backends.cudnn.allow_tf32 = tf32
        model = module(side, *arguments, dtype=getattr(torch, dtype))
        x = torch.randn(steps, batch, arguments[1], device="cuda", dtype=getattr(torch, dtype))
        first, *later = (seconds(model, x) for _ in range(4))
        return first - statistics.median(later)

    return {name: [extra(*each) for each in group] for name, group in NEW_SHAPES.items()}


def llama(side):
    import transformers

    unspool.torch.register_with_transformers()
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 8}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=4)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="unspool" if side == "ours" else "sdpa"
    ).to("cuda", torch.bfloat16)


def generating(model, length):
    prompt = torch.randint(3, 32000, (1, length), device="cuda")
    tokens = {"min_new_tokens": 16, "max_new_tokens": 16}
    return seconds(partial(model.generate, prompt, do_sample=False, pad_token_id=0, **tokens))


def first_prompt(side):
    return generating(llama(side), 100)


def generation():
    """Both sides take turns in one process, since the host's speed decides and it drifts."""
    torch.backends.cuda.enable_cudnn_sdp(False)
    models = {side: llama(side) for side in SIDES}
    found = {side: [] for side in models}
    for turn, length in enumerate(range(20, 660, 20)):
        for side in sorted(models, reverse=turn % 2 == 0):
            found[side].append(generating(models[side], length))
    return found


def in_new_processes(jobs):
    """Each job's results. All import at once, and then take the machine and the GPU in turn."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    waiting = [subprocess.Popen([sys.executable, __file__, *map(str, j)], **pipes) for j in jobs]
    for process in waiting:
        process.stdout.readline()
    results = {job: [] for job in jobs}
    for job, process in zip(jobs, waiting, strict=True):
        results[job].append(json.loads(process.communicate()[0]))
    return results


def suite():
    def times(theirs, ours):
        return f"{theirs * 1e3:.0f} / {ours * 1e3:.0f}", f"{theirs / ours:.2f}x"

    epochs = [("epoch", side, *span) for span in LENGTHS for side in SIDES] * PROCESSES
    once = [(work, side) for work in ("shapes", "prompt") for side in SIDES]
    results = in_new_processes([*epochs, *once, ("generation",)])
    table("With the defaults, in a new process", "Work", "ms: PyTorch / ours", "Speed-up")
    for span in LENGTHS:
        runs = [results["epoch", side, *span] for side in SIDES]
        for index, name in enumerate(("First", "Second")):
            medians = (statistics.median(run[index] for run in side) for side in runs)
            row(f"{name} epoch of a BiLSTM, {span[0]} to {span[1]} steps", *times(*medians))
    row("Generating a process's first 16 tokens", *times(*(results["prompt", s][0] for s in SIDES)))
    (found,) = results[("generation",)]
    row(
        "Generating 16 tokens at new lengths", *times(*(statistics.median(found[s]) for s in SIDES))
    )

    table("What a first call adds, in ms: PyTorch / ours", "New shapes", "Median", "Most")
    runs = [results["shapes", side][0] for side in SIDES]
    for name in runs[0]:
        extras = [run[name] for run in runs]
        cells = (" / ".join(f"{f(e) * 1e3:.1f}" for e in extras) for f in (statistics.median, max))
        row(name, *cells)


if __name__ == "__main__":
    torch.manual_seed(0)
    jobs = {"epoch": epoch, "shapes": shapes, "prompt": first_prompt, "generation": generation}
    work = jobs[sys.argv[1]]
    if work in (first_prompt, generation):
        importlib.import_module("transformers.models.llama.modeling_llama")
    torch.cuda.synchronize()  # This makes the context, and loads no kernel.
    print("ready", flush=True)
    sys.stdin.read()
    print(json.dumps(work(*sys.argv[2:])))
