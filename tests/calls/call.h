// A valid call of any operation, as data: its structs, and the host memory that they point to.
//
// A user copies the structs, and redirects each pointer to its own copy of the target.
#pragma once

#include <fastattn/core.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "calls/fields.h"
#include "support/numbers.h"

namespace fastattn::test::calls {

using Bytes = std::vector<uint8_t>;

enum class Role : uint8_t { kInput, kIndices, kOutput, kUpdated };

// How far two backends' elements may differ: some ulps of the tensor's largest magnitude.
struct Tolerance {
  double short_ulps = 2;   // for a 16-bit type
  double long_ulps = 128;  // for a wider one, where the order of the sums shows
  double least = 1;        // stands in for the largest magnitude, if the terms cancel to less
  fastattn_dtype through = FASTATTN_DTYPE_ABSENT;  // a type that intermediates are rounded to
};

// Outputs start as this byte, which is finite and huge in every floating type.
inline constexpr uint8_t kUnwritten = 0x7B;
// Gaps between the elements of inputs hold this one, which makes NaN.
inline constexpr uint8_t kUnread = 0xFF;

// One tensor and its memory.
struct Buffer {
  const char* name;
  Role role;
  fastattn_tensor view;  // in `image`; its data is null for some empty tensors
  Bytes image;           // ends with the last element
  Tolerance tolerance;
  bool on_host = false;   // whatever the context's device
  int64_t bad_index = 0;  // for indices: the least that is too large
  bool distinct = false;  // for indices: the valid ones must differ

  [[nodiscard]] bool is_written() const { return role == Role::kOutput || role == Role::kUpdated; }
  [[nodiscard]] int64_t lead() const;  // bytes before the first element
  // The elements, in row-major order, of bytes that are laid out as `image` is.
  [[nodiscard]] Values read(const Bytes& bytes) const;
  void write(const Values& values, Bytes& bytes) const;
};

struct Struct {
  std::shared_ptr<void> object;
  size_t size;
  const Fields* fields;
  bool versioned;  // it starts with struct_size
};

// Converts to a pointer to whichever struct a function takes.
struct AnyStruct {
  const void* object;

  template <class T>
  operator const T*() const {
    return static_cast<const T*>(object);
  }
};

// One operation of a call. Functions that it lacks are null.
struct Step {
  using SizeQuery = fastattn_status (*)(fastattn_plan, AnyStruct, uint64_t*);

  const char* name;
  const void* args;
  fastattn_status (*run)(fastattn_plan, fastattn_stream, AnyStruct);
  fastattn_status (*kernel_name)(fastattn_plan, AnyStruct, const char**);
  SizeQuery workspace_size;
  size_t workspace_offset;  // of a pointer, which its size in bytes follows
  SizeQuery saved_size;
  size_t saved_offset;  // likewise
};

#define FASTATTN_SIZE_QUERY(function, given, field)                                              \
  [](fastattn_plan plan, AnyStruct any, uint64_t* bytes) { return function(plan, any, bytes); }, \
      offsetof(std::remove_cvref_t<decltype(given)>, field)

#define FASTATTN_STEP_FIELDS(name, given)                             \
  #name, &(given),                                                    \
      [](fastattn_plan plan, fastattn_stream stream, AnyStruct any) { \
        return fastattn_##name(plan, stream, any);                    \
      },                                                              \
      [](fastattn_plan plan, AnyStruct any, const char** kernel) {    \
        return fastattn_##name##_kernel_name(plan, any, kernel);      \
      },                                                              \
      FASTATTN_SIZE_QUERY(fastattn_##name##_workspace_size, given, workspace)

// The step that gives `given` to fastattn_<name>, and the same with a saved buffer.
#define FASTATTN_STEP(name, given) \
  Step { FASTATTN_STEP_FIELDS(name, given) }
#define FASTATTN_SAVING_STEP(name, given)                               \
  Step {                                                                \
    FASTATTN_STEP_FIELDS(name, given),                                  \
        FASTATTN_SIZE_QUERY(fastattn_##name##_saved_size, given, saved) \
  }

struct Call {
  std::vector<Buffer> buffers;
  std::vector<Struct> structs;
  const void* desc = nullptr;  // null if no step takes a plan
  fastattn_status (*create_plan)(fastattn_context, AnyStruct, fastattn_plan*) = nullptr;
  std::vector<Step> steps;  // a backward step follows its forward one
  bool pooled = false;      // the steps are given no workspace

  // The index of what a pointer in one of the structs points to, or -1.
  [[nodiscard]] int buffer_at(const void* data) const;
  [[nodiscard]] int struct_at(const void* object) const;

  [[nodiscard]] bool has_indices() const;
  // Replaces some offsets, lengths, labels, slots or page numbers with garbage.
  void spoil_indices(Random& random);
  // Every tensor and number, over several lines.
  [[nodiscard]] std::string describe() const;
};

// The fields that are numbers, in order, each after a space.
std::string numbers_text(const Fields& fields, void* object);

int64_t count_elements(const fastattn_tensor& view);
// From the first element to the end of the last.
int64_t span_bytes(const fastattn_tensor& view);

// Calls visit(offset, count, stride), all in elements, for each run of the last axis.
void for_each_run(const fastattn_tensor& view,
                  const std::function<void(int64_t, int64_t, int64_t)>& visit);

}  // namespace fastattn::test::calls
