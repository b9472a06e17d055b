// RWKV-4 by its plain formulas. With `plain`, intermediates are rounded as the accuracy rule says.
#pragma once

#include <array>

#include "support/accuracy.h"
#include "support/batch.h"

namespace fastattn::test::rwkv {

inline constexpr fastattn_dtype kByte = FASTATTN_DTYPE_UINT8;
inline constexpr fastattn_dtype kPlanType = FASTATTN_DTYPE_ABSENT;  // stands for a case's dtype
inline constexpr double kFreshExponent = -1e30F;

inline fastattn_dtype resolve(fastattn_dtype type, fastattn_dtype plan) {
  return type == kPlanType ? plan : type;
}

// Which of the state's tensors a call is given.
enum class Carry : uint8_t { kSeparate, kInPlace, kInputOnly, kOutputOnly, kNone };

struct Sequences {
  int count = 1, tokens = 1;
  Lengths lengths, slots;  // either may be empty
  Carry carry = Carry::kSeparate;

  [[nodiscard]] bool pooled() const { return !slots.empty(); }
  [[nodiscard]] bool fresh() const { return !pooled() && carry >= Carry::kOutputOnly; }
  [[nodiscard]] int64_t state_rows() const { return pooled() ? count + 2 : count; }
  [[nodiscard]] int64_t row(int b) const { return pooled() ? slots[b] : b; }
  [[nodiscard]] bool faulty(int b) const;
  [[nodiscard]] bool faulty() const;
  [[nodiscard]] int length(int b) const;  // the tokens that count
  [[nodiscard]] std::string describe() const;
  // In [B, T, any], sets the other tokens to `idle`, or those of faulty sequences to `bad`.
  void pad(Values& values, double idle, double bad) const;
};

Sequences draw_sequences(Random& random, int longest);

// Values, and the sums of their terms' magnitudes.
struct Sums {
  Values values, terms;

  Sums() = default;
  explicit Sums(const Values& given) : values(given), terms(given.size()) {}
};

Expected judge(fastattn_dtype dtype, const Sums& exact, const Sums& plain,
               double factor = kResultFactor);

using WkvState = std::array<Sums, 3>;  // aa, bb and pp, or their gradients

WkvState draw_state(Random& random, const Sequences& batch, int channels);
Values draw_decays(Random& random, int channels);

struct WkvInputs {
  Values w, u, k, v, dy;
  WkvState state, dstate;

  [[nodiscard]] bool backward() const { return !dstate[0].values.empty(); }
};

struct WkvResults {
  Sums y, dk, dv, dw, du;
  WkvState state, dstate;
};

WkvResults wkv(fastattn_dtype dtype, bool plain, const Sequences& batch, const WkvInputs& in);

struct Weights {
  int inputs = 0, outputs = 0;
  fastattn_dtype dtype = kByte, scale_type = kFloat;
  Values source, stored, mx, rx, my, ry;  // `source` is what was quantised
};

Weights quantize(const Values& source, int inputs, int outputs, fastattn_dtype scale_type);
Weights draw_weights(Random& random, int inputs, int outputs, fastattn_dtype dtype,
                     fastattn_dtype scale_type, double gain = 1);
// x [rows, inputs] . weights. The result is not rounded.
Sums product(fastattn_dtype dtype, bool plain, const Values& x, const Weights& weights);

double sigmoid(double value);
Sums layer_norm(const Values& weight, const Values& bias, const Values& x);
// Gives each token's predecessor, and moves the state on.
Values shift_tokens(const Sequences& batch, const Sums& z, int64_t channels, Sums& sx);

enum class Kind : uint8_t { kAtt, kFfn, kHead };

struct Block {
  Kind kind = Kind::kAtt;
  fastattn_dtype vector_type = kFloat;
  Values ln_weight, ln_bias, w, u;
  std::array<Values, 3> mixes;    // k, v, r
  std::vector<Weights> matrices;  // key, value, receptance and output, as far as the kind has them
  double scale = 1;
};

// `gain` scales the matrix that writes to the residual stream.
Block draw_block(Random& random, Kind kind, int channels, int width,
                 const std::array<fastattn_dtype, 4>& types, fastattn_dtype vector_type,
                 double gain = 1);

struct BlockState {
  Sums sx;
  WkvState wkv;
};

BlockState draw_state(Random& random, const Sequences& batch, const Block& block,
                      fastattn_dtype dtype);

struct BlockResults {
  Sums out, z;
  BlockState state;
};

BlockResults apply(fastattn_dtype dtype, bool plain, const Sequences& batch, const Block& block,
                   const Values& x, const BlockState& state);

}  // namespace fastattn::test::rwkv
