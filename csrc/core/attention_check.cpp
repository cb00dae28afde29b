#include "core/attention_check.h"

#include <cmath>

namespace unspool {
namespace {

void read_sizes(const AttentionInputs& in, AttentionProblem& p, Checker& check) {
  check.input("q", in.q, 4);
  check.input("k", in.k, 4);
  check.input("v", in.v, 4);
  p.batch = in.q.shape[0];
  p.heads = in.q.shape[1];
  p.queries = in.q.shape[2];
  p.size = in.q.shape[3];
  p.kv_heads = in.k.shape[1];
  p.keys = in.k.shape[2];
  p.value_size = in.v.shape[3];
  if (in.k.shape[0] != p.batch) {
    check.fail("q has a batch of ", p.batch, ", but k of ", in.k.shape[0]);
  }
  if (in.k.shape[3] != p.size) check.fail("q has head size ", p.size, ", but k ", in.k.shape[3]);
  if (const Dims shape{p.batch, p.kv_heads, p.keys, p.value_size}; in.v.shape != shape) {
    check.fail("v has shape ", in.v.shape, ", but should have ", shape, " to match k");
  }
  if (p.size == 0 || p.value_size == 0) check.fail("the head size must not be 0");
  if (p.kv_heads == 0 || p.heads % p.kv_heads != 0) {
    check.fail("q has ", p.heads, " heads, which is not a multiple of k's ", p.kv_heads);
  }
  check.product("batch x heads x queries x keys", {p.batch, p.heads, p.queries, p.keys});
  check.product("the output's size", {p.batch, p.heads, p.queries, p.value_size});
}

void read_mask(const ConstTensor& mask, AttentionProblem& p, Checker& check) {
  check.view("mask", mask);
  if (mask.dtype != DType::boolean && mask.dtype != p.dtype) {
    check.fail("mask is ", mask.dtype, ", but must be bool, or ", p.dtype, " like q");
  }
  const ConstTensor full = with_full_rank(mask);
  const Dims scores{p.batch, p.heads, p.queries, p.keys};
  p.mask_shape = full.shape;
  p.additive_mask = mask.dtype != DType::boolean;
  for (int axis = 0; axis < 4; ++axis) {
    if (full.shape[axis] != 1 && full.shape[axis] != scores[axis]) {
      check.fail("mask has shape ", mask.shape, ", which does not broadcast to ", scores);
    }
    if (full.strides[axis] == 0) p.mask_shape[axis] = 1;
  }
}

void read_segments(const ConstTensor& segments, AttentionProblem& p, Checker& check) {
  check.view("segments", segments);
  if (is_real(segments.dtype)) check.fail("segments is ", segments.dtype, ", but must be integers");
  if (p.queries != p.keys) {
    check.fail("segments needs as many keys as queries, but there are ", p.keys, " and ",
               p.queries);
  }
  if (const Dims shape{p.batch, p.queries}; segments.shape != shape) {
    check.fail("segments has shape ", segments.shape, ", but should have ", shape);
  }
  p.segmented = true;
}

Index read_bound(const char* side, std::optional<Index> bound, Index size, const Checker& check) {
  if (bound && *bound < 0) check.fail("the window's ", side, " side is negative: ", *bound);
  return bound && *bound < size - 1 ? *bound : size;
}

void read_lengths(const AttentionInputs& in, AttentionProblem& p, Checker& check) {
  const auto q = check.lengths("q_lengths", in.q_lengths, in.q_lengths_array, p.batch, p.queries);
  const auto kv = check.lengths("kv_lengths", in.kv_lengths, in.kv_lengths_array, p.batch, p.keys);
  p.lengths_on_gpu = q.on_gpu || kv.on_gpu;
  if (q.on_gpu == kv.on_gpu && !q.listed && !kv.listed) return;
  const std::vector<Index> all_queries(p.batch, p.queries), all_keys(p.batch, p.keys);
  p.q_lengths = q.listed.value_or(all_queries);
  p.kv_lengths = kv.listed.value_or(all_keys);
  if (!p.lengths_on_gpu && p.q_lengths == all_queries && p.kv_lengths == all_keys) {
    p.q_lengths = p.kv_lengths = {};
  }
}

}  // namespace

AttentionProblem check_inputs(const AttentionInputs& in, Checker& check) {
  AttentionProblem p;
  p.dtype = in.q.dtype;
  p.device = in.q.device;
  read_sizes(in, p, check);
  if (in.mask) read_mask(in.mask, p, check);
  if (in.segments) read_segments(in.segments, p, check);
  read_lengths(in, p, check);
  p.left = read_bound("left", in.window.left, p.queries, check);
  p.right = read_bound("right", in.window.right, p.keys, check);
  if (in.causal) p.right = read_bound("right", 0, p.keys, check);
  p.scale = in.scale.value_or(1 / std::sqrt(static_cast<double>(p.size)));
  if (!std::isfinite(p.scale)) check.fail("scale is ", p.scale, ", but must be finite");
  p.dropout = check.dropout(in.dropout);
  return p;
}

}  // namespace unspool
