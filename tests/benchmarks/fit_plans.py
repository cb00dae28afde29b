"""Fits the tables in sweep_cost.cpp and tile_plan.cpp to the output of tests/cpp/time_plans.cpp.

usage: fit_plans.py FILE
"""

import sys

import numpy as np
from scipy.optimize import nnls

LAYER, BACKWARD, KIND, MODEL, TIME, LOADS = 0, 1, 2, 3, 4, slice(5, None)


def main(file):
    rows = np.loadtxt(file, delimiter=",")
    time, loads = rows[:, TIME], rows[:, LOADS]
    _, sweeps = np.unique(rows[:, [LAYER, BACKWARD]], axis=0, return_inverse=True)
    members = [np.flatnonzero(sweeps == each) for each in range(sweeps.max() + 1)]
    best = np.array([time[each].min() for each in members])[sweeps]
    fitted = np.zeros(len(rows))
    for kind in [*np.ndindex(2, 3), (0, 3), (1, 3)]:  # The sweeps' exchanges, and the tiled loop.
        own = (rows[:, [BACKWARD, KIND]] == kind).all(axis=1)
        # Relative errors count, most near the best plan, and each sweep as much as another.
        weights = (best / time)[own] ** 2 / np.bincount(sweeps[own])[sweeps[own]] ** 0.5
        prices, _ = nnls(loads[own] * (weights / time[own])[:, None], weights)
        fitted[own] = loads[own] @ prices
        print("{" + ", ".join(f"{price:.3g}" for price in prices) + "},")
    for name, model in (("present", rows[:, MODEL]), ("new", fitted)):
        losses = [(time / best)[each[model[each].argmin()]] - 1 for each in members]
        print(f"The {name} table loses {np.mean(losses):.1%}, and at most {max(losses):.0%}.")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
