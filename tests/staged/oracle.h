// The description of one staged problem, and the inputs and results that follow from it.
#pragma once

#include <optional>

#include "support/accuracy.h"
#include "support/batch.h"

namespace fastattn::test::staged {

// How the tensors of queries and keys lie in memory.
enum class Storage : uint8_t {
  kContiguous,
  kPacked,  // q, k and v share one [..., H, 3, D], and so do their gradients
  kHeadMajor,
  kSequenceMajor,
  kPackedSequenceMajor,
  kGaps,        // aligned gaps after every axis
  kBroadcast,   // k and v have stride 0 over heads
  kMisaligned,  // this and the next are beyond the tuned kernels
  kStrided,     // features are not adjacent
};

enum class Scores : uint8_t {
  kContiguous,
  kMisaligned,  // an odd start and odd gaps
  kStrided,     // keys are not adjacent
};

struct Case {
  fastattn_dtype dtype = kHalf;
  int head_dim = 64;
  int heads = 2;
  Batch batch;
  int64_t slack = 0;  // elements of the ragged buffer beyond those needed; may be negative
  std::optional<double> scale;
  bool nan_neighbours = false;  // every second sequence's inputs are NaN
  uint64_t seed = 1;

  Storage storage = Storage::kContiguous;
  Scores scores = Scores::kContiguous;
  bool separately = false;  // one call for each gradient, without the input that it does not need
  bool pooled = false;      // no workspace is given

  [[nodiscard]] Shape token_shape(const Axis& axis) const;
  [[nodiscard]] Shape score_shape() const;
  [[nodiscard]] std::string describe() const;
};

// No call sees two inputs of one shape, so q and dout hold the same values, and so do k and v.
// Whatever lies outside every sequence is NaN.
struct Reference {
  Values queries, keys, weights;
  Expected scores, dq, dk, out, dweights, dv;
  bool faulty = false;
};

Reference make_reference(const Case& c);

}  // namespace fastattn::test::staged
