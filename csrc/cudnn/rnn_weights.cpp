#include "cudnn/rnn_weights.h"

#include "gpu/copy.h"
#include "gpu/runtime.h"

namespace unspool::cudnn {
namespace {

void clear(void* space, Index bytes, Stream stream) {
  gpu::check(cudaMemsetAsync(space, 0, static_cast<std::size_t>(bytes), stream.handle()),
             "cudaMemsetAsync");
}

}  // namespace

WeightSpace::WeightSpace(cudnnHandle_t handle, const RnnApi& api, const Stack& stack)
    : bytes_(static_cast<Index>(api.weight_bytes())) {
  const RnnProblem& p = stack.problem;
  const int gates = static_cast<int>(p.gates());
  // cuDNN only adds offsets to it. Null would not do, since it also means "no such weight".
  char* const base = reinterpret_cast<char*>(std::uintptr_t{1} << 20);
  Index covered = 0;

  for (Index slot = 0; slot < stack.slots(); ++slot) {
    struct Gates {
      int first = 0, count = 0;
      Index elements = 0;
    };
    LayerOf<Gates> layer;
    layer.weight_ih = {0, gates, p.hidden * p.input_of(stack.first + slot / p.directions)};
    layer.weight_hh = {gates, gates, p.hidden * p.state()};
    if (p.projection) layer.weight_hr = {2 * gates, 1, p.projection * p.hidden};
    if (p.bias) layer.bias_ih = {0, gates, p.hidden};
    if (p.bias) layer.bias_hh = {gates, gates, p.hidden};

    for (int which = 0; which < member_count; ++which) {
      const Gates& part = member(layer, which);
      const Index bytes = part.elements * width_of(p.dtype);
      for (int gate = 0; gate < part.count; ++gate) {
        const void* address = api.locate(handle, base, static_cast<int>(slot), part.first + gate,
                                         which >= matrix_count);
        const Index offset = reinterpret_cast<Index>(address) - reinterpret_cast<Index>(base);
        if (offset < 0 || offset + bytes > bytes_) {
          throw Unsupported(text("cuDNN has no place for ", member_names[which]));
        }
        if (gate > 0 && runs_.back().in_space + runs_.back().bytes == offset) {
          runs_.back().bytes += bytes;
        } else {
          runs_.push_back({slot, which, gate * bytes, offset, bytes});
        }
        covered += bytes;
      }
    }
  }
  has_gaps_ = covered != bytes_;
}

template <class Void>
Void* WeightSpace::in_place(const LayerOf<View<Void>>* layers) const {
  const auto base_of = [&](const Run& run) {
    return reinterpret_cast<Index>(member(layers[run.slot], run.member).data) + run.in_tensor -
           run.in_space;
  };
  const Index base = base_of(runs_.front());
  const bool fits =
      !has_gaps_ && base % 16 == 0 &&
      std::all_of(runs_.begin(), runs_.end(), [&](const Run& run) { return base_of(run) == base; });
  return fits ? reinterpret_cast<Void*>(base) : nullptr;
}

const void* WeightSpace::gather(const LayerWeights* layers, Workspace& workspace) const {
  if (const void* space = in_place(layers)) return space;
  void* space = workspace.take(bytes_);
  if (has_gaps_) clear(space, bytes_, workspace.stream());
  std::vector<gpu::Segment> segments;
  for (const Run& run : runs_) {
    const void* tensor = member(layers[run.slot], run.member).data;
    segments.push_back({advance(space, run.in_space), advance(tensor, run.in_tensor), run.bytes});
  }
  gpu::copy_segments(segments, workspace.stream());
  return space;
}

void* WeightSpace::open_gradients(const LayerTensors* layers, Workspace& workspace) const {
  void* space = in_place(layers);
  if (!space) space = workspace.take(bytes_);
  clear(space, bytes_, workspace.stream());
  return space;
}

void WeightSpace::close_gradients(const LayerTensors* layers, const void* space,
                                  Stream stream) const {
  if (space == in_place(layers)) return;
  std::vector<gpu::Segment> segments;
  for (const Run& run : runs_) {
    void* tensor = member(layers[run.slot], run.member).data;
    segments.push_back({advance(tensor, run.in_tensor), advance(space, run.in_space), run.bytes});
  }
  gpu::copy_segments(segments, stream);
}

}  // namespace unspool::cudnn
