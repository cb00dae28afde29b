"""The architecture page's new cell, compiled with the library's own and differentiated."""

import subprocess

import pytest
from manual import ROOT, examples

PROGRAM = r"""
#include <cmath>
#include <cstring>

#include "cell.h"
#include "cells/cells.h"
#include "cells/step.h"

using namespace unspool;

struct Math {
  using Vector = double;
  static double tanh(double x) { return std::tanh(x); }
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
};

constexpr Cell last{cells::count<> - 1};
using E = cells::Equations<last, Math>;

int main() {
  const auto step = [](double* v) { return cells::advance<E>(v, v[2]); };
  double values[] = {0.3, -0.7, 0.5}, gradients[3];
  step(values);
  cells::Slopes<E> slopes;
  slopes.find(values, 0.5);
  gradients[2] = slopes.retreat(1, 0, gradients);
  for (int i = 0; i < 3; ++i) {
    double up[] = {0.3, -0.7, 0.5}, down[] = {0.3, -0.7, 0.5};
    up[i] += 1e-6, down[i] -= 1e-6;
    if (!(std::abs((step(up) - step(down)) / 2e-6 - gradients[i]) < 1e-8)) return 1;
  }
  return std::strcmp(cells::shape_of(last).name, "light_gru") ? 2 : 0;
}
"""


@examples("cpp cell")
@pytest.mark.parametrize("planted", [False, True])
def test_the_new_cell_is_listed_and_its_slopes_are_right(page, blocks, planted, tmp_path):
    ((_, cell),) = blocks
    (tmp_path / "cell.h").write_text(cell.replace("1 - v[z]", "v[z]") if planted else cell)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    folders = [f"-I{ROOT / each}" for each in ("csrc", "csrc/include")]
    subprocess.run(["c++", "-std=c++17", *folders, "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == planted
