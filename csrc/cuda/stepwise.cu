// In each step cuBLASLt multiplies the state by the recurrent weights, and then a thread finishes
// each unit of each sequence in both directions. Between steps, h and c wait in global memory, in
// float32 or float64. Nothing is shared, no block waits for another, and every index has 64 bits.
//
// A step is counted in the order visited, so the reverse direction's step 0 is the last in time.
#include "cuda/cell_equations.cuh"
#include "cuda/slab.h"
#include "cuda/stepwise.h"
#include "gpu/elements.cuh"

namespace unspool::cuda {
namespace {

/// One number of one sequence in one direction.
struct Unit {
  Index direction, sequence, column;
};

/// What both loops know. The scratch arrays are [directions, batch, n].
template <class Real>
struct Loop {
  StepwiseArgs args;
  Cell cell;
  DType dtype;
  Index gates, state;
  bool projected;
  /// h and c in `Real`. Backward, their gradients, but for what the next `product` adds.
  void *h = nullptr, *c = nullptr;
  /// The result of the step's product with the recurrent weights, and of its projection's.
  void *product = nullptr, *projection = nullptr;

  Loop(const RnnProblem& p, const StepwiseArgs& args)
      : args(args),
        cell(p.cell),
        dtype(p.dtype),
        gates(p.gates()),
        state(p.state()),
        projected(p.projection > 0) {}

  __host__ __device__ Index time(Index direction, Index step) const {
    return direction ? args.steps - 1 - step : step;
  }

  __device__ bool is_live(Unit u, Index step) const {
    return !args.lengths || time(u.direction, step) < args.lengths[u.sequence];
  }

  /// Whether the state is zeroed before the step.
  __device__ bool is_reset(Unit u, Index step) const {
    if (!args.resets || step == args.steps) return false;
    const Index bit = u.sequence * (args.steps + 1) + time(u.direction, step) + u.direction;
    return args.resets[bit / 32] >> bit % 32 & 1;
  }

  __device__ LayerDirection own(Unit u) const { return u.direction ? args.each[1] : args.each[0]; }

  /// A unit's place in arrays of `n` columns: the caller's state, scratch, and those of all steps.
  __device__ Index in_state(Unit u, Index n) const { return u.sequence * n + u.column; }
  __device__ Index in_scratch(Unit u, Index n) const {
    return u.direction * args.batch * n + in_state(u, n);
  }
  __device__ Index in_steps(Unit u, Index step, Index n) const {
    return (u.direction * args.steps + time(u.direction, step)) * args.batch * n + in_state(u, n);
  }
  __device__ Index in_output(Unit u, Index step) const {
    return time(u.direction, step) * args.step_stride + u.sequence * args.batch_stride +
           u.direction * state + u.column;
  }

  __device__ Real& kept_h(Unit u) const { return static_cast<Real*>(h)[in_scratch(u, state)]; }
  __device__ Real& kept_c(Unit u) const {
    return static_cast<Real*>(c)[in_scratch(u, args.hidden)];
  }

  /// An array that was left out reads as zeros, and is not written.
  __device__ Real load(const void* data, Index i) const {
    return data ? gpu::load_real<Real>(data, dtype, i) : 0;
  }
  __device__ void store(void* data, Index i, Real value) const {
    if (data) gpu::store_real(data, dtype, i, value);
  }

  Index bytes(Index n) const { return n * args.batch * width_of(dtype); }
  void* of_direction(void* scratch, Index direction, Index n) const {
    return advance(scratch, direction * bytes(n));
  }
  void* of_step(void* array, Index direction, Index step, Index n) const {
    return advance(array, (direction * args.steps + time(direction, step)) * bytes(n));
  }
  /// No step's part of an array is aligned worse.
  void* least_aligned(void* array, Index n) const { return advance(array, bytes(n)); }

  Slab scratch(Index product_columns, Index projection_columns) {
    const Index reals = Index{sizeof(Real)} * args.directions * args.batch;
    Slab slab;
    slab.add(h, reals * state);
    slab.add(c, cell == Cell::lstm ? reals * args.hidden : 0);
    slab.add(product, args.directions * bytes(product_columns));
    slab.add(projection, projected ? args.directions * bytes(projection_columns) : 0);
    return slab;
  }
};

/// `ends` moves the state between the caller's arrays and the loop's.
enum class Phase { ends, gates, projection };

template <class Pass>
struct Launch {
  Pass pass;
  Phase phase;
  Index step, columns;

  __device__ void operator()(Index i) const {
    const Index batch = pass.loop.args.batch;
    const Unit u{i / columns / batch, i / columns % batch, i % columns};
    if (phase == Phase::ends) pass.ends(u);
    if (phase == Phase::gates) pass.apply_gates(u, step);
    if (phase == Phase::projection) pass.project(u, step);
  }
};

template <class Pass>
void launch(const Pass& pass, Phase phase, Index step, Stream stream) {
  const StepwiseArgs& args = pass.loop.args;
  const Index hidden = args.hidden, state = pass.loop.state;
  const Index columns = phase == Phase::gates        ? hidden
                        : phase == Phase::projection ? state
                                                     : std::max(hidden, state);
  gpu::for_each("a recurrent step", columns * args.directions * args.batch, stream,
                Launch<Pass>{pass, phase, step, columns});
}

template <class Real>
struct Forward {
  Loop<Real> loop;
  /// The operands of the two products. With a tape, the first lies there instead.
  void *operand = nullptr, *unprojected = nullptr;

  /// Hands on the h that follows `step`, which is -1 for the initial one.
  __device__ void pass_h(Unit u, Index step, Real h) const {
    const StepwiseArgs& args = loop.args;
    if (step >= 0) {
      const bool live = loop.is_live(u, step);
      loop.store(args.y, loop.in_output(u, step), live ? h : 0);
      if (!live) h = loop.kept_h(u);
    }
    const Index next = step + 1, n = loop.state;
    if (next == args.steps) return loop.store(loop.own(u).h_out, loop.in_state(u, n), h);
    loop.kept_h(u) = h = loop.is_reset(u, next) ? 0 : h;
    // A NaN in the padding would reach the weights' gradients.
    if (!loop.is_live(u, next)) h = 0;
    args.states ? loop.store(args.states, loop.in_steps(u, next, n), h)
                : loop.store(operand, loop.in_scratch(u, n), h);
  }

  __device__ void pass_c(Unit u, Index step, Real c) const {
    loop.kept_c(u) = loop.is_reset(u, step + 1) ? 0 : c;
    if (step + 1 < loop.args.steps) return;
    loop.store(loop.own(u).c_out, loop.in_state(u, loop.args.hidden), c);
  }

  __device__ void ends(Unit u) const {
    const LayerDirection own = loop.own(u);
    if (u.column < loop.state) pass_h(u, -1, loop.load(own.h_in, loop.in_state(u, loop.state)));
    if (loop.c && u.column < loop.args.hidden) {
      pass_c(u, -1, loop.load(own.c_in, loop.in_state(u, loop.args.hidden)));
    }
  }

  __device__ void apply_gates(Unit u, Index step) const {
    const StepwiseArgs& args = loop.args;
    const LayerDirection own = loop.own(u);
    const Index hidden = args.hidden, width = loop.gates * hidden;
    const Index first = loop.in_steps(u, step, width);
    Gates<Real> gates{};
    for_gates(loop.gates, [&](int gate) {
      const Index along = gate * hidden;
      gates.add(loop.cell, gate,
                loop.load(args.gates, first + along) + loop.load(own.bias_ih, u.column + along),
                loop.load(loop.product, loop.in_scratch(u, width) + along) +
                    loop.load(own.bias_hh, u.column + along));
    });
    const Real before = loop.c ? loop.kept_c(u) : loop.kept_h(u);
    Real carried = before;
    const Real h = advance_cell(loop.cell, gates, carried);
    if (args.states) {
      for_gates(loop.gates,
                [&](int gate) { loop.store(args.gates, first + gate * hidden, gates.at[gate]); });
      loop.store(args.extras, loop.in_steps(u, step, hidden), loop.c ? before : gates.at[3]);
    }
    if (loop.c) pass_c(u, step, loop.is_live(u, step) ? carried : before);
    loop.projected ? loop.store(unprojected, loop.in_scratch(u, hidden), h) : pass_h(u, step, h);
  }

  __device__ void project(Unit u, Index step) const {
    pass_h(u, step, loop.load(loop.projection, loop.in_scratch(u, loop.state)));
  }

  void run(const RnnProblem& p, Workspace workspace) {
    const StepwiseArgs& args = loop.args;
    const Index width = p.gates() * p.hidden, state = p.state();
    Slab slab = loop.scratch(width, state);
    slab.add(operand, args.states ? 0 : p.directions * loop.bytes(state));
    slab.add(unprojected, p.projection ? p.directions * loop.bytes(p.hidden) : 0);
    slab.place(workspace.take(slab.size()));

    std::vector<Product> recurrent, projecting;
    for (Index d = 0; d < p.directions; ++d) {
      recurrent.emplace_back(
          loop.of_direction(loop.product, d, width),
          Matrix{loop.least_aligned(args.states ? args.states : operand, state), p.batch, state},
          Matrix{args.each[d].weight_hh, width, state}.t(), p, workspace);
      if (!p.projection) continue;
      projecting.emplace_back(
          loop.of_direction(loop.projection, d, state),
          Matrix{loop.of_direction(unprojected, d, p.hidden), p.batch, p.hidden},
          Matrix{args.weight_hr[d], state, p.hidden}.t(), p, workspace);
    }

    launch(*this, Phase::ends, 0, workspace.stream());
    for (Index step = 0; step < p.steps; ++step) {
      for (Index d = 0; d < p.directions; ++d) {
        recurrent[d](loop.of_direction(loop.product, d, width),
                     args.states ? loop.of_step(args.states, d, step, state)
                                 : loop.of_direction(operand, d, state),
                     args.each[d].weight_hh);
      }
      launch(*this, Phase::gates, step, workspace.stream());
      if (!p.projection) continue;
      for (Index d = 0; d < p.directions; ++d) {
        projecting[d](loop.of_direction(loop.projection, d, state),
                      loop.of_direction(unprojected, d, p.hidden), args.weight_hr[d]);
      }
      launch(*this, Phase::projection, step, workspace.stream());
    }
  }
};

template <class Real>
struct Backward {
  Loop<Real> loop;

  /// The gradient that later steps give the h which follows `step`.
  __device__ Real later_dh(Unit u, Index step) const {
    const Index next = step + 1, n = loop.state;
    if (next == loop.args.steps) return loop.load(loop.own(u).h_in, loop.in_state(u, n));
    if (loop.is_reset(u, next)) return 0;
    return loop.kept_h(u) +
           (loop.is_live(u, next) ? loop.load(loop.product, loop.in_scratch(u, n)) : 0);
  }

  __device__ Real later_dc(Unit u, Index step) const {
    if (step + 1 == loop.args.steps) {
      return loop.load(loop.own(u).c_in, loop.in_state(u, loop.args.hidden));
    }
    return loop.is_reset(u, step + 1) ? 0 : loop.kept_c(u);
  }

  /// The whole gradient of a step's h. In the padding it is zero, and the state's passes through.
  __device__ Real take_dh(Unit u, Index step) const {
    const Real later = later_dh(u, step);
    const bool live = loop.is_live(u, step);
    loop.kept_h(u) = live ? 0 : later;
    return live ? later + loop.load(loop.args.dy, loop.in_output(u, step)) : 0;
  }

  __device__ void ends(Unit u) const {
    const LayerDirection own = loop.own(u);
    if (u.column < loop.state) loop.store(own.h_out, loop.in_state(u, loop.state), later_dh(u, -1));
    if (loop.c && u.column < loop.args.hidden) {
      loop.store(own.c_out, loop.in_state(u, loop.args.hidden), later_dc(u, -1));
    }
  }

  __device__ void project(Unit u, Index step) const {
    loop.store(loop.args.projected_gradients, loop.in_steps(u, step, loop.state), take_dh(u, step));
  }

  __device__ void apply_gates(Unit u, Index step) const {
    const StepwiseArgs& args = loop.args;
    const Index hidden = args.hidden, first = loop.in_steps(u, step, loop.gates * hidden);
    const Index place = loop.in_steps(u, step, hidden);
    const Real dh =
        loop.projected ? loop.load(loop.projection, loop.in_scratch(u, hidden)) : take_dh(u, step);
    Real dc = loop.c ? later_dc(u, step) : 0, unprojected = 0;
    Gates<Real> gates{};
    if (loop.is_live(u, step)) {
      Real(&g)[4] = gates.at;
      g[3] = loop.load(args.extras, place);
      const Real carried = loop.c ? g[3] : loop.load(args.states, place);
      for_gates(loop.gates, [&](int i) { g[i] = loop.load(args.gates, first + i * hidden); });
      if (loop.projected) unprojected = g[3] * tanh(g[1] * carried + g[0] * g[2]);
      const Real direct = retreat_cell(loop.cell, gates, carried, dh, dc);
      if (loop.c) dc = direct;
      if (!loop.c) loop.kept_h(u) = direct;
    }
    if (loop.c) loop.kept_c(u) = dc;
    if (loop.projected) loop.store(args.unprojected, place, unprojected);
    for_gates(loop.gates, [&](int i) {
      loop.store(args.gate_gradients, first + i * hidden, gates.at[i]);
      loop.store(args.recurrent_gates, first + i * hidden, gates.at[i == 2 ? 3 : i]);
    });
  }

  void run(const RnnProblem& p, Workspace workspace) {
    const StepwiseArgs& args = loop.args;
    const Index width = p.gates() * p.hidden, state = p.state();
    const Slab slab = loop.scratch(state, p.hidden);
    slab.place(workspace.take(slab.size()));
    void* gradients = args.recurrent_gates ? args.recurrent_gates : args.gate_gradients;

    std::vector<Product> recurrent, projecting;
    for (Index d = 0; d < p.directions; ++d) {
      recurrent.emplace_back(loop.of_direction(loop.product, d, state),
                             Matrix{loop.least_aligned(gradients, width), p.batch, width},
                             Matrix{args.each[d].weight_hh, width, state}, p, workspace);
      if (!p.projection) continue;
      projecting.emplace_back(
          loop.of_direction(loop.projection, d, p.hidden),
          Matrix{loop.least_aligned(args.projected_gradients, state), p.batch, state},
          Matrix{args.weight_hr[d], state, p.hidden}, p, workspace);
    }

    for (Index step = p.steps; step-- > 0;) {
      if (p.projection) launch(*this, Phase::projection, step, workspace.stream());
      for (Index d = 0; p.projection && d < p.directions; ++d) {
        projecting[d](loop.of_direction(loop.projection, d, p.hidden),
                      loop.of_step(args.projected_gradients, d, step, state), args.weight_hr[d]);
      }
      launch(*this, Phase::gates, step, workspace.stream());
      for (Index d = 0; d < p.directions; ++d) {
        recurrent[d](loop.of_direction(loop.product, d, state),
                     loop.of_step(gradients, d, step, width), args.each[d].weight_hh);
      }
    }
    launch(*this, Phase::ends, 0, workspace.stream());
  }
};

template <class Real>
struct FillOnes {
  void* data;
  DType dtype;

  __device__ void operator()(Index i) const { gpu::store_real(data, dtype, i, Real{1}); }
};

/// Calls `run` with a value of the type in which `dtype` is computed.
template <class Run>
void with_real(DType dtype, Run run) {
  dtype == DType::float64 ? run(double{}) : run(float{});
}

}  // namespace

void stepwise_forward(const RnnProblem& p, const StepwiseArgs& args, const Workspace& workspace) {
  with_real(p.dtype,
            [&](auto real) { Forward<decltype(real)>{{p, args}}.run(p, workspace.nested()); });
}

void stepwise_backward(const RnnProblem& p, const StepwiseArgs& args, const Workspace& workspace) {
  with_real(p.dtype,
            [&](auto real) { Backward<decltype(real)>{{p, args}}.run(p, workspace.nested()); });
}

void sum_rows(void* out, const Matrix& m, const Setting& setting, const Workspace& workspace) {
  const auto ones = workspace.keep(m.rows * width_of(setting.dtype));
  with_real(setting.dtype, [&](auto real) {
    gpu::for_each("filling a vector", m.rows, workspace.stream(),
                  FillOnes<decltype(real)>{ones.get(), setting.dtype});
  });
  gemm(out, Matrix{ones.get(), m.rows, 1}.t(), m, false, setting, workspace);
}

}  // namespace unspool::cuda
