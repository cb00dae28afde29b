#include "cuda/sweeper.h"

#include "base/cache.h"

namespace unspool::cuda {
namespace {

template <Arithmetic arithmetic>
SweepKernel sweep_of(bool backward, Cell cell, Exchange exchange) {
  return backward ? backward_sweep<arithmetic>(cell, exchange)
                  : forward_sweep<arithmetic>(cell, exchange);
}

const void* ready_sweep(Device device, Arithmetic arithmetic, bool backward, Cell cell,
                        Exchange exchange) {
  const auto find = arithmetic == Arithmetic::tf32      ? sweep_of<Arithmetic::tf32>
                    : arithmetic == Arithmetic::float16 ? sweep_of<Arithmetic::float16>
                                                        : sweep_of<Arithmetic::bfloat16>;
  const auto* kernel = reinterpret_cast<const void*>(find(backward, cell, exchange));
  prepare_kernel(kernel, exchange, device);
  return kernel;
}

Chip survey(Device device) {
  const gpu::Properties& gpu = gpu::properties(device);
  Chip chip{gpu.multiprocessors, narrow(gpu.shared_bytes), gpu.cooperative, {}};
  if (!toolkit_has_clusters || gpu::compiled_architecture(device) < 90) return chip;
  // Any kernel will do, since each block has a multiprocessor to itself.
  const void* kernel =
      ready_sweep(device, Arithmetic::float16, false, Cell::lstm, Exchange::cluster);
  for (int size = 2; size <= largest_cluster; ++size) {
    chip.clusters[size] =
        GroupLaunch(Exchange::cluster, size, dim3(size), sweep_threads, chip.shared_bytes, {})
            .resident_clusters(kernel);
  }
  return chip;
}

}  // namespace

const Chip& chip_of(Device device) {
  static Cache<Chip> chips(gpu::names().size());
  return *chips.get(key_of(device.index), [&] { return std::make_shared<Chip>(survey(device)); });
}

void run_sweep(const RnnProblem& p, bool backward, const SweepPlan& plan, const LayerArgs& layers,
               void* mailbox, Stream stream) {
  const void* kernel = ready_sweep(p.device, arithmetic_for(p), backward, p.cell, plan.exchange);
  for (SweepArgs args{layers, plan, backward, mailbox, 0}; args.first_group < plan.groups;
       args.first_group += plan.groups_a_launch) {
    fill_bytes(mailbox, backward ? 0 : 0xFF, mailbox_bytes(plan, backward, args.steps), stream);
    const dim3 grid(plan.blocks, std::min(plan.groups_a_launch, plan.groups - args.first_group));
    GroupLaunch(plan.exchange, plan.blocks, grid, plan.product_threads + plan.cell_threads,
                plan.shared_bytes, stream)
        .run(kernel, &args);
  }
}

}  // namespace unspool::cuda
