// A product of the tiled loop. Each warp reads the operand straight from the cache, 16 bytes a
// lane: a sum does not mind the order of its terms, as long as both factors are read in the same
// one.
#pragma once

#include "cuda/loop_team.cuh"
#include "cuda/packs.cuh"

namespace unspool::cuda {

template <Arithmetic arithmetic>
class TileProduct {
  using E = Elements<arithmetic>;
  static constexpr int each_packet = E::each_packet;
  /// A tile is this many of the tensor cores' blocks, of 16 sequences and of 8 columns.
  static constexpr int down = tile_sequences / 16, across = tile_columns / 8;
  /// Runs of the operand that are on their way at once.
  static constexpr int ahead = 3;

 public:
  __device__ TileProduct(const LoopArgs& args, const Team& team, bool projecting)
      : args_(args),
        team_(team),
        product_(projecting ? args.projecting : args.recurrent),
        tiling_(projecting ? args.plan.projecting : args.plan.recurrent),
        held_(shared_packets() + norm_packets +
              (projecting ? args.plan.recurrent.held_packets() : 0)) {}

  /// All threads of the block lay its weights out as the warps will read them. Groups that have the
  /// same streamed weights write the same values to one place.
  __device__ __forceinline__ void load(const void* matrix) const {
    if (team_.block >= tiling_.blocks()) return;
    const ProductArgs& p = product_;
#pragma unroll 2
    for (Index i = threadIdx.x; i < Index{tiling_.parts()} * tiling_.runs * run_packets;
         i += loop_threads) {
      const int number = static_cast<int>(i / run_packets), packet = i % run_packets;
      const int part = number / tiling_.runs, run = number % tiling_.runs;
      const int column = first_column(part) + shuffled(packet / 32, lane() / 4);
      const int gate = column / gate_units % p.gates;
      const int unit = column / gate_units / p.gates * gate_units + column % gate_units;
      const int k = ((slice(part) * tiling_.runs + run) * 4 + lane() % 4) * each_packet;
      const auto* from = static_cast<const typename E::Bits*>(matrix) +
                         (Index{gate} * p.units + unit) * p.column_stride;
      const Words w = words_of<arithmetic>([&](int j) {
        return unit < p.units && k + j < p.depth ? from[(k + j) * p.depth_stride] : 0;
      });
      weights(part, run)[packet] = {E::operand(w.at[0]), E::operand(w.at[1]), E::operand(w.at[2]),
                                    E::operand(w.at[3])};
    }
  }

  __device__ __forceinline__ void multiply(int step) const {
    if (team_.block >= tiling_.blocks()) return;
    const int tasks = (team_.rows + tile_sequences - 1) / tile_sequences * tiling_.parts();
#pragma unroll 1
    for (int task = team_.thread / 32; task < tasks; task += team_.plan.threads / 32) {
      multiply_tile(step, task % tiling_.parts(), task / tiling_.parts() * tile_sequences);
    }
  }

 private:
  __device__ int first_column(int part) const {
    return (team_.block % tiling_.bands * tiling_.tiles + part % tiling_.tiles) * tile_columns;
  }
  __device__ int slice(int part) const {
    return team_.block / tiling_.bands * tiling_.inner + part / tiling_.tiles;
  }

  /// The tile's column that a column of one of its blocks stands for. A lane's sums then make whole
  /// packets.
  __device__ static int shuffled(int block, int column) {
    constexpr int blocks = each_packet / 2;
    return (block / blocks * 4 + column / 2) * each_packet + block % blocks * 2 + column % 2;
  }

  __device__ uint4* weights(int part, int run) const {
    if (run < tiling_.held) return held_ + (part * tiling_.held + run) * run_packets;
    const Index parts = (Index{team_.direction} * tiling_.blocks() + team_.block) * tiling_.parts();
    const int runs = tiling_.runs - tiling_.held;
    return static_cast<uint4*>(product_.streamed) +
           ((parts + part) * runs + run - tiling_.held) * run_packets;
  }

  __device__ __forceinline__ void multiply_tile(int step, int part, int first_row) const {
    const int runs = tiling_.runs, own_row = first_row + lane() / 4;
    const bool tall = team_.rows - first_row > 16;
    const uint4* operand = static_cast<const uint4*>(product_.operand.data) +
                           team_.start_in(product_.operand, step & 1) / each_packet +
                           slice(part) * runs * 4 + lane() % 4;
    unsigned rows[2 * down];
#pragma unroll
    for (int i = 0; i < 2 * down; ++i) {
      settle(rows[i] =
                 min(own_row + 8 * i, team_.rows - 1) * (product_.operand.pitch / each_packet));
    }
    uint4 left[ahead][2 * down] = {};
    const auto fetch = [&](int place, int run) {
#pragma unroll
      for (int i = 0; i < 2 * down; ++i) {
        if (run < runs && (tall || i < 2)) left[place][i] = operand[rows[i] + 4 * run];
      }
    };
#pragma unroll
    for (int place = 0; place < ahead; ++place) fetch(place, place);

    const int held = tiling_.held;
    const uint4 *from = weights(part, 0) + lane(), *streamed = weights(part, held) + lane();
    float sums[down][across][4] = {};
#pragma unroll 1
    for (int first = 0; first < runs; first += ahead) {
#pragma unroll
      for (int place = 0; place < ahead; ++place) {
        if (first + place >= runs) break;
        if (first + place == held) from = streamed;
#pragma unroll
        for (int half = 0; half < across; half += across / 2) {
          uint4 right[across / 2];
#pragma unroll
          for (int j = 0; j < across / 2; ++j) right[j] = from[32 * (half + j)];
#pragma unroll
          for (int i = 0; i < down; ++i) {
            if (i > 0 && !tall) break;
            const uint4 upper = left[place][2 * i], lower = left[place][2 * i + 1];
#pragma unroll
            for (int j = 0; j < across / 2; ++j)
              mma<arithmetic>(sums[i][half + j], {upper.x, lower.x, upper.y, lower.y}, right[j].x,
                              right[j].y);
#pragma unroll
            for (int j = 0; j < across / 2; ++j)
              mma<arithmetic>(sums[i][half + j], {upper.z, lower.z, upper.w, lower.w}, right[j].z,
                              right[j].w);
          }
        }
        from += run_packets;
        fetch(place, first + place + ahead);
      }
    }

#pragma unroll
    for (int i = 0; i < 2 * down; ++i) {
      if (own_row + 8 * i >= team_.rows) break;
      const Offset start{team_.start_in(product_.terms, slice(part)) + first_column(part),
                         static_cast<unsigned>((own_row + 8 * i) * product_.terms.pitch)};
#pragma unroll
      for (int j = 0; j < across; j += each_packet / 2) {
        Reals<float, each_packet> values;
#pragma unroll
        for (int e = 0; e < each_packet; ++e) values[e] = sums[i / 2][j + e / 2][i % 2 * 2 + e % 2];
        Pack<E::dtype, each_packet>::write(product_.terms.data, start + shuffled(j, lane() % 4 * 2),
                                           values);
      }
    }
  }

  const LoopArgs& args_;
  const Team& team_;
  const ProductArgs& product_;
  const Tiling& tiling_;
  uint4* held_;
};

}  // namespace unspool::cuda
