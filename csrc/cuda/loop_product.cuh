// A product of the tiled loop. Each warp reads the operand straight from the cache, 16 bytes a
// lane: a sum does not mind the order of its terms, as long as both factors are read in the same
// one. The weights are the tensor cores' left factor, so that both arrive in the registers in which
// the instruction wants them.
#pragma once

#include "cuda/loop_team.cuh"
#include "cuda/packs.cuh"

namespace unspool::cuda {

template <Arithmetic arithmetic>
class TileProduct {
  using E = Elements<arithmetic>;
  static constexpr int each_packet = E::each_packet, each_word = each_packet / 4;
  /// A tile is this many of the tensor cores' blocks of 16 columns.
  static constexpr int across = tile_columns / 16;

 public:
  __device__ TileProduct(const LoopArgs& args, const Team& team, bool projecting)
      : team_(team),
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
      const int column = first_column(part) + own_column(packet / 32 % across * 2);
      const int gate = column / gate_units % p.gates;
      const int unit = column / gate_units / p.gates * gate_units + column % gate_units;
      const int k = ((slice(part) * tiling_.runs + run) * 4 + lane() % 4) * each_packet +
                    packet / 32 / across * 2 * each_word;
      const auto* from = static_cast<const typename E::Bits*>(matrix) +
                         (Index{gate} * p.units + unit) * p.column_stride + k * p.depth_stride;
      // A packet has two words of two neighbouring columns, which take turns.
      const Words w = words_of<arithmetic>([&](int j) {
        const int aside = j / each_word % 2, deeper = j / each_word / 2 * each_word + j % each_word;
        return unit + aside < p.units && k + deeper < p.depth
                   ? from[aside * p.column_stride + deeper * p.depth_stride]
                   : 0;
      });
      uint4* to = run < tiling_.held ? held(part) + run * run_packets
                                     : streamed(part) + (run - tiling_.held) * run_packets;
      to[packet] = {E::operand(w.at[0]), E::operand(w.at[1]), E::operand(w.at[2]),
                    E::operand(w.at[3])};
    }
  }

  __device__ __forceinline__ void multiply(int step) const {
    if (team_.block >= tiling_.blocks()) return;
    const int tasks = (team_.rows + tile_sequences - 1) / tile_sequences * tiling_.parts();
#pragma unroll 1
    for (int task = team_.thread / 32; task < tasks; task += team_.plan.threads / 32) {
      const int part = task % product_.parts, first_row = task / product_.parts * tile_sequences;
      if (team_.rows - first_row > tile_sequences / 2) {
        multiply_tile<tile_sequences / 8>(step, part, first_row);
      } else {
        multiply_tile<tile_sequences / 16>(step, part, first_row);
      }
    }
  }

 private:
  __device__ int first_column(int part) const {
    return (team_.block % product_.bands * tiling_.tiles + part % product_.tiles) * tile_columns;
  }
  __device__ int slice(int part) const {
    return team_.block / product_.bands * tiling_.inner + part / product_.tiles;
  }

  /// A lane has two columns in each block. They stand for columns of the tile that make whole
  /// packets, and this is where number `i` lies.
  __device__ static int own_column(int i) {
    return (i / each_packet * 8 + lane() / 4) * each_packet + i % each_packet;
  }

  /// The weights of a part's first runs, and of its others.
  __device__ uint4* held(int part) const { return held_ + part * tiling_.held * run_packets; }
  __device__ uint4* streamed(int part) const {
    const Index parts = (Index{team_.direction} * tiling_.blocks() + team_.block) * tiling_.parts();
    return static_cast<uint4*>(product_.streamed) +
           (parts + part) * (tiling_.runs - tiling_.held) * run_packets;
  }

  /// For `down` blocks of 8 sequences.
  template <int down>
  __device__ __forceinline__ void multiply_tile(int step, int part, int first_row) const {
    const uint4* operand[down];
#pragma unroll
    for (int i = 0; i < down; ++i) {
      const int row = min(first_row + 8 * i + lane() / 4, team_.rows - 1);
      operand[i] = Offset{team_.start_in(product_.operand, step & 1) / each_packet,
                          static_cast<unsigned>(row * (product_.operand.pitch / each_packet) +
                                                slice(part) * tiling_.runs * 4 + lane() % 4)}
                       .in(static_cast<const uint4*>(product_.operand.data));
    }
    const auto fetch = [&](uint4(&packets)[down], unsigned run) {
#pragma unroll
      for (int i = 0; i < down; ++i) packets[i] = operand[i][4 * run];
    };

    float sums[down][across][4] = {};
    const auto add_run = [&](const uint4* weights, const uint4(&right)[down]) {
#pragma unroll
      for (int j = 0; j < 2 * across; ++j) {
        const uint4 w = weights[32 * j + lane()];
#pragma unroll
        for (int i = 0; i < down; ++i) {
          mma<arithmetic>(sums[i][j % across], {w.x, w.y, w.z, w.w},
                          j < across ? right[i].x : right[i].z,
                          j < across ? right[i].y : right[i].w);
        }
      }
    };
    // The operand is fetched one run ahead. A warp waits for such loads all together, so one that
    // was begun further ahead would hold up the others.
    uint4 now[down], next[down];
    fetch(next, 0);
#pragma unroll 1
    for (int run = 0; run < tiling_.held; ++run) {
#pragma unroll
      for (int i = 0; i < down; ++i) now[i] = next[i];
      fetch(next, min(run + 1, tiling_.held - 1));
      add_run(held(part) + run * run_packets, now);
    }
    // These runs must wait for their weights anyway.
    const uint4* weights = streamed(part);
#pragma unroll 1
    for (int run = tiling_.held; run < tiling_.runs; ++run, weights += run_packets) {
      fetch(now, run);
      add_run(weights, now);
    }

#pragma unroll
    for (int i = 0; i < 2 * down; ++i) {
      const int row = first_row + i / 2 * 8 + lane() % 4 * 2 + i % 2;
      if (row >= team_.rows) break;
      const Offset start{team_.start_in(product_.terms, slice(part)) + first_column(part),
                         static_cast<unsigned>(row * product_.terms.pitch)};
#pragma unroll
      for (int j = 0; j < 2 * across; j += each_packet) {
        Reals<float, each_packet> values;
#pragma unroll
        for (int e = 0; e < each_packet; ++e)
          values[e] = sums[i / 2][(j + e) / 2][e % 2 * 2 + i % 2];
        Pack<E::dtype, each_packet>::write(product_.terms.data, start + own_column(j), values);
      }
    }
  }

  const Team& team_;
  const ProductArgs& product_;
  const Tiling& tiling_;
  uint4* held_;
};

}  // namespace unspool::cuda
