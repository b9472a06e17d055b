// The description of one call of the delta rule, and what follows from it.
#pragma once

#include "delta/call.h"

namespace fastattn::test::delta {

using wkv::StateStorage;

enum class Gate : uint8_t { kNone, kPerHead, kPerChannel };
inline constexpr std::array kGates{Gate::kNone, Gate::kPerHead, Gate::kPerChannel};

enum class Decay : uint8_t {
  kSlow,   // a memory of about 50 tokens
  kModel,  // logsigmoid of a normal number
  kLevel,  // within a tenth of Rule::level
  kRare,   // slow, but now and then a token forgets nearly or exactly everything
  kMixed,  // each value is from any range, from d = 1 to d = 0
};

// How the streams lie in memory.
enum class Storage : uint8_t {
  kContiguous,
  kHeadMajor,
  kUnlike,      // aligned, but no two have the same strides
  kMisaligned,  // this and the next are beyond vector loads
  kStrided,     // channels are not adjacent
};

// What each sequence's first token shares with all the others.
enum class Repeats : uint8_t { kNothing, kKeys, kTokens };

struct Rule {
  using Forward = fastattn_recurrence_delta_rule_forward_args;
  using Backward = fastattn_recurrence_delta_rule_backward_args;
  static constexpr Functions<Forward> kForward FASTATTN_FUNCTIONS(recurrence_delta_rule_forward);
  static constexpr Functions<Backward> kBackward FASTATTN_FUNCTIONS(recurrence_delta_rule_backward);

  fastattn_dtype dtype = kBfloat;
  int keys = 64, values = keys;  // K and V
  int key_heads = 2, group = 1;
  Batch batch;
  Lengths slots;
  Carry carry = Carry::kBoth;
  Gate gate = Gate::kPerHead;
  Decay decay = Decay::kSlow;
  double level = 0;
  std::optional<double> beta;  // else a sigmoid, stretched to `most_beta`
  double most_beta = 1;
  bool float_decay = false, float_beta = false;  // stored as float32 in any plan
  bool normalize = true;                         // else k has about length 1 as it is
  std::optional<double> scale;
  Repeats repeats = Repeats::kNothing;
  double noise = 0;      // relative, of what repeats
  double magnitude = 1;  // of q and k
  std::vector<wkv::Growth> growths;
  uint64_t seed = 1;

  Storage storage = Storage::kContiguous;
  StateStorage state_storage = StateStorage::kContiguous;
  bool pooled = false;

  [[nodiscard]] int heads() const { return key_heads * group; }
  [[nodiscard]] int decays() const { return gate == Gate::kPerChannel ? keys : 1; }
  [[nodiscard]] Setup setup() const { return {dtype, batch, slots, carry, pooled}; }
  [[nodiscard]] std::vector<Port> ports() const;
  [[nodiscard]] std::string describe() const;
  void bind(const Memory& memory, Forward& forward, Backward& backward) const;
  // A line unless `kernel` is the one that the backend should choose.
  [[nodiscard]] std::string kernel_error(fastattn_backend backend, bool backward,
                                         const std::string& kernel) const;

  // Streams hold NaN wherever no token is, and a state or a decay that the case lacks holds zeros.
  [[nodiscard]] Named<Values> draw() const;
  // In float64.
  [[nodiscard]] Reference solve(Named<Values> inputs) const;
  [[nodiscard]] Reference solve() const { return solve(draw()); }
};

using Rules = std::vector<Rule>;

// Each case with each of the gates.
Rules with_gates(const Rules& cases,
                 std::initializer_list<Gate> gates = {Gate::kPerHead, Gate::kPerChannel});

}  // namespace fastattn::test::delta
