#include "cudnn/audit.h"

#include "cudnn/limits.h"
#include "cudnn/rnn_api.h"
#include "cudnn/sdpa_graph.h"
#include "engine/packing.h"
#include "unspool/error.h"

namespace unspool::cudnn {
namespace {

template <class Ask>
Refusal answer(Ask ask) {
  try {
    ask();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace

Audit audit(const RnnProblem& p, std::string_view name) {
  const auto found = std::find(rnn_algorithms.begin(), rnn_algorithms.end(), name);
  if (found == rnn_algorithms.end()) throw InvalidArgument(text("there is no algorithm ", name));
  const auto algorithm = static_cast<cudnnRNNAlgo_t>(found - rnn_algorithms.begin());
  return {rnn_refusal(library().release, p, RnnAlgorithm{algorithm}, false), answer([&] {
            const Stack stack{p, 0, p.layers};
            const std::vector<Index> lengths = Packing(p).lengths;
            const Batch batch(stack, algorithm, {lengths.begin(), lengths.end()}, nullptr, {});
            RnnApi::check_descriptors(stack, algorithm);
          })};
}

Audit audit(const AttentionProblem& p, int architecture) {
  const Release release = library().release;
  // A graph reads the shape of a port, and whether it has an address.
  const auto dense = [&](Dims shape) { return ConstTensor(&p, p.dtype, p.device, shape); };
  Ports ports;
  ports[port::q] = dense({p.batch, p.heads, p.queries, p.size});
  ports[port::k] = dense({p.batch, p.kv_heads, p.keys, p.size});
  ports[port::v] = dense({p.batch, p.kv_heads, p.keys, p.value_size});
  ports[port::out] = dense({p.batch, p.heads, p.queries, p.value_size});
  if (p.training) ports[port::stats] = dense({p.batch, p.heads, p.queries, 1});
  if (p.masked()) {
    ports[port::bias] = dense({p.mask_shape[0], p.mask_shape[1], p.queries, round_up(p.keys, 8)});
    ports[port::bias].shape = p.mask_shape;
  }
  if (needs_lengths(release, p)) {
    ports[port::q_lengths] = ports[port::kv_lengths] = dense({p.batch, 1, 1, 1});
  }
  if (p.dropout.probability > 0) ports[port::seed] = ports[port::offset] = dense({1, 1, 1, 1});
  return {attention_refusal(release, architecture, p), answer([&] {
            SdpaGraph::check(p, ports, architecture);
            if (p.training) SdpaGraph::check(p, with_gradients(ports), architecture);
          })};
}

}  // namespace unspool::cudnn
