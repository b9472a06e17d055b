// The description of one transducer problem, and where its nodes lie.
#pragma once

#include <fastattn/transducer.h>

#include <optional>

#include "support/batch.h"

namespace fastattn::test::transducer {

enum class Operation : uint8_t { kJoint, kLoss, kFused };

enum class Storage : uint8_t {
  kContiguous,
  kAlignedGaps,  // 8 elements after every axis
  kGaps,         // 3 elements after every axis
  kMisaligned,   // each tensor starts a different odd number of elements past an aligned address
  kOneShifted,   // only one tensor does, chosen by the seed
  kStrided,      // a row's entries are not adjacent
  kPermuted,     // the first two axes change places
};
inline constexpr int kStorages = static_cast<int>(Storage::kPermuted) + 1;

inline constexpr fastattn_activation kLinear = FASTATTN_ACTIVATION_NONE;
inline constexpr fastattn_activation kRelu = FASTATTN_ACTIVATION_RELU;
inline constexpr fastattn_activation kTanh = FASTATTN_ACTIVATION_TANH;
inline constexpr fastattn_activation kSigmoid = FASTATTN_ACTIVATION_SIGMOID;
inline constexpr std::array kActivations{kLinear, kRelu, kTanh, kSigmoid};

inline constexpr uint64_t kRngOffset = 7;

struct Utterances {
  Lengths frames, labels;  // T_b and U_b; the joint takes U_b + 1, so it allows U_b = -1
  int frame_extent = 0, row_extent = 1;

  [[nodiscard]] int size() const { return static_cast<int>(frames.size()); }
  // With the lengths cut to the extents.
  [[nodiscard]] int64_t nodes() const;
};

// The extents are `margin` more than the longest utterance needs.
Utterances utterances(const Lengths& frames, const Lengths& labels, int margin = 0);

struct Case {
  Operation operation = Operation::kJoint;
  fastattn_dtype dtype = kHalf;
  Utterances batch;
  int features = 8, classes = 5;
  bool packed = false;
  int64_t slack = 0;             // packed rows beyond the nodes; may be negative
  std::optional<int64_t> bound;  // max_nodes, likewise

  fastattn_activation activation = kRelu;
  double dropout_p = 0, fill = 0;
  bool mask_out = false;
  bool mask_in = false;    // backward is given the mask, and another seed
  bool omit_sides = true;  // backward gets no f and g where it needs none

  int blank = 0;
  std::vector<int> durations;  // none for RNN-T
  double sigma = 0;
  bool log_probabilities = false;
  double fastemit = 0, clamp = 0;
  bool dcosts = true;
  bool in_place = false;
  int spare_labels = 0;  // columns of labels beyond G - 1; may be negative

  bool bias = true, dweight = true, dbias = true;
  bool float_gradients = false;  // dweight and dbias
  bool deterministic = false;
  bool transposed = false;  // weight and dweight are column-major

  double deviation = 1, shift = 0;  // of the logits
  // Fused, with H >= V + 2: a trained model's margin in the logits along one alignment.
  double sharpness = 0;
  double offset = 0;  // a further shift of the logits or the bias, which the oracle is not shown
  bool infinities = false;       // -inf in the logits, scattered and in whole nodes, or in bias
  int blocked = -1;              // the blanks that could end this utterance are -inf
  int poisoned = -1;             // this utterance has a NaN in its first node
  std::optional<int> bad_label;  // the last label of utterance 1
  uint64_t seed = 1;             // of the inputs and the dropout mask

  double most_error = kInfinity;  // in dlogits, where that is stricter than the rule
  bool backward = true;           // without it nothing is saved
  bool twice = false;             // backward runs again, and must give the same bits
  Storage storage = Storage::kContiguous;
  bool rng_pointers = false;
  bool pooled = false;  // no workspace is given

  [[nodiscard]] bool has_joint() const { return operation != Operation::kLoss; }
  [[nodiscard]] bool has_loss() const { return operation != Operation::kJoint; }
  [[nodiscard]] bool is_fused() const { return operation == Operation::kFused; }
  [[nodiscard]] bool is_tdt() const { return !durations.empty(); }
  // Of a node's logits.
  [[nodiscard]] int width() const { return classes + static_cast<int>(durations.size()); }
  [[nodiscard]] int label_columns() const { return batch.row_extent - 1 + spare_labels; }
  [[nodiscard]] int64_t max_nodes() const { return bound ? batch.nodes() + *bound : 0; }
  [[nodiscard]] Shape node_shape(int64_t columns) const;
  [[nodiscard]] std::string describe() const;
};

// An utterance owns the packed rows [first, first + owned). The oracle lists only the nodes of
// sound utterances, this one's from `start`.
struct Place {
  int64_t first, owned, start;
  int frames, rows;  // 0 if faulty
  bool faulty;
};

std::vector<Place> place(const Case& c);

// A node tensor from the oracle's rows of `width` values.
Values spread(const Case& c, const Values& rows, int64_t width, double outside, double faulty);

}  // namespace fastattn::test::transducer
