// The description of one softmax problem, and the inputs and results that follow from it.
#pragma once

#include <optional>

#include "support/accuracy.h"
#include "support/batch.h"

namespace fastattn::test::softmax {

// A mask or bias is kAbsent, or has bit n set if it broadcasts over dense axis n.
inline constexpr int kAbsent = -1, kFull = 0;
// Forward's outputs, as bits.
inline constexpr int kP = 1, kY = 2, kM = 4;

enum class Storage : uint8_t {
  kContiguous,
  kShifted,     // every tensor starts three elements past an aligned address
  kMisaligned,  // each by a different amount
  kGaps,        // the same odd gap after every axis
  kMixed,       // each tensor has its own start and gaps
  kStrided,     // a row's entries are not adjacent
  kReversed,    // every second tensor is column-major
};

struct Case {
  fastattn_dtype dtype = kHalf;
  Shape shape;  // dense
  Batch batch;  // ragged, if there is no shape
  int heads = 2;
  int64_t slack = 0;  // elements of the ragged buffer beyond those needed; may be negative
  bool causal = false;
  std::optional<double> scale;
  double dropout_p = 0;
  int mask = kAbsent, bias = kAbsent;
  bool float_bias = false;
  bool zero_strides = false;  // broadcasts by a stride of 0, not by an extent of 1

  double deviation = 2, shift = 0;  // of x
  bool infinities = false;          // -inf in x and bias, scattered and in whole rows
  uint64_t seed = 1;                // of the inputs and the dropout mask

  int outputs = kP | kY | kM;
  int in_place = 0;     // kP or kY replaces x, and dx replaces dY
  bool stored = false;  // backward is given M, and another seed
  Storage storage = Storage::kContiguous;
  bool rng_pointers = false;
  bool pooled = false;  // no workspace is given

  [[nodiscard]] Shape x_shape() const;
  // Of a mask or bias, with extents of 1 where it broadcasts.
  [[nodiscard]] Shape operand_shape(int broadcast) const;
  [[nodiscard]] std::string describe() const;
};

inline constexpr uint64_t kRngOffset = 7;

struct Reference {
  // Hidden entries of x, and dY where P is 0, hold NaN and infinities.
  Values x, mask, bias;
  Values probabilities, dout, stored;  // backward's inputs, which do not depend on forward
  Expected p, y, m, dx;
  bool forward_fault = false, backward_fault = false;
};

Reference make_reference(const Case& c);

}  // namespace fastattn::test::softmax
