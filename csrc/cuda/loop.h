// The time loop of one layer as turns: a product, the cells, and the same again for a projection.
//
// The tiled loop takes them all in one launch. The stepwise loop takes a launch for each, with the
// products on cuBLASLt. It needs no tensor cores and no resident blocks, and so is what remains.
#pragma once

#include <optional>

#include "cuda/layer_args.h"
#include "cuda/tile_plan.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

TileSize tile_size(const RnnProblem& problem, bool backward);

/// With no plan, the loop is stepwise.
void run_loop(const RnnProblem& problem, bool backward, const std::optional<TilePlan>& plan,
              const LayerArgs& args, const Workspace& workspace);

}  // namespace unspool::cuda
