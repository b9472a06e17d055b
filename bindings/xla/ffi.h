// The part of XLA's foreign function interface that the handler uses, so that building needs no
// XLA. It is a stable C ABI. tests/python/test_jax_handler.py holds these layouts to the header of
// the installed jaxlib.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastattn::xla {

inline constexpr int32_t kMajorVersion = 0, kMinorVersion = 3;
inline constexpr int32_t kMetadataExtension = 1, kExecuteStage = 3;
inline constexpr int32_t kArrayAttribute = 1, kStringAttribute = 4, kInt64 = 5;
inline constexpr int32_t kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13;

struct Error;
struct Invocation;

struct Extension {
  size_t struct_size;
  int32_t type;
  Extension* next;
};

struct Version {
  size_t struct_size = sizeof(Version);
  Extension* extensions = nullptr;
  int32_t major_version = kMajorVersion;
  int32_t minor_version = kMinorVersion;
};

struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
  int64_t state_type;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Buffer {
  size_t struct_size;
  Extension* extensions;
  int32_t dtype;
  void* data;
  int64_t rank;
  int64_t* extents;
};

struct Text {
  const char* data;
  size_t size;
};

struct Array {
  int32_t dtype;
  size_t size;
  void* data;
};

// A call's operands, or its results.
struct Buffers {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  int32_t* kinds;
  Buffer** items;
};

struct Attributes {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  int32_t* kinds;
  Text** names;
  void** items;
};

struct ErrorRequest {
  size_t struct_size = sizeof(ErrorRequest);
  Extension* extensions = nullptr;
  const char* message = nullptr;
  int32_t code = kInternal;
};

struct ErrorRelease {
  size_t struct_size = sizeof(ErrorRelease);
  Extension* extensions = nullptr;
  Error* error = nullptr;
};

template <class Value>
struct Query {
  size_t struct_size = sizeof(Query);
  Extension* extensions = nullptr;
  Invocation* invocation = nullptr;
  Value value{};
};

struct MemoryRequest {
  size_t struct_size = sizeof(MemoryRequest);
  Extension* extensions = nullptr;
  Invocation* invocation = nullptr;
  size_t size = 0;
  size_t alignment = 1;
  void* data = nullptr;
};

struct MemoryRelease {
  size_t struct_size = sizeof(MemoryRelease);
  Extension* extensions = nullptr;
  Invocation* invocation = nullptr;
  size_t size = 0;
  void* data = nullptr;
};

struct Api {
  size_t struct_size;
  Extension* extensions;
  Version version;
  const void* internal;
  Error* (*create_error)(ErrorRequest*);
  void* unused_a;
  void (*destroy_error)(ErrorRelease*);
  void* unused_b;
  Error* (*get_stream)(Query<void*>*);
  void* unused_c[4];
  Error* (*allocate)(MemoryRequest*);
  Error* (*release)(MemoryRelease*);
  void* unused_d[6];
  Error* (*get_device_ordinal)(Query<int32_t>*);
};

struct Frame {
  size_t struct_size;
  Extension* extensions;
  const Api* api;
  Invocation* invocation;
  int32_t stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

}  // namespace fastattn::xla
