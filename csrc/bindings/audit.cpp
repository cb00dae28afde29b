// For the tests that hold the table of cuDNN's limits to the real library. Each function returns
// the table's refusal and the library's.
#include "cudnn/audit.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/calls.h"

namespace unspool::bindings {
namespace {

/// Reads the fields of a problem from the attributes of the same names.
struct Fields {
  nb::handle source;

  template <class Value>
  void operator()(const char* name, Value& value) const {
    value = nb::cast<Value>(source.attr(name));
  }

  void read(Setting& setting) const {
    const auto name = nb::cast<std::string>(source.attr("dtype"));
    for (DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      if (text(dtype) == name) setting.dtype = dtype;
    }
    (*this)("training", setting.training);
  }
};

#define UNSPOOL_READ(name) fields(#name, p.name)

std::pair<Refusal, Refusal> audit_rnn(nb::handle problem, const std::string& algorithm) {
  const Fields fields{problem};
  RnnProblem p;
  fields.read(p);
  UNSPOOL_READ(tf32), UNSPOOL_READ(cell), UNSPOOL_READ(steps), UNSPOOL_READ(batch);
  UNSPOOL_READ(input), UNSPOOL_READ(hidden), UNSPOOL_READ(projection), UNSPOOL_READ(layers);
  UNSPOOL_READ(directions), UNSPOOL_READ(bias), UNSPOOL_READ(lengths);
  const cudnn::Audit found = cudnn::audit(p, algorithm);
  return {found.by_table, found.by_library};
}

std::pair<Refusal, Refusal> audit_attention(nb::handle problem, int architecture) {
  const Fields fields{problem};
  AttentionProblem p;
  fields.read(p);
  UNSPOOL_READ(batch), UNSPOOL_READ(heads), UNSPOOL_READ(kv_heads), UNSPOOL_READ(queries);
  UNSPOOL_READ(keys), UNSPOOL_READ(size), UNSPOOL_READ(value_size), UNSPOOL_READ(left);
  UNSPOOL_READ(right), UNSPOOL_READ(q_lengths), UNSPOOL_READ(kv_lengths);
  fields("dropout", p.dropout.probability);
  if (nb::cast<bool>(problem.attr("masked"))) p.mask_shape = {1, 1, p.queries, p.keys};
  const cudnn::Audit found = cudnn::audit(p, architecture);
  return {found.by_table, found.by_library};
}

}  // namespace

void bind_audit(nb::module_& module) {
  module.def("audit_rnn", audit_rnn);
  module.def("audit_attention", audit_attention);
}

}  // namespace unspool::bindings
