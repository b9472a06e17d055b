// Contiguous copies of tensors of any layout, whose rows are whole pieces of 16 bytes.
#pragma once

#include <array>
#include <cstdint>

#include "core/views.h"
#include "core/workspace.h"

namespace fastattn::cuda {

inline constexpr int kPieceBytes = 16;

// For FLOAT16, BFLOAT16 and FLOAT32.
constexpr int32_t element_bytes(fastattn_dtype dtype) { return is_16_bit_float(dtype) ? 2 : 4; }
constexpr int32_t padded_features(int32_t features, fastattn_dtype dtype) {
  return round_up(features, kPieceBytes / element_bytes(dtype));
}

// Of a tensor of Rows. A ragged one has a batch of 1.
struct RowsShape {
  fastattn_dtype dtype;
  int32_t batch, tokens, heads, features;
};

class Copies {
 public:
  static constexpr int kMost = 5;  // inputs, and outputs

  struct Copy {
    Rows given;
    RowsShape shape;
    void* packed;
  };

  // With null memory it only measures.
  explicit Copies(void* memory) : cutter_(memory) {}

  // Unless the rows are whole and aligned pieces already, this points them at a copy.
  void replace(Rows& rows, const RowsShape& shape, bool is_output);
  [[nodiscard]] uint64_t bytes() const { return cutter_.bytes(); }

  // Each is one launch. The first fills the inputs' copies, and pads their rows with zeros. The
  // second writes the outputs from theirs.
  void pack(void* stream) const;
  void unpack(void* stream) const;

 private:
  struct List {
    std::array<Copy, kMost> copies;
    size_t count;
  };

  WorkspaceCutter cutter_;
  List inputs_{}, outputs_{};
};

}  // namespace fastattn::cuda
