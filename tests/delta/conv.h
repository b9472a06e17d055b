// The description of one call of the short convolution, and what follows from it.
#pragma once

#include "delta/call.h"

namespace fastattn::test::delta {

// How a stream or a state lies in memory.
enum class Order : uint8_t { kChannels, kTokens, kPadded, kMisaligned, kStrided };

struct Conv {
  using Forward = fastattn_recurrence_short_conv_forward_args;
  using Backward = fastattn_recurrence_short_conv_backward_args;
  static constexpr Functions<Forward> kForward FASTATTN_FUNCTIONS(recurrence_short_conv_forward);
  static constexpr Functions<Backward> kBackward FASTATTN_FUNCTIONS(recurrence_short_conv_backward);

  fastattn_dtype dtype = kBfloat;
  int channels = 40, taps = 4;
  Batch batch;
  Lengths slots;
  Carry carry = Carry::kBoth;
  bool silu = true, bias = true;
  bool float_filter = false, tap_major = false;  // how the weights are stored
  Order inputs = Order::kChannels, outputs = inputs, states = Order::kChannels;
  bool pooled = false;
  uint64_t seed = 1;

  [[nodiscard]] Setup setup() const { return {dtype, batch, slots, carry, pooled}; }
  [[nodiscard]] std::vector<Port> ports() const;
  [[nodiscard]] std::string describe() const;
  void bind(const Memory& memory, Forward& forward, Backward& backward) const;
  [[nodiscard]] std::string kernel_error(fastattn_backend backend, bool backward,
                                         const std::string& kernel) const;

  // Streams hold NaN wherever no token is, and a state or a bias that the case lacks holds zeros.
  [[nodiscard]] Named<Values> draw() const;
  // In float64.
  [[nodiscard]] Reference solve(Named<Values> given) const;
  [[nodiscard]] Reference solve() const { return solve(draw()); }
};

using Convs = std::vector<Conv>;

}  // namespace fastattn::test::delta
