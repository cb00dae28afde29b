// Between the half that is compiled against 7.6's header and the half that is compiled against
// 9's, since no translation unit can include both. Statuses are 9's. Enumerators that the two
// releases number alike travel as int.
#pragma once

#include <cstddef>

namespace shim {

/// A function of the real cuDNN 9.
void* real(const char* name);

const char* description();

struct Network {
  int algorithm = 0, cell = 0, bias = 2, direction = 0, precision = 0, type = 0;
  int input = 0, hidden = 0, projection = 0, layers = 0;
  bool tensor_ops = false;
  void* dropout = nullptr;
};

/// A sequence and its states.
template <class Void>
struct Flow {
  Void *sequence, *h, *c;
};

struct Call {
  void *handle, *rnn, *x_shape, *y_shape, *h_shape, *c_shape;
  std::size_t weight_bytes;
  void* work;
  std::size_t work_bytes;
  void* reserve;
  std::size_t reserve_bytes;
};

int configure(void* rnn, const Network& network);
int compile(void* handle, void* rnn, int batch);
int weight_bytes(void* handle, void* rnn, std::size_t* bytes);
int locate(void* handle, void* rnn, int slot, std::size_t bytes, const void* weights, int gate,
           void** matrix, void** bias);
int measure(void* handle, void* rnn, bool training, void* x_shape, std::size_t* work,
            std::size_t* reserve);
int forward(const Call& call, const void* weights, Flow<const void> in, Flow<void> out);
int backward_data(const Call& call, const void* weights, Flow<const void> in, const void* y,
                  Flow<const void> incoming, Flow<void> gradients);
int backward_weights(const Call& call, Flow<const void> in, const void* y, void* gradients);

}  // namespace shim
