// The exchange between the blocks of a group, once a step.
//
// In a cluster, packets go straight to the receiver's shared memory. Across the grid they go
// through a mailbox in global memory, and each word shows by itself whether it has arrived: a
// separate flag would cost a fence and a second trip to the cache in every step.
//
// No block can run more than a step ahead of another, since it needs that one's packets. So two
// copies of a buffer, used in turn, are enough.
#pragma once

#include "cuda/signals.cuh"
#include "cuda/sweep_launch.h"

namespace unspool::cuda {

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/// Shared memory, and a cluster's barriers. All threads of the block make it, and close it.
template <Exchange exchange>
class Buffers {
 public:
  /// A cluster expects `bytes` in each step.
  __device__ Buffers(const SweepArgs& args, int bytes) : args_(args), bytes_(bytes) {
    // Parts of the operand are never written, and are multiplied by weights of zero.
    for (int i = threadIdx.x; i < args.plan.operand_packets; i += blockDim.x) {
      operand(0)[i] = operand(1)[i] = uint4{};
    }
    if constexpr (exchange == Exchange::cluster) {
      if (threadIdx.x == 0) open_barrier(barrier(0)), open_barrier(barrier(1));
      meet();
      if (threadIdx.x == 0) expect_bytes(barrier(0), bytes), expect_bytes(barrier(1), bytes);
      sync_cluster();
    } else {
      meet();
    }
  }

  __device__ uint4* operand(int step) const {
    const int copy = exchange == Exchange::cluster ? step & 1 : 0;
    return shared_packets() + reserved_packets +
           copy * (args_.plan.operand_packets + args_.plan.sum_packets);
  }

  __device__ uint4* sums(int step) const { return operand(step) + args_.plan.operand_packets; }

  /// A block's shared memory must outlast what is on its way to or from it.
  __device__ void close() const {
    if constexpr (exchange == Exchange::cluster) sync_cluster();
  }

 protected:
  __device__ static unsigned barrier(int step) {
    return shared_address(shared_packets()) + 8 * (step & 1);
  }

  /// One of the threads that wait prepares the barrier's next use.
  __device__ void await(int step, bool is_leader) const {
    while (!has_passed(barrier(step), step >> 1 & 1)) {
    }
    if (is_leader) expect_bytes(barrier(step), bytes_);
    __syncwarp();
  }

  __device__ int cell_thread() const { return threadIdx.x - args_.plan.product_threads; }

  const SweepArgs& args_;
  int bytes_;
};

/// Gives every block of the group all of h, as the operand of a step.
///
/// The mailbox is a ring of steps that starts with all bits set, which no number that is sent has.
/// A sender blanks its packets long before their next use, so an occasional fence orders that.
template <Exchange exchange, class Bits>
class Broadcast : public Buffers<exchange> {
  using Buffers<exchange>::args_;
  static constexpr int each_packet = packet_bytes / sizeof(Bits);

 public:
  __device__ explicit Broadcast(const SweepArgs& args)
      : Buffers<exchange>(
            args, (1 + args.plan.fused) * args.plan.rows * row_packets(args.plan) * packet_bytes) {}

  /// The packet of a cell of this block. Negative if the block has no such row.
  __device__ int address(int unit, int row) const {
    const SweepPlan& plan = args_.plan;
    if (row >= plan.rows) return -1;
    return plan.operand_place(row, (blockIdx.x * plan.units + unit) / each_packet);
  }

  /// For whole warps, whose lanes have neighbouring cells.
  __device__ void send(int step, int address, unsigned bits) const {
    const int part = lane() % each_packet;
    if constexpr (exchange == Exchange::block) {
      if (address < 0) return;
      reinterpret_cast<Bits*>(this->operand(step) + address)[part] = static_cast<Bits>(bits);
    } else if constexpr (exchange == Exchange::cluster) {
      const uint4 packet = gather(bits);
      const unsigned to = shared_address(this->operand(step) + address);
#pragma unroll
      for (int first = 0; first < largest_cluster; first += each_packet) {
        if (address >= 0 && first + part < args_.plan.blocks) {
          send_packet(first + part, to, this->barrier(step), packet);
        }
      }
    } else {
      const uint4 packet = gather(bits);
      if (address < 0 || part > 0) return;
      publish(slot(step) + address, packet);
      if (step >= 2) publish(slot(step - 2) + address, {blank, blank, blank, blank});
    }
  }

  /// The cells' threads call this when they have sent all, and then `deliver`. What they do in
  /// between overlaps with the exchange or the product.
  __device__ void flush() const {
    if constexpr (exchange == Exchange::block) meet();
  }

  /// Each thread asks the mailbox for `in_flight` packets at once.
  template <int in_flight>
  __device__ void deliver(int step) const {
    if constexpr (exchange == Exchange::grid) {
      if (step % fence_steps == fence_steps - 1) __threadfence();
      collect<in_flight>(step);
      meet();
    }
  }

  /// For the threads that multiply. Returns when `operand(step)` is whole.
  __device__ void receive(int step) const {
    exchange == Exchange::cluster ? this->await(step, threadIdx.x == 0) : meet();
  }

 private:
  static constexpr unsigned blank = ~0u;
  /// The sender's fence and then the reader's must both fall between a blanking and the next use.
  static constexpr int fence_steps = mailbox_ring / 2 - 2;

  __device__ static int row_packets(const SweepPlan& plan) {
    return plan.blocks * plan.units / each_packet;
  }

  /// Each lane gets the packet that its element is a part of.
  __device__ static uint4 gather(unsigned bits) {
    constexpr int each_word = each_packet / 4;
    if constexpr (each_word == 2) bits |= __shfl_down_sync(whole_warp, bits, 1) << 16;
    const auto word = [&](int i) {
      return __shfl_sync(whole_warp, bits, i * each_word, each_packet);
    };
    return {word(0), word(1), word(2), word(3)};
  }

  __device__ uint4* slot(int step) const {
    return static_cast<uint4*>(args_.mailbox) +
           ((step & (mailbox_ring - 1)) * gridDim.y + blockIdx.y) * args_.plan.inbox_packets;
  }

  template <int in_flight>
  __device__ void collect(int step) const {
    const SweepPlan& plan = args_.plan;
    // The last run of a row may not be full.
    const int full = row_packets(plan) / 4 * 4 * plan.rows;
    const int end = lane() % 4 < row_packets(plan) % 4 ? plan.inbox_packets : full;
    const uint4* from = slot(step);
    uint4* to = this->operand(step);
#pragma unroll 1
    for (int first = this->cell_thread(); first < end; first += in_flight * plan.cell_threads) {
      uint4 got[in_flight] = {};
      for (unsigned top = blank; top == blank;) {
        top = 0;
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          if (const int at = first + i * plan.cell_threads; at < end) {
            got[i] = load_published(from + at);
          }
        }
#pragma unroll
        for (const uint4& p : got) top = max(top, max(max(p.x, p.y), max(p.z, p.w)));
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (const int at = first + i * plan.cell_threads; at < end) to[at] = got[i];
      }
    }
  }
};

/// Takes partial sums to the blocks that own their units.
///
/// The mailbox has two steps and starts as zeros. The lowest bit of each float tells one use of
/// a place from the next.
template <Exchange exchange>
class Scatter : public Buffers<exchange> {
  using Buffers<exchange>::args_;

 public:
  __device__ explicit Scatter(const SweepArgs& args)
      : Buffers<exchange>(args, args.plan.inbox_packets * packet_bytes) {}

  /// Where a term's sums for a unit of the group go, and for one of the first eight rows.
  /// Negative if no block has the unit.
  __device__ int address(int term, int unit, int row) const {
    const SweepPlan& plan = args_.plan;
    const int block = unit / plan.units;
    if (block >= plan.blocks) return -1;
    const int place = term * plan.term_packets() + plan.term_place(row, unit % plan.units);
    return exchange == Exchange::cluster ? place * largest_cluster + block
                                         : block * plan.inbox_packets + place;
  }

  /// For the rows from `8 * round` on.
  __device__ void send(int step, unsigned address, int round, const float (&sums)[4]) const {
    const int offset = 2 * round * args_.plan.units;
    const auto word = [&](int i) {
      const unsigned bits = __float_as_uint(sums[i]);
      return exchange == Exchange::grid ? (bits & ~1u) | tag(step) : bits;
    };
    const uint4 packet{word(0), word(1), word(2), word(3)};
    if constexpr (exchange == Exchange::block) {
      (this->sums(step) + offset)[address] = packet;
    } else if constexpr (exchange == Exchange::cluster) {
      const uint4* to = this->sums(step) + offset + address / largest_cluster;
      send_packet(address % largest_cluster, shared_address(to), this->barrier(step), packet);
    } else {
      publish(inboxes(step) + offset + address, packet);
    }
  }

  /// The threads that multiply call this when they have sent all.
  __device__ void flush() const {
    if constexpr (exchange != Exchange::cluster) meet();
  }

  /// For the cells' threads. Returns when `sums(step)` has the plan's terms.
  template <int in_flight>
  __device__ void receive(int step) const {
    if constexpr (exchange == Exchange::grid) collect<in_flight>(step);
    exchange == Exchange::cluster ? this->await(step, this->cell_thread() == 0) : meet();
  }

 private:
  __device__ static unsigned tag(int step) { return ~step >> 1 & 1; }

  __device__ uint4* inboxes(int step) const {
    return static_cast<uint4*>(args_.mailbox) +
           ((step & 1) * gridDim.y + blockIdx.y) * gridDim.x * args_.plan.inbox_packets;
  }

  /// Adds the inbox up to fewer terms on the way, always in the same order.
  template <int in_flight>
  __device__ void collect(int step) const {
    const SweepPlan& plan = args_.plan;
    if (this->cell_thread() >= plan.sum_packets) return;
    const uint4* from = inboxes(step) + blockIdx.x * plan.inbox_packets;
    const unsigned mark = tag(step);
    float4 sum{};
#pragma unroll 1
    for (int first = this->cell_thread(); first < plan.inbox_packets;
         first += in_flight * plan.sum_packets) {
      uint4 got[in_flight];
      for (unsigned stale = 1; stale & 1;) {
        stale = 0;
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          const int at = first + i * plan.sum_packets;
          got[i] =
              at < plan.inbox_packets ? load_published(from + at) : uint4{mark, mark, mark, mark};
        }
#pragma unroll
        for (uint4& p : got) {
          p = {p.x ^ mark, p.y ^ mark, p.z ^ mark, p.w ^ mark};
          stale |= p.x | p.y | p.z | p.w;
        }
      }
#pragma unroll
      for (const uint4& p : got) {
        sum = sum + float4{__uint_as_float(p.x), __uint_as_float(p.y), __uint_as_float(p.z),
                           __uint_as_float(p.w)};
      }
    }
    reinterpret_cast<float4*>(this->sums(step))[this->cell_thread()] = sum;
  }
};

}  // namespace unspool::cuda
