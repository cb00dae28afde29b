// The one translation unit that includes cudnn-frontend, which is slow to compile.
#include "cudnn/sdpa_graph.h"

#include <cudnn_frontend.h>

#include <cstring>
#include <mutex>

namespace unspool::cudnn {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

/// The frontend reports some failures by status and throws others.
template <class Failure, class Step>
void attempt(Step step) {
  std::string reason;
  try {
    fe::error_t status = step();
    if (status.is_good()) return;
    reason = status.get_message();
  } catch (const std::exception& thrown) {
    reason = thrown.what();
  }
  throw Failure(text("fused attention of cuDNN ", library().release, ": ", reason));
}

class FrontendGraph final : public SdpaGraph {
 public:
  void build(cudnnHandle_t handle, const AttentionProblem& p, const Ports& ports) {
    attempt<Unsupported>([&] {
      add_pass(p, ports);
      return graph_.build(handle, {fe::HeurMode_t::A});
    });
    attempt<Unsupported>([&] { return graph_.get_workspace_size(workspace_bytes_); });
  }

  /// The frontend applies its rules, and has cuDNN make each tensor and operation. Its last step,
  /// which joins them, is the first that may need a handle.
  void check(const AttentionProblem& p, const Ports& ports, int architecture) {
    attempt<Unsupported>([&] {
      graph_.set_sm_version(architecture);
      add_pass(p, ports);
      return graph_.validate();
    });
    try {
      attempt<Unsupported>([&] { return graph_.build_operation_graph(nullptr); });
    } catch (const Unsupported& refused) {
      if (!std::strstr(refused.what(), "CUDNN_ATTR_OPERATIONGRAPH_HANDLE")) throw;
    }
  }

  void run(cudnnHandle_t handle, const Ports& ports, Workspace& workspace) const override {
    std::unordered_map<std::int64_t, void*> addresses;
    for (int which = 0; which < port::end; ++which) {
      // cuDNN's interface has one kind of pointer for inputs and outputs.
      const auto address = reinterpret_cast<std::uintptr_t>(ports[which].data);
      if (ports[which]) addresses[uid(which)] = reinterpret_cast<void*>(address);
    }
    void* scratch = workspace.take(workspace_bytes_);
    const std::lock_guard lock(mutex_);
    attempt<Error>([&] { return graph_.execute(handle, addresses, scratch); });
  }

 private:
  static std::int64_t uid(int which) { return which + 1; }

  static void describe(fe::graph::Tensor_attributes& tensor, const Ports& ports, int which) {
    const ConstTensor& view = ports[which];
    tensor.set_uid(uid(which))
        .set_name(std::to_string(which))
        .set_dim({view.shape.begin(), view.shape.end()})
        .set_stride({view.strides.begin(), view.strides.end()});
    if (which == port::stats) tensor.set_data_type(fe::DataType_t::FLOAT);
    if (which == port::q_lengths || which == port::kv_lengths) {
      tensor.set_data_type(fe::DataType_t::INT32);
    }
    if (which == port::seed || which == port::offset) tensor.set_data_type(fe::DataType_t::INT64);
  }

  Node input(const Ports& ports, int which) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, ports, which);
    return graph_.tensor(tensor);
  }

  static void output(const Node& node, const Ports& ports, int which) {
    describe(node->set_output(true), ports, which);
  }

  template <class Attributes>
  Attributes attributes(const AttentionProblem& p, const Ports& ports) {
    Attributes result;
    result.set_name("attention").set_attn_scale(static_cast<float>(p.scale));
    // cuDNN's left bound counts the diagonal, and its right bound does not.
    if (p.bounded_left()) result.set_diagonal_band_left_bound(static_cast<int>(p.left) + 1);
    if (p.bounded_right()) result.set_diagonal_band_right_bound(static_cast<int>(p.right));
    if (ports[port::bias]) result.set_bias(input(ports, port::bias));
    if (ports[port::q_lengths]) {
      result.set_padding_mask(true)
          .set_seq_len_q(input(ports, port::q_lengths))
          .set_seq_len_kv(input(ports, port::kv_lengths));
    }
    if (ports[port::seed]) {
      result.set_dropout(static_cast<float>(p.dropout.probability), input(ports, port::seed),
                         input(ports, port::offset));
    }
    return result;
  }

  void add_pass(const AttentionProblem& p, const Ports& ports) {
    graph_
        .set_io_data_type(p.dtype == DType::float16 ? fe::DataType_t::HALF
                                                    : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    ports[port::dout] ? add_backward(p, ports) : add_forward(p, ports);
  }

  void add_forward(const AttentionProblem& p, const Ports& ports) {
    auto options = attributes<fe::graph::SDPA_attributes>(p, ports);
    options.set_generate_stats(static_cast<bool>(ports[port::stats]));
    const auto [out, stats] =
        graph_.sdpa(input(ports, port::q), input(ports, port::k), input(ports, port::v), options);
    output(out, ports, port::out);
    if (ports[port::stats]) output(stats, ports, port::stats);
  }

  void add_backward(const AttentionProblem& p, const Ports& ports) {
    const auto [dq, dk, dv] = graph_.sdpa_backward(
        input(ports, port::q), input(ports, port::k), input(ports, port::v),
        input(ports, port::out), input(ports, port::dout), input(ports, port::stats),
        attributes<fe::graph::SDPA_backward_attributes>(p, ports));
    output(dq, ports, port::dq);
    output(dk, ports, port::dk);
    output(dv, ports, port::dv);
  }

  fe::graph::Graph graph_;
  std::int64_t workspace_bytes_ = 0;
  mutable std::mutex mutex_;
};

}  // namespace

std::unique_ptr<SdpaGraph> SdpaGraph::build(cudnnHandle_t handle, const AttentionProblem& problem,
                                            const Ports& ports) {
  auto graph = std::make_unique<FrontendGraph>();
  graph->build(handle, problem, ports);
  return graph;
}

void SdpaGraph::check(const AttentionProblem& problem, const Ports& ports, int architecture) {
  FrontendGraph().check(problem, ports, architecture);
}

}  // namespace unspool::cudnn
