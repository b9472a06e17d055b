// Rotary on the CPU: a task is a run of tokens.
#include "attention/rotary/cpu.h"

#include <algorithm>

#include "core/error.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

constexpr int64_t kTaskTokens = 16;

template <class Element>
void copy_as(const cpu::Matrix& to, const cpu::Matrix& from, int heads, int channels) {
  for (int head = 0; head < heads; ++head) {
    const auto* source = static_cast<const Element*>(from.data) + from.from(head, 0).offset;
    auto* destination = static_cast<Element*>(to.data) + to.from(head, 0).offset;
    if (from.column_stride == 1 && to.column_stride == 1) {
      std::copy_n(source, channels, destination);
      continue;
    }
    for (int d = 0; d < channels; ++d) {
      destination[d * to.column_stride] = source[d * from.column_stride];
    }
  }
}

}  // namespace

void copy_heads(const cpu::Matrix& to, const cpu::Matrix& from, int heads, int channels) {
  if (channels == 0) return;
  (is_16_bit_float(to.dtype) ? copy_as<uint16_t> : copy_as<uint32_t>)(to, from, heads, channels);
}

Rotator::Rotator(const Rotation& rotation, int head_dim)
    : rotation_(rotation),
      head_dim_(head_dim),
      cos_(1, rotation.pairs),
      sin_(1, rotation.pairs),
      head_(1, 2 * rotation.pairs) {}

void Rotator::move_to(int64_t position) {
  if (rotation_.pairs == 0) return;
  if (!rotation_.positions.allows(position)) {
    cpu::fill(cos_.tile, cpu::kNan);
    return;
  }
  cpu::load(cos_.tile, rotation_.cos.from(position, 0));
  cpu::load(sin_.tile, rotation_.sin.from(position, 0));
  if (rotation_.inverse) cpu::multiply(sin_.tile, -1);
}

void Rotator::rotate(const cpu::Matrix& to, const cpu::Matrix& from, int heads) const {
  const int64_t pairs = rotation_.pairs;
  const float *cos = cos_[0], *sin = sin_[0];
  float* x = head_[0];
  for (int head = 0; pairs > 0 && head < heads; ++head) {
    cpu::load(head_.tile, from.from(head, 0));
    if (rotation_.interleaved) {
      for (int64_t c = 0; c < pairs; ++c) rotate_pair(x[2 * c], x[2 * c + 1], cos[c], sin[c]);
    } else {
      for (int64_t c = 0; c < pairs; ++c) rotate_pair(x[c], x[c + pairs], cos[c], sin[c]);
    }
    cpu::store(to.from(head, 0), head_.tile);
  }
  if (to.data == from.data) return;
  copy_heads(to.from(0, 2 * pairs), from.from(0, 2 * pairs), heads,
             head_dim_ - 2 * rotation_.pairs);
}

void rotary_cpu(const RotaryProblem& p, const Launch& launch) {
  const int64_t count = p.heads > 0 ? int64_t{p.batch} * p.tokens : 0;
  cpu::parallel_for(
      launch.parallelism, ceil_div(count, kTaskTokens),
      [&] { return Rotator(p.rotation, p.head_dim); },
      [&](Rotator& rotator, int64_t task) {
        for (int64_t i = task * kTaskTokens; i < std::min((task + 1) * kTaskTokens, count); ++i) {
          const auto batch = static_cast<int>(i / p.tokens), token = static_cast<int>(i % p.tokens);
          rotator.move_to(p.rotation.position(batch, token));
          rotator.rotate(heads_of(p.out, p.dtype, batch, token),
                         heads_of(p.x, p.dtype, batch, token), p.heads);
        }
      });
  const Indices& positions = p.rotation.positions;
  for (int batch = 0; positions.data != nullptr && batch < p.batch; ++batch) {
    for (int token = 0; token < p.tokens; ++token) {
      if (positions.allows(positions.at(batch, token))) continue;
      fail(FASTATTN_ERROR_BAD_DATA, describe(positions.fault(batch, token)));
    }
  }
}

}  // namespace fastattn::attention
