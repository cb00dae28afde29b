// The part of XLA's foreign function interface that we use. Its layout is stable, so declaring it
// here spares the build a copy of JAX. tests/jax/test_abi.py holds it to JAX's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unspool::bindings::xla {

struct Extension;

/// What every structure begins with.
template <class Own>
struct Head {
  std::size_t size = sizeof(Own);
  Extension* extension = nullptr;
};

struct Version {
  Head<Version> head;
  int major, minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

/// In a frame, it asks what the handler is, and not that it run.
struct Extension {
  static constexpr int of_metadata = 1;
  std::size_t size;
  int kind;
  Extension* next;
  Metadata* metadata;
};

enum Type : int { pred = 1, s8, s16, s32, s64, u8, u32 = 8, u64, f16, f32, f64, bf16 = 16 };
enum Code : int { invalid_argument = 3, resource_exhausted = 8, unimplemented = 12, internal };

struct Buffer {
  Head<Buffer> head;
  Type type;
  void* data;
  std::int64_t rank;
  std::int64_t* shape;
};

struct Buffers {
  Head<Buffers> head;
  std::int64_t count;
  int* kinds;
  Buffer** each;
};

struct Text {
  const char* data;
  std::size_t size;
};

struct Scalar {
  Type type;
  void* value;
};

struct Attributes {
  Head<Attributes> head;
  std::int64_t count;
  int* kinds;
  Text** names;
  /// Each is a `Scalar` or a `Text`.
  void** each;
};

struct Error;
struct Execution;

struct MakeError {
  Head<MakeError> head;
  const char* message;
  Code code;
};

struct DestroyError {
  Head<DestroyError> head;
  Error* error;
};

struct GetStream {
  Head<GetStream> head;
  Execution* execution;
  void* stream;
};

struct GetDevice {
  Head<GetDevice> head;
  Execution* execution;
  std::int32_t index;
};

struct Allocate {
  Head<Allocate> head;
  Execution* execution;
  std::size_t bytes, alignment;
  void* data;
};

struct Free {
  Head<Free> head;
  Execution* execution;
  std::size_t bytes;
  void* data;
};

struct Api {
  Head<Api> head;
  Version version;
  const void* internal;
  Error* (*make_error)(MakeError*);
  void* unused;
  void (*destroy_error)(DestroyError*);
  void* unused_too;
  Error* (*get_stream)(GetStream*);
  void* unused_four[4];
  Error* (*allocate)(Allocate*);
  Error* (*free)(Free*);
  void* unused_six[6];
  Error* (*get_device)(GetDevice*);
};

struct Frame {
  Head<Frame> head;
  const Api* api;
  Execution* execution;
  int stage;
  Buffers operands, results;
  Attributes attributes;
};

}  // namespace unspool::bindings::xla
