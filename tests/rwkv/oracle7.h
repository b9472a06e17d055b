// RWKV-7's blocks by their plain formulas. `plain` is as in oracle.h.
#pragma once

#include "rwkv/oracle.h"

namespace fastattn::test::rwkv {

struct Shape7 {
  int channels = 48, heads = 2, size = 32;  // ffn7's inner width is heads * size too
  std::array<int, 4> ranks{16, 8, 24, 8};   // of w, a, g and v

  [[nodiscard]] int width() const { return heads * size; }
};

struct Pair {
  Values bias;
  Weights down, up;
};

// ffn7 has only the LayerNorm, x_k, key and value.
struct Block7 {
  bool att = true;
  Shape7 shape;
  Values ln_weight, ln_bias, x_r, x_w, x_k, x_v, x_a, x_g;
  Weights receptance, key, value, output;
  Pair w, a, g, v;
  Values k_k, k_a, r_k, ln_x_weight, ln_x_bias;
};

// `types` are those of key, value, receptance and output.
Block7 draw_block7(Random& random, bool att, const Shape7& shape, fastattn_dtype dtype,
                   const std::array<fastattn_dtype, 4>& types, fastattn_dtype scale_type);

struct State7 {
  Sums sx, wkv;
};

State7 draw_state(Random& random, const Sequences& batch, const Block7& block,
                  fastattn_dtype dtype);

struct Results7 {
  Sums out, v;
  State7 state;
};

// `v_first` is empty for a first layer.
Results7 apply(fastattn_dtype dtype, bool plain, const Sequences& batch, const Block7& block,
               const Values& x, const Values& v_first, const State7& state);

}  // namespace fastattn::test::rwkv
