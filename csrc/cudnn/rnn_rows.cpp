#include "cudnn/rnn_rows.h"

#include "engine/packing.h"
#include "gpu/copy.h"

namespace unspool::cudnn {

Rows::Rows(const RnnProblem& p, bool lengths_on_gpu, Workspace& workspace)
    : problem_(p), workspace_(workspace) {
  if (p.lengths.empty()) {
    lengths_.assign(p.batch, static_cast<int>(p.steps));
    rows_ = p.steps * p.batch;
    sequences_.pitch = states_.pitch = p.batch;
    if (lengths_on_gpu) lengths_on_gpu_ = gpu::upload(lengths_, workspace);
    return;
  }

  const Packing packing(p);
  lengths_.assign(packing.lengths.begin(), packing.lengths.end());
  rows_ = packing.rows();
  std::vector<std::int32_t> tables(p.batch);
  for (Index rank = 0; rank < p.batch; ++rank) tables[packing.order[rank]] = static_cast<int>(rank);
  tables.insert(tables.end(), packing.offsets.begin(), packing.offsets.end());
  tables.insert(tables.end(), lengths_.begin(), lengths_.end());
  const std::int32_t* ranks = gpu::upload(tables, workspace);
  sequences_ = {ranks, ranks + p.batch, 0};
  states_ = {ranks, nullptr, packing.sequences()};
  lengths_on_gpu_ = sequences_.offsets + p.steps + 1;
}

bool Rows::is_packed(const ConstTensor& padded) const {
  return problem_.lengths.empty() && is_contiguous(padded) && is_aligned(padded.data, 16);
}

void* Rows::take(const ConstTensor& padded, Kind kind) {
  const Index rows = kind == Kind::state ? padded.shape[0] * states_.pitch : rows_;
  return workspace_.take(rows * padded.shape[2] * width_of(padded.dtype));
}

const void* Rows::read(const ConstTensor& padded, Kind kind) {
  if (!padded || is_packed(padded)) return padded.data;
  void* packed = take(padded, kind);
  gpu::pack_rows(packed, padded, map(kind), workspace_.stream());
  return packed;
}

void* Rows::open(const Tensor& padded, Kind kind) {
  return !padded || is_packed(padded) ? padded.data : take(padded, kind);
}

void Rows::finish(const Tensor& padded, const void* packed, Kind kind, const ConstTensor& filler) {
  if (!padded || packed == padded.data) return;
  gpu::unpack_rows(padded, packed, filler.data, map(kind), workspace_.stream());
}

void Rows::drop(void* target, const void* source, Index layer) const {
  const RnnProblem& p = problem_;
  const Dims shape{p.steps, p.batch, p.output()};
  gpu::drop_rows(target, source, p.dtype, shape, sequences_, DropoutMask(p.dropout),
                 layer * count(shape), workspace_.stream());
}

}  // namespace unspool::cudnn
