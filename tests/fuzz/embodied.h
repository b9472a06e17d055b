// A mutant with memory: each struct and each buffer has exactly the size that it is described with.
#pragma once

#include "fuzz/mutant.h"
#include "fuzz/wild.h"

namespace fastattn::test::fuzz {

// What a description asks of the machine.
enum class Scale : uint8_t {
  kSmall,      // it has its memory, or is malformed
  kLarge,      // it is too large to allocate or to work through, and has one byte
  kImpossible  // no memory is that large, so the library must refuse it
};

class Embodied {
 public:
  Embodied(const calls::Call& call, Mutant& mutant, calls::Choices& choices);

  // The copy of one of the call's structs.
  [[nodiscard]] void* copy_of(const void* original) const;
  // Of the tensors in the plan's descriptor, or else of all the others.
  [[nodiscard]] Scale scale(bool of_plan) const { return of_plan ? plan_scale_ : scale_; }

  // Sets a pointer and its size, if the struct is long enough for them: usually to a block of the
  // size that is `needed`, but with `corrupt` to something else.
  void give_scratch(const void* original, size_t offset, uint64_t needed, bool corrupt,
                    calls::Choices& choices);

  // Remembers every byte, and later says whether all, or the inputs', are still the same.
  void remember();
  [[nodiscard]] bool is_unchanged(bool inputs_only) const;

 private:
  struct Memory {
    Block block;
    size_t size;
    bool input;
  };

  void allocate_buffers(Mutant& mutant, calls::Choices& choices);
  void allocate_structs(Mutant& mutant, calls::Choices& choices);

  const calls::Call& call_;
  std::vector<Memory> buffers_, structs_;
  calls::Bytes remembered_;
  Scale scale_ = Scale::kSmall, plan_scale_ = Scale::kSmall;
};

inline constexpr uint64_t kMostBytes = 1 << 16;

}  // namespace fastattn::test::fuzz
