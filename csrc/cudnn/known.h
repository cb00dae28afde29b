// What is known of cuDNN's releases. cudnn-matrix has the same facts under the same names, with
// their sources, in ci/cudnn_matrix/sdk/known.py. A test holds the two together.
#pragma once

#include "cudnn/release.h"

namespace unspool::cudnn {

/// From a release on: the oldest and the newest architecture that it runs on.
struct Architectures {
  Release since;
  int oldest, newest;
};

constexpr Architectures architectures[] = {
    {{0, 0, 0}, 30, 75},  {{8, 0, 0}, 35, 89},   {{8, 6, 0}, 50, 90},
    {{9, 7, 0}, 50, 129}, {{9, 11, 0}, 75, 129},
};

/// The releases from `first` up to, but without, `end`.
struct Fault {
  Release first, end;

  constexpr bool affects(Release release) const { return release >= first && release < end; }
};

namespace fault {

constexpr Fault unsynchronised_rnn_backward{{0, 0, 0}, {7, 6, 5}};
constexpr Fault nondeterministic_rnn{{7, 6, 5}, {8, 1, 0}};
constexpr Fault attention_gradient_strides{{8, 9, 0}, {9, 5, 1}};
constexpr Fault attention_reads_past_keys{{8, 9, 0}, {9, 15, 1}};
constexpr Fault attention_on_sm120{{9, 7, 0}, {9, 18, 1}};
constexpr Fault attention_refused{{9, 10, 0}, {9, 10, 2}};
constexpr Fault attention_dropout{{9, 11, 0}, {9, 14, 0}};
/// No release is known to be without it.
constexpr Fault attention_unequal_heads{{9, 11, 0}, {10, 0, 0}};
constexpr Fault attention_window{{9, 14, 0}, {9, 14, 1}};

}  // namespace fault

}  // namespace unspool::cudnn
