// Checks of arguments, with messages that open with the operator's name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "base/views.h"
#include "unspool/context.h"

namespace unspool {

/// An argument's name. A weight's is put together only when a message needs it.
struct Name {
  Name(const char* name) : name(name) {}
  Name(const char* prefix, int member, Index slot, Index directions)
      : name(prefix), member(member), slot(slot), directions(directions) {}

  const char* name;
  int member = -1;
  Index slot = 0, directions = 1;
};

std::ostream& operator<<(std::ostream& out, const Name& name);

class Checker {
 public:
  /// `first` sets the dtype and device that the other arguments must share.
  Checker(std::string_view op, Name name, const ConstTensor& first);

  std::string_view op() const { return op_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw InvalidArgument(text(op_, ": ", parts...));
  }

  /// A view that is present, sound and on the call's device, of any dtype and rank.
  void view(Name name, const ConstTensor& t);
  void input(Name name, const ConstTensor& t, int rank);
  void input(Name name, const ConstTensor& t, const Dims& shape);

  enum class Layout { row_major, dense_rows };
  /// Call it after all inputs, since it also refuses an overlap with one of them.
  void output(Name name, const Tensor& t, const Dims& shape, Layout layout = Layout::row_major);

  /// A view of any dtype, on the call's device or the CPU. Returns whether it is on a GPU.
  bool mask(Name name, const ConstTensor& t);

  /// Of lengths given as a list or as an array: those that the host can read, or whether there
  /// are any that it cannot.
  struct Lengths {
    std::optional<std::vector<Index>> listed;
    bool on_gpu = false;
  };
  Lengths lengths(Name name, const std::optional<std::vector<Index>>& list,
                  const ConstTensor& array, Index batch, Index limit);

  /// Returns it with a seed that the host can read already read.
  Dropout dropout(Dropout dropout) const;
  /// A plain tape, which must have so many bytes.
  void tape(const Tape& tape, Index bytes) const;
  /// Refuses a problem whose buffers could not be addressed.
  void product(const char* what, std::initializer_list<Index> factors) const;

 private:
  struct Extent {
    Name name;
    std::uintptr_t begin, end;
  };
  Extent extent_of(Name name, const ConstTensor& t) const;
  void same_device(Name name, const ConstTensor& t) const;
  void same_dtype(Name name, const ConstTensor& t) const;
  void same_shape(Name name, const ConstTensor& t, const Dims& shape) const;

  std::string_view op_;
  Name first_name_;
  DType dtype_;
  Device device_;
  std::vector<Extent> inputs_;
};

}  // namespace unspool
