// Lists the fields of a C struct by type, so that code can walk any argument struct.
#pragma once

#include <fastattn/core.h>

#include <cstring>
#include <type_traits>
#include <vector>

namespace fastattn::test::calls {

struct Field {
  enum Kind : uint8_t { kTensor, kPointer, kInt32, kInt64, kDouble };
  Kind kind;
  size_t offset, size;

  template <class T>
  [[nodiscard]] T& in(void* object) const {
    return *reinterpret_cast<T*>(static_cast<char*>(object) + offset);
  }
  // A pointer field's own type varies, so its value is copied.
  [[nodiscard]] void* pointer_in(const void* object) const {
    void* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), static_cast<const char*>(object) + offset, size);
    return pointer;
  }
  void set_pointer(void* object, const void* pointer) const {
    std::memcpy(static_cast<char*>(object) + offset, static_cast<const void*>(&pointer), size);
  }
};
using Fields = std::vector<Field>;

// Initialises a field of any type, and notes that type. The ABI's structs have no padding.
struct FieldProbe {
  Fields* fields;

  void note(Field::Kind kind, size_t size) const {
    fields->push_back(
        {kind, fields->empty() ? 0 : fields->back().offset + fields->back().size, size});
  }

  template <class T>
  operator T() const {
    if constexpr (std::is_same_v<T, fastattn_rng>) {
      return {*this, *this, *this, *this};
    } else {
      note(std::is_same_v<T, fastattn_tensor> ? Field::kTensor
           : std::is_pointer_v<T>             ? Field::kPointer
           : std::is_same_v<T, double>        ? Field::kDouble
           : std::is_same_v<T, int32_t>       ? Field::kInt32
                                              : Field::kInt64,
           sizeof(T));  // NOLINT(bugprone-sizeof-expression): a pointer's size is meant
      return {};
    }
  }
};

// Adds probes for as long as the struct takes one more. An array takes one for each element.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
template <class Struct, class... Probes>
void probe_fields(FieldProbe probe, Probes... others) {
  if constexpr (requires { Struct{probe, probe, others...}; }) {
    probe_fields<Struct>(probe, probe, others...);
  } else {
    [[maybe_unused]] const Struct probed{probe, others...};
  }
}
#pragma GCC diagnostic pop

template <class Struct>
const Fields& fields_of() {
  static const Fields fields = [] {
    Fields found;
    probe_fields<Struct>({&found});
    return found;
  }();
  return fields;
}

}  // namespace fastattn::test::calls
