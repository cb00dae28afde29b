#include "cpu/blas.h"

#include <cblas.h>

#include "cpu/team.h"

namespace unspool::cpu {
namespace {

#ifdef UNSPOOL_SCIPY_OPENBLAS
#define UNSPOOL_BLAS(name) scipy_##name
// Our threads divide the work. OpenBLAS's own would only spin beside them during the time loop.
[[maybe_unused]] const bool single_threaded = (scipy_openblas_set_num_threads(1), true);
#else
#define UNSPOOL_BLAS(name) name
#endif

auto gemm_of(float) { return UNSPOOL_BLAS(cblas_sgemm); }
auto gemm_of(double) { return UNSPOOL_BLAS(cblas_dgemm); }

}  // namespace

template <class T>
void Product<T>::into(Matrix<T> out, Mode mode) const {
  if (rows == 0 || columns == 0) return;
  const auto order = [](Matrix<const T> m) { return m.transposed ? CblasTrans : CblasNoTrans; };
  const auto narrow = [](Index value) { return static_cast<int>(value); };
  gemm_of(T{})(CblasRowMajor, order(a), order(b), narrow(rows), narrow(columns), narrow(depth),
               factor, a.data, narrow(a.stride), b.data, narrow(b.stride),
               mode == Mode::add ? 1 : 0, out.data, narrow(out.stride));
}

template <class T>
void Product<T>::spread_into(Matrix<T> out, Mode mode) const {
  const double work = static_cast<double>(rows * columns) * static_cast<double>(depth);
  in_team(threads_for(work / 4), [&](Member me) {
    // BLAS repacks both operands, so each thread's part is kept as square as it can be.
    int down = 1;
    const auto edges = [&](int parts) { return rows * (me.count / parts) + columns * parts; };
    for (int parts = 2; parts <= me.count; ++parts) {
      if (me.count % parts == 0 && edges(parts) < edges(down)) down = parts;
    }
    const Range r = part_of(rows, down, me.index % down, 8);
    const Range c = part_of(columns, me.count / down, me.index / down, 16);
    Product{r.size(), c.size(), depth, a.from(r.begin, 0), b.from(0, c.begin), factor}.into(
        out.from(r.begin, c.begin), mode);
  });
}

template struct Product<float>;
template struct Product<double>;

}  // namespace unspool::cpu
