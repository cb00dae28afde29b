// Each known fault is avoided in the releases that have it, and only in those.
#include "cudnn/limits.h"
#include "expect.h"

using namespace unspool;
using namespace unspool::cudnn;

namespace {

AttentionProblem plain() {
  AttentionProblem p;
  p.dtype = DType::float16;
  p.batch = p.heads = p.kv_heads = 2;
  p.queries = p.keys = p.left = p.right = 2048;
  p.size = p.value_size = 64;
  return p;
}

bool takes(Release release, const AttentionProblem& p, int architecture = 90) {
  return !attention_refusal(release, architecture, p);
}

void versions() {
  EXPECT(Release::decode(7605) == Release{7, 6, 5} && Release::decode(8907) == Release{8, 9, 7});
  EXPECT(Release::decode(90100) == Release{9, 1, 0} && text(Release::decode(91002)) == "9.10.2");
  EXPECT(Release::decode(90900) < Release::decode(91000));
  EXPECT(Release{9, 14, 0}.serves({9, 0, 0}) && Release{8, 9, 0}.serves({8, 9, 7}));
  EXPECT(!Release{9, 14, 0}.serves({9, 19, 0}) && !Release{9, 9, 0}.serves({8, 9, 7}));
  EXPECT(is_not_supported({8, 9, 7}, 9) && !is_not_supported({8, 9, 7}, 3));
  EXPECT(is_not_supported({9, 0, 0}, 3010) && !is_not_supported({9, 0, 0}, 2000));
}

void gpus() {
  EXPECT(!gpu_refusal({7, 6, 5}, 75) && gpu_refusal({7, 6, 5}, 80));
  EXPECT(!gpu_refusal({9, 10, 2}, 61) && gpu_refusal({9, 11, 0}, 61));
  EXPECT(!gpu_refusal({9, 0, 0}, 90) && gpu_refusal({9, 0, 0}, 100));
}

void recurrent() {
  RnnProblem p;
  p.steps = p.batch = p.input = p.hidden = p.layers = 8;
  const auto takes = [&](Release release, bool cublas_pinned = false) {
    return !rnn_refusal(release, p, RnnAlgorithm::standard, cublas_pinned);
  };
  for (int cell = 0; cell < cells::count<>; ++cell) {
    p.cell = Cell{cell};
    EXPECT(takes({9, 29, 0}) == (cell < 4));
  }
  p.cell = Cell::lstm;
  p.deterministic = true;
  EXPECT(!takes({8, 0, 5}) && takes({8, 0, 5}, true) && takes({8, 9, 7}));
  p.steps = 65536;
  EXPECT(takes({7, 6, 5}, true) && !takes({9, 19, 0}));
  p.resets = {{0, 1}};
  p.batch = 1;
  EXPECT(takes({9, 19, 0}));
  p.dtype = DType::bfloat16;
  EXPECT(!takes({8, 9, 7}) && !takes({9, 12, 0}) && takes({9, 13, 0}));
  p.hidden = 1 << 13;
  EXPECT(!takes({9, 13, 0}));
  EXPECT(leaks_work_from_stream({7, 6, 4}, 2) && !leaks_work_from_stream({7, 6, 5}, 2));
  EXPECT(reads_lengths_on_gpu({8, 9, 0}) && !reads_lengths_on_gpu({8, 9, 1}));
}

void attention() {
  AttentionProblem p = plain();
  EXPECT(takes({8, 9, 7}, p) && !takes({7, 6, 5}, p) && !takes({9, 19, 0}, p, 75));
  EXPECT(takes({9, 9, 0}, p) && !takes({9, 10, 1}, p) && takes({9, 10, 2}, p));
  p.dropout.probability = 0.1;
  EXPECT(takes({9, 10, 2}, p) && !takes({9, 11, 0}, p) && !takes({9, 13, 1}, p));
  EXPECT(takes({9, 14, 0}, p));

  p = plain();
  p.segmented = true;
  EXPECT(!takes({9, 29, 0}, p));

  p = plain();
  p.left = 100;
  EXPECT(!takes({9, 14, 0}, p) && takes({9, 14, 1}, p));
  p.right = 0;
  EXPECT(takes({9, 14, 0}, p) && !takes({9, 1, 0}, p));

  p = plain();
  p.size = 256;
  EXPECT(!takes({8, 9, 7}, p) && takes({9, 19, 0}, p));

  p.training = true;
  p.value_size = 128;
  EXPECT(takes({9, 10, 2}, p) && !takes({9, 11, 0}, p));
  p.size = 192;
  EXPECT(takes({9, 19, 0}, p));

  p = plain();
  EXPECT(!takes({9, 18, 0}, p, 120) && takes({9, 18, 1}, p, 120) && takes({9, 18, 0}, p, 100));
  p.mask_shape = {1, 1, 2048, 2048};
  EXPECT(takes({9, 19, 0}, p));
  p.additive_mask = p.training = true;
  EXPECT(!takes({9, 19, 0}, p));
  p.training = false;
  EXPECT(takes({9, 19, 0}, p));
  p.dtype = DType::bfloat16;
  EXPECT(!takes({9, 19, 0}, p));

  p = plain();
  p.keys = p.right = 2000;
  p.training = true;
  EXPECT(!takes({8, 9, 7}, p) && takes({9, 0, 0}, p));
  EXPECT(needs_lengths({9, 15, 0}, p) && !needs_lengths({9, 15, 1}, p));
  EXPECT(assumes_output_strides({9, 5, 0}) && !assumes_output_strides({9, 5, 1}));
}

}  // namespace

int main() {
  versions();
  gpus();
  recurrent();
  attention();
  return failures;
}
