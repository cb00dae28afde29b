// cuBLAS is column-major, so it is asked for the transposed product, with the operands swapped.
#include "cuda/gemm.h"

#include "base/cache.h"
#include "cuda/cublas.h"
#include "gpu/copy.h"
#include "unspool/error.h"

namespace unspool::cuda {
namespace {

using cublas::check;
using cublas::library;
using cublas::Object;
using Owned = std::unique_ptr<cublas::Opaque, cublas::Status (*)(Object)>;

/// It serves to split long sums, as in the weights' gradients.
constexpr std::uint64_t workspace_limit = 8 << 20;
constexpr Index workspace_alignment = 256;
/// cuBLASLt is up to ten times slower unless all rows start on this many bytes. So the matrices of
/// a product with a long sum, or with many terms in all, are first padded with zeros.
constexpr std::uint32_t alignment = 16;
constexpr Index long_sum = 2048, large_product = Index{1} << 31;

template <class Create, class... Arguments>
Owned make(Create create, cublas::Status (*destroy)(Object), Arguments... arguments) {
  Object made = nullptr;
  check(create(&made, arguments...), "making a descriptor for cuBLASLt");
  return {made, destroy};
}

template <class Set, class Value>
void set(Set setter, const Owned& object, int attribute, Value value) {
  check(setter(object.get(), attribute, &value, sizeof value), "describing a product to cuBLASLt");
}

std::uint32_t alignment_of(const void* pointer) {
  const auto address =
      static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(pointer)) | alignment;
  return address & -address;
}

Owned layout_of(const Matrix& m, DType dtype) {
  const cudaDataType type = dtype == DType::float64   ? CUDA_R_64F
                            : dtype == DType::float32 ? CUDA_R_32F
                            : dtype == DType::float16 ? CUDA_R_16F
                                                      : CUDA_R_16BF;
  return make(library().MatrixLayoutCreate, library().MatrixLayoutDestroy, type, m.columns, m.rows,
              m.columns);
}

}  // namespace

struct Product::Plan {
  Plan(const Matrix& out, const Matrix& a, const Matrix& b, const Setting& setting)
      : wide(setting.dtype == DType::float64),
        handle(cublas::handle(setting.device)),
        product(make(library().MatmulDescCreate, library().MatmulDescDestroy,
                     wide           ? cublas::compute_float64
                     : setting.tf32 ? cublas::compute_tf32
                                    : cublas::compute_float32,
                     wide ? CUDA_R_64F : CUDA_R_32F)),
        first(layout_of(b, setting.dtype)),
        second(layout_of(a, setting.dtype)),
        result(layout_of(out, setting.dtype)) {
    const cublas::Library& lt = library();
    set(lt.MatmulDescSetAttribute, product, cublas::transpose_a, std::int32_t{b.transposed});
    set(lt.MatmulDescSetAttribute, product, cublas::transpose_b, std::int32_t{a.transposed});
    const Owned wishes = make(lt.MatmulPreferenceCreate, lt.MatmulPreferenceDestroy);
    const auto wish = [&](int attribute, auto value) {
      set(lt.MatmulPreferenceSetAttribute, wishes, attribute, value);
    };
    wish(cublas::most_workspace, workspace_limit);
    // The other ways to join the parts of a sum pass them through the output's type.
    if (size_of(setting.dtype) == 2) {
      wish(cublas::reduction_schemes, cublas::reduce_in_compute_type);
    }
    int attribute = cublas::alignment_of_a;
    for (const Matrix* m : {&b, &a, &out, &out}) wish(attribute++, alignment_of(m->data));
    int found = 0;
    check(lt.MatmulAlgoGetHeuristic(handle, product.get(), first.get(), second.get(), result.get(),
                                    result.get(), wishes.get(), 1, &chosen, &found),
          "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0) throw Unsupported("cuBLASLt has no algorithm for one of its products");
  }

  bool wide;
  Object handle;
  Owned product, first, second, result;
  cublas::Heuristic chosen{};
};

Product::Product(const void* out, const Matrix& a, const Matrix& b, const Setting& setting,
                 Workspace& workspace)
    : stream_(workspace.stream()) {
  static Cache<Plan>& plans = *new Cache<Plan>(256);
  plan_ = plans.get(
      key_of(setting.device.index, setting.dtype, setting.tf32, a.rows, a.columns, a.transposed,
             b.rows, b.columns, b.transposed, alignment_of(a.data), alignment_of(b.data),
             alignment_of(out)),
      [&] { return std::make_shared<Plan>(Matrix{out, a.height(), b.width()}, a, b, setting); });
  const auto bytes = static_cast<Index>(plan_->chosen.workspace_bytes);
  const void* memory = workspace.take(bytes ? bytes + workspace_alignment : 0);
  scratch_ =
      reinterpret_cast<void*>(round_up(reinterpret_cast<Index>(memory), workspace_alignment));
}

void Product::operator()(void* out, const void* a, const void* b, bool add) const {
  static constexpr float floats[] = {0, 1};
  static constexpr double doubles[] = {0, 1};
  const Plan& plan = *plan_;
  const auto factor = [&](int value) -> const void* {
    if (plan.wide) return &doubles[value];
    return &floats[value];
  };
  check(library().Matmul(plan.handle, plan.product.get(), factor(1), b, plan.first.get(), a,
                         plan.second.get(), factor(add), out, plan.result.get(), out,
                         plan.result.get(), plan.chosen.algorithm, scratch_,
                         plan.chosen.workspace_bytes, stream_.handle()),
        "cublasLtMatmul");
}

void gemm(void* out, const Matrix& a, const Matrix& b, bool add, const Setting& setting,
          const Workspace& workspace) {
  const Index rows = a.height(), depth = a.width(), columns = b.width();
  const bool is_large = depth >= long_sum || rows * depth * columns >= large_product;
  Workspace scratch = workspace.nested();
  const auto multiply = [&](void* target, const Matrix& left, const Matrix& right) {
    Product(target, left, right, setting, scratch)(target, left.data, right.data, add);
  };
  if (!is_large) return multiply(out, a, b);

  // An axis is padded if the rows of some matrix run along it.
  const Index each = alignment / width_of(setting.dtype);
  const Index wide_depth = a.transposed && !b.transposed ? depth : round_up(depth, each);
  const Index wide_rows = a.transposed ? round_up(rows, each) : rows;
  const Index wide_columns = round_up(columns, each);
  const auto copy_if_unfit = [&](const Matrix& m, Index height, Index breadth, bool fill) -> void* {
    if (m.rows == height && m.columns == breadth && is_aligned(m.data, alignment)) return nullptr;
    const Tensor copy = scratch.tensor(setting.dtype, {height, breadth});
    if (fill) gpu::copy_corner(copy, m.data, m.rows, m.columns, scratch.stream());
    return copy.data;
  };
  const auto widened = [&](const Matrix& m, Index height, Index breadth) {
    if (m.transposed) std::swap(height, breadth);
    const void* copy = copy_if_unfit(m, height, breadth, true);
    return Matrix{copy ? copy : m.data, height, breadth, m.transposed};
  };
  void* staged = copy_if_unfit({out, rows, columns}, wide_rows, wide_columns, add);
  multiply(staged ? staged : out, widened(a, wide_rows, wide_depth),
           widened(b, wide_depth, wide_columns));
  if (!staged) return;
  gpu::copy_corner({out, setting.dtype, setting.device, {rows, columns}}, staged, wide_rows,
                   wide_columns, scratch.stream());
}

}  // namespace unspool::cuda
