#include "cuda/loop.h"

#include <functional>

#include "cells/normalised.h"
#include "cuda/arithmetic.h"
#include "cuda/gemm.h"
#include "cuda/group_launch.h"
#include "cuda/loop_args.h"
#include "cuda/slab.h"
#include "gpu/copy.h"

namespace unspool::cuda {
namespace {

class Loop {
 public:
  Loop(const RnnProblem& p, bool backward, const std::optional<TilePlan>& plan,
       const LayerArgs& layer, Workspace& workspace)
      : p_(p), backward_(backward), workspace_(workspace) {
    static_cast<LayerArgs&>(args_) = layer;
    pack_ = is_aligned_for(4) ? tile_size(p, backward).pack() : 1;
    args_.cell = p.cell;
    args_.state = narrow(p.state());
    args_.epsilon = p.epsilon;
    args_.tiled = plan.has_value();
    args_.plan = plan ? *plan : stepwise_plan();
    args_.last_phase = p.projection ? Phase::output : Phase::cells;
    args_.first = {-1, args_.last_phase};
    args_.last = {args_.steps - 1, args_.last_phase};
    if (backward) std::swap(args_.first, args_.last);
    take_memory();
  }

  void run_tiled() const { launch(args_); }

  void run_stepwise() const {
    std::vector<std::function<void()>> products;
    for (Index i = 0; i < (p_.projection ? 2 : 1) * p_.directions; ++i) {
      products.push_back(prepare_product(i / p_.directions, i % p_.directions));
    }
    LoopArgs one = args_;
    for (Turn turn = args_.first;; turn = turn.next(backward_, args_.last_phase)) {
      one.first = one.last = turn;
      if (!turn.multiplies()) launch(one);
      for (Index d = 0; turn.multiplies() && d < p_.directions; ++d) {
        products[(turn.phase == Phase::projection) * p_.directions + d]();
      }
      if (turn == args_.last) return;
    }
  }

 private:
  /// cuBLASLt keeps a product off the tensor cores unless its rows are whole packets.
  Index padded(Index size) const {
    if (arithmetic_for(p_) == Arithmetic::fma) return size;
    return round_up(size, packet_bytes / width_of(p_.dtype));
  }

  bool is_aligned_for(Index pack) const {
    const auto fits = [&](const void* array) {
      return is_aligned(array, pack * width_of(p_.dtype));
    };
    return std::all_of(args_.slots, args_.slots + p_.directions,
                       [&](const Slot& s) {
                         const auto* vectors = layer_members<const void*> + matrix_count;
                         return std::all_of(vectors, vectors + member_count - matrix_count,
                                            [&](auto which) { return fits(s.weights.*which); }) &&
                                fits(s.h_in) && fits(s.c_in) && fits(s.h_out) && fits(s.c_out) &&
                                fits(backward_ ? s.source : s.target) &&
                                s.step_stride % pack == 0 && s.batch_stride % pack == 0;
                       }) &&
           fits(args_.gates);
  }

  /// A thread has one pack, but that a norm's sequence stays in one block.
  TilePlan stepwise_plan() const {
    const int packs = args_.hidden / pack_;
    const bool normalised = p_.shape().normalised;
    TilePlan plan{};
    plan.teams = 1;
    plan.threads = normalised ? norm_threads(packs, loop_threads) : 128;
    plan.blocks = normalised ? 1 : parts(packs, plan.threads);
    plan.rows = normalised ? 1 : std::max(1, plan.threads / packs);
    plan.groups = args_.directions * parts(args_.batch, plan.rows);
    plan.shared_bytes = norm_packets * packet_bytes;
    return plan;
  }

  /// Of weights that are [gates * units, depth].
  ProductArgs describe(Index gates, Index units, Index depth, const Tiling& t) const {
    ProductArgs product{{}, {}, 1, narrow(gates), narrow(units), narrow(depth), depth, 1, nullptr};
    if (backward_)
      product = {{}, {}, 1, 1, narrow(depth), narrow(gates * units), 1, depth, nullptr};
    product.operand.pitch = narrow(padded(product.depth));
    product.terms.pitch = narrow(padded(product.gates * product.units));
    if (args_.tiled) {
      product.operand.pitch = t.terms() * t.runs * run_bytes / narrow(width_of(p_.dtype));
      product.terms.pitch = t.bands * t.tiles * tile_columns;
      product.term_count = t.terms();
      product.bands = t.bands, product.tiles = t.tiles, product.parts = t.parts();
    }
    for (Planes* planes : {&product.operand, &product.terms}) {
      planes->stride = round_up(p_.batch * planes->pitch, Slab::alignment);
    }
    return product;
  }

  void take_memory() {
    const TilePlan& plan = args_.plan;
    const cells::Shape shape = p_.shape();
    const Index real = std::max<Index>(width_of(p_.dtype), 4),
                kept = real * p_.directions * p_.batch;
    const auto bytes = [&](const Planes& planes) {
      return p_.directions * planes.stride * width_of(p_.dtype);
    };
    args_.recurrent = describe(shape.gates, p_.hidden, p_.state(), plan.recurrent);
    if (p_.projection) args_.projecting = describe(1, p_.projection, p_.hidden, plan.projecting);
    const std::pair<ProductArgs*, const Tiling*> products[] = {
        {&args_.recurrent, &plan.recurrent}, {&args_.projecting, &plan.projecting}};

    // There must be zeros in the counters, and past the ends of the operands' rows.
    Slab slab;
    void* counters = nullptr;
    if (plan.exchange == Exchange::grid)
      slab.add(counters, Index{sizeof(unsigned)} * counter_stride * plan.groups * plan.teams);
    bool needs_zeros = args_.tiled;
    for (const auto& [product, tiling] : products) {
      slab.add(product->operand.data, (1 + args_.tiled) * bytes(product->operand));
      needs_zeros |= product->operand.pitch > product->depth;
    }
    const Index zeros = needs_zeros ? slab.size() : 0;
    for (const auto& [product, t] : products) {
      slab.add(product->terms.data, product->term_count * bytes(product->terms));
      slab.add(product->streamed, p_.directions * t->blocks() * t->parts() * (t->runs - t->held) *
                                      run_packets * packet_bytes);
    }
    slab.add(args_.h, shape.carried == cells::Carried::h || args_.lengths ? kept * p_.state() : 0);
    slab.add(args_.c, shape.has_c() ? kept * p_.hidden : 0);
    if (shape.normalised && pack_ == 1) {
      slab.add(args_.units, real * cells::most_unit_numbers * plan.groups * plan.blocks *
                                std::max(args_.hidden, loop_threads));
    }
    void* memory = workspace_.take(slab.size());
    slab.place(memory);
    args_.counters = static_cast<unsigned*>(counters);
    fill_bytes(memory, 0, zeros, workspace_.stream());
    if (backward_)
      fill_bytes(args_.step_sums, 0, kept * 2 * shape.norms() * p_.hidden, workspace_.stream());
  }

  std::function<void()> prepare_product(bool projecting, Index direction) const {
    const ProductArgs& product = projecting ? args_.projecting : args_.recurrent;
    const LayerOf<const void*>& w = args_.slots[direction].weights;
    const auto own = [&](const Planes& planes) {
      return advance(planes.data, direction * planes.stride * width_of(p_.dtype));
    };
    Matrix weights = projecting ? Matrix{w.weight_hr, p_.projection, p_.hidden}
                                : Matrix{w.weight_hh, p_.gates() * p_.hidden, p_.state()};
    if (const Dims wide{padded(weights.rows), padded(weights.columns)};
        wide != Dims{weights.rows, weights.columns}) {
      const Tensor copy = workspace_.tensor(p_.dtype, wide);
      gpu::copy_corner(copy, weights.data, weights.rows, weights.columns, workspace_.stream());
      weights = {copy.data, wide[0], wide[1]};
    }
    void* out = own(product.terms);
    const Matrix operand{own(product.operand), p_.batch, product.operand.pitch};
    const Product multiply(out, operand, backward_ ? weights : weights.t(), p_, workspace_);
    return [=] { multiply(out, operand.data, weights.data); };
  }

  void launch(LoopArgs args) const {
    const auto find = p_.dtype == DType::float16    ? loop_kernel<DType::float16>
                      : p_.dtype == DType::bfloat16 ? loop_kernel<DType::bfloat16>
                      : p_.dtype == DType::float32  ? loop_kernel<DType::float32>
                                                    : loop_kernel<DType::float64>;
    const auto* kernel = reinterpret_cast<const void*>(find(backward_, pack_));
    const TilePlan& plan = args.plan;
    if (args.tiled) prepare_kernel(kernel, plan.exchange, p_.device);
    GroupLaunch(plan.exchange, plan.blocks, dim3(plan.groups * plan.blocks),
                plan.teams * plan.threads, plan.shared_bytes, workspace_.stream())
        .run(kernel, &args);
  }

  const RnnProblem& p_;
  bool backward_;
  Workspace& workspace_;
  LoopArgs args_{};
  int pack_;
};

}  // namespace

TileSize tile_size(const RnnProblem& p, bool backward) {
  return {backward,         p.shape().normalised, narrow(width_of(p.dtype)), p.shape().gates,
          narrow(p.hidden), narrow(p.projection), narrow(p.batch),           narrow(p.directions)};
}

void run_loop(const RnnProblem& p, bool backward, const std::optional<TilePlan>& plan,
              const LayerArgs& args, const Workspace& workspace) {
  Workspace scratch = workspace.nested();
  const Loop loop(p, backward, plan, args, scratch);
  plan ? loop.run_tiled() : loop.run_stepwise();
}

}  // namespace unspool::cuda
