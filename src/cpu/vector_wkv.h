// The WKV-4 recurrence and its derivative. Part of vector_body.h, whose rules apply.
#pragma once

#include <cstdint>

#include "cpu/vector_lanes.h"

namespace fastattn::cpu {
namespace {

struct WkvLanes {
  Floats aa, bb, pp;
};

WkvLanes load(const WkvRows& rows, int64_t at) {
  return {load(rows.aa + at), load(rows.bb + at), load(rows.pp + at)};
}

void store(const WkvRows& rows, int64_t at, const WkvLanes& lanes) {
  store(rows.aa + at, lanes.aa);
  store(rows.bb + at, lanes.bb);
  store(rows.pp + at, lanes.pp);
}

// The weights of the past and of this token, relative to the larger of their exponents.
struct Blend {
  Floats past, token, exponent;
};

Blend blend(Floats past, Floats token) {
  const Floats exponent = at_least(token, past);
  return {exp_nonpositive(past - exponent), exp_nonpositive(token - exponent), exponent};
}

void wkv_forward(const WkvSteps& steps, const WkvRows& state) {
  for (int t = 0; t < steps.k.rows; ++t) {
    for (int j = 0; j < steps.k.columns; j += kWidth) {
      const int64_t at = t * steps.k.stride + j;
      const Floats k = load(steps.k.data + at), v = load(steps.v.data + at);
      const WkvLanes s = load(state, j);
      if (steps.history.aa != nullptr) {
        store(steps.history, at, s);
      } else {
        const Blend now = blend(s.pp, load(steps.u + j) + k);
        store(steps.v.data + at, (now.past * s.aa + now.token * v) / (now.past * s.bb + now.token));
      }
      const Blend next = blend(s.pp + load(steps.w + j), k);
      store(state, j,
            {next.past * s.aa + next.token * v, next.past * s.bb + next.token, next.exponent});
    }
  }
}

// y does not change when pp rises and aa and bb shrink to match, so it adds nothing to g.pp.
void wkv_backward(const WkvSteps& steps, const float* dy, const WkvRows& gradient, float* dw,
                  float* du) {
  for (int j = 0; j < steps.k.columns; j += kWidth) {
    const Floats w = load(steps.w + j), u = load(steps.u + j);
    WkvLanes g = load(gradient, j);
    Floats w_sum{}, u_sum{};
    for (int t = steps.k.rows - 1; t >= 0; --t) {
      const int64_t at = t * steps.k.stride + j;
      const Floats k = load(steps.k.data + at), v = load(steps.v.data + at);
      const WkvLanes s = load(steps.history, at);
      const Blend now = blend(s.pp, u + k), next = blend(s.pp + w, k);
      const Floats divisor = now.past * s.bb + now.token;
      const Floats y = (now.past * s.aa + now.token * v) / divisor;
      const Floats share = load(dy + at) / divisor;
      // v - y, in a form that does not cancel when this token dominates.
      const Floats excess = now.past * (v * s.bb - s.aa) / divisor;
      const Floats bonus = share * now.token * excess;
      const auto past_wins = s.pp + w >= k;
      store(steps.k.data + at,
            bonus + next.token * (g.aa * v + g.bb) + (past_wins ? Floats{} : g.pp));
      store(steps.v.data + at, share * now.token + next.token * g.aa);
      g.pp = past_wins ? g.pp : Floats{};
      w_sum += next.past * (g.aa * s.aa + g.bb * s.bb) + g.pp;
      u_sum += bonus;
      g.aa = next.past * g.aa + share * now.past;
      g.bb = next.past * g.bb - share * now.past * y;
    }
    store(gradient, j, g);
    store(dw + j, w_sum);
    store(du + j, u_sum);
  }
}

}  // namespace
}  // namespace fastattn::cpu
