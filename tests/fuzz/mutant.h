// A call's structs with faults planted in them, before they have any memory.
#pragma once

#include <vector>

#include "calls/call.h"
#include "calls/choices.h"

namespace fastattn::test::fuzz {

// A field that points to a buffer: a tensor, or one of the random numbers' pointers.
struct Reference {
  int owner;  // the struct
  const calls::Field* field;
  int buffer;     // -1: NULL
  int shift = 0;  // bytes from the start of the buffer
};

class Mutant {
 public:
  explicit Mutant(const calls::Call& call);

  // Plants one fault, or makes a change that may be harmless.
  void mutate(calls::Choices& choices);
  // Zeroes what lies past each struct_size, as the library will.
  void truncate();

  [[nodiscard]] fastattn_tensor& tensor(const Reference& reference) {
    return reference.field->in<fastattn_tensor>(structs[reference.owner].data());
  }
  [[nodiscard]] std::string describe();

  std::vector<std::vector<uint64_t>> structs;  // their pointers are still the call's own
  std::vector<Reference> tensors, words;
  bool aliased = false;  // a buffer serves a field other than its own

 private:
  Reference& pick_tensor(calls::Choices& choices);
  void change_field(calls::Choices& choices);
  void change_description(calls::Choices& choices);
  void change_extent_everywhere(calls::Choices& choices);
  void change_type_everywhere(calls::Choices& choices);
  void change_data(calls::Choices& choices);
  void change_struct_size(calls::Choices& choices);

  const calls::Call& call_;
};

}  // namespace fastattn::test::fuzz
