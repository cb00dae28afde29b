#include "cudnn/rnn_rows.h"

#include "engine/packing.h"

namespace unspool::cudnn {

Rows::Rows(const RnnProblem& p, bool lengths_on_gpu, Workspace& workspace)
    : problem_(p), workspace_(workspace) {
  const Packing packing(p);
  lengths_.assign(packing.lengths.begin(), packing.lengths.end());
  rows_ = packing.rows();
  const std::int32_t* tables = nullptr;
  if (p.ragged() || lengths_on_gpu) {
    std::vector<std::int32_t> numbers = lengths_;
    numbers.insert(numbers.end(), packing.tables.begin(), packing.tables.end());
    lengths_on_gpu_ = workspace.upload(numbers);
    tables = lengths_on_gpu_ + pieces();
  }
  maps_ = packing.maps(tables);
}

const gpu::RowMap& Rows::map(Kind kind) const {
  return kind == Kind::sequence        ? maps_.sequences
         : kind == Kind::initial_state ? maps_.initial
                                       : maps_.final;
}

bool Rows::is_packed(const ConstTensor& padded) const {
  return !problem_.ragged() && is_contiguous(padded) && is_aligned(padded.data, 16);
}

Tensor Rows::take(const ConstTensor& padded, Kind kind) {
  const Index rows = kind == Kind::sequence ? rows_ : padded.shape[0] * pieces();
  return workspace_.tensor(padded.dtype, {rows, padded.shape[2]});
}

const void* Rows::read(const ConstTensor& padded, Kind kind) {
  if (!padded || is_packed(padded)) return padded.data;
  const Tensor packed = take(padded, kind);
  // A piece that begins or ends at a reset has no state of the caller's there.
  if (kind != Kind::sequence && !problem_.resets.empty()) assign(packed, {}, workspace_.stream());
  gpu::pack_rows(packed.data, padded, map(kind), workspace_.stream());
  return packed.data;
}

void* Rows::open(const Tensor& padded, Kind kind) {
  return !padded || is_packed(padded) ? padded.data : take(padded, kind).data;
}

void Rows::finish(const Tensor& padded, const void* packed, Kind kind, const ConstTensor& filler) {
  if (!padded || packed == padded.data) return;
  gpu::unpack_rows(padded, packed, filler.data, map(kind), workspace_.stream());
}

void Rows::drop(void* target, const void* source, Index layer) const {
  const RnnProblem& p = problem_;
  const Dims shape{p.steps, p.batch, p.output()};
  gpu::drop_rows(target, source, p.dtype, shape, maps_.sequences, DropoutMask(p.dropout),
                 layer * count(shape), workspace_.stream());
}

}  // namespace unspool::cudnn
