"""Draws docs/benchmarks.png from the tables in docs/benchmarks.md. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from workloads import RECURRENT

PAGE = Path(__file__).resolve().parents[2] / "docs/benchmarks.md"
DTYPES = ("float16", "bfloat16", "float32")
SIDES = {
    "torch.nn": ("#999999", "s", 60),
    "best cuDNN": ("#e69f00", "D", 26),
    "unspool": ("#0072b2", "o", 44),
}


def times(dtype):
    """For each workload, each pass and each side."""
    section = PAGE.read_text().partition(f"### {dtype}")[2].partition("\n#")[0]
    rows = {line.split("|")[1].strip(): line for line in section.splitlines() if "|" in line}
    return [re.findall(r"([\d.]+) / ([\d.]+) / ([\d.]+)", rows[w.name]) for w in RECURRENT]


def main():
    figure, panels = plt.subplots(
        2, 3, figsize=(11, 6), sharex=True, sharey=True, layout="constrained"
    )
    names = [w.name for w in RECURRENT]
    for column, dtype in enumerate(DTYPES):
        for line, kind in enumerate(("inference", "training")):
            panel = panels[line, column]
            sides = zip(*(workload[line] for workload in times(dtype)), strict=True)
            for (side, (colour, marker, size)), values in zip(SIDES.items(), sides, strict=True):
                panel.scatter(
                    list(map(float, values)), names, size, colour, marker=marker, label=side
                )
            panel.set(xscale="log", title=f"{dtype}, {kind}", axisbelow=True)
            panel.xaxis.set_major_formatter("{x:g}")
            panel.grid(color="#e8e8e8")
    panels[0, 0].invert_yaxis()
    figure.supxlabel("Milliseconds a call; left is faster")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(PAGE.with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    main()
