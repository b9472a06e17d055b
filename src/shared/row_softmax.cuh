// The softmax of one row by a team of threads, and its gradient. A row that fits in the team's
// registers is read once. Of a longer one, all but the last segment are read again, from L2.
#pragma once

#include <cstdint>

#include "shared/dropout.h"
#include "shared/row_access.cuh"

namespace fastattn {

// What a row shares with its gradient. A team without a row gets `exists` false.
struct RowCommon {
  static constexpr bool kWholeChunks = false;  // as in RowShare
  bool exists;
  int length;
  int64_t flat_index;  // of the first element, for dropout
  float scale;
  bool drops;  // dropout is enabled; a constant false removes its code
};

template <class T>
struct SoftmaxRow : RowCommon {
  int visible_end;
  RowView<const T> x, bias;
  RowView<const float> wide_bias;
  RowView<const uint8_t> mask;
  RowView<T> probabilities, out;
  RowView<uint8_t> kept;
};

template <class T>
struct SoftmaxGradientRow : RowCommon {
  RowView<const T> probabilities, dout;
  RowView<const uint8_t> kept;
  RowView<T> dx;
};

// A bit for each slot of a share, set for "keep".
template <int kChunks, bool kWhole>
__device__ __forceinline__ uint64_t draw_slots(const Dropout& dropout, int64_t flat_index,
                                               const RowShare<kChunks, kWhole>& share) {
  using Share = RowShare<kChunks, kWhole>;
  const PhiloxKey key = dropout.key();
  uint64_t slots = 0;
  // Where calls begin at the even lanes' chunks, two lanes use up a call, and each draws half.
  const int odd = cuda::lane_index() % 2;
  const bool paired =
      __all_sync(cuda::kAllLanes, (flat_index + share.chunk_start(0)) % 16 == 8 * odd);
  if (paired) {
#pragma unroll
    for (int c = 0; c < kChunks; c += 2) {
      const uint64_t index = flat_index + share.chunk_start(c + odd);
      const uint32_t own = decision_bits(dropout.decide(key, flat_counter(index / 16)));
      const uint32_t other = __shfl_xor_sync(cuda::kAllLanes, own, 1);
      slots |= uint64_t{__byte_perm(own, other, odd != 0 ? 0x2215 : 0x2240)} << 8 * c;
    }
  }
#pragma unroll 1
  for (int group = paired ? kChunks : 0; group < Share::kGroups; ++group) {
    if (share.position(group) == Share::kNowhere) continue;
    const uint64_t index = flat_index + share.position(group);
    const int first = static_cast<int>(index % 16), count = Share::slots_in(group);
    uint32_t bits = 0;
#pragma unroll 1
    for (int call = 0; 16 * call < first + count; ++call) {
      bits |= decision_bits(dropout.decide(key, flat_counter(index / 16 + call))) << 16 * call;
    }
    slots |= uint64_t{bits >> first & ((1U << count) - 1)} << Share::first_slot(group);
  }
  return slots;
}

// s = scale * x + bias, with -inf for what is hidden or does not exist. meanwhile() runs under the
// loads.
template <class Row, class Share, class Meanwhile>
__device__ __forceinline__ void read_scores(const Row& row, const Share& share,
                                            float (&s)[Share::kSlots], const Meanwhile& meanwhile) {
  const int end = row.visible_end;
  const auto each_slot = [](const auto& body) {
#pragma unroll
    for (int slot = 0; slot < Share::kSlots; ++slot) body(slot);
  };
  const auto x = share.load(row.x, end);
  if (row.bias) {
    const auto bias = share.load(row.bias, end);
    meanwhile();
    each_slot([&](int slot) { s[slot] = fmaf(x.get(slot), row.scale, bias.get(slot)); });
  } else {
    meanwhile();
    each_slot([&](int slot) { s[slot] = x.get(slot) * row.scale; });
  }
  if (row.wide_bias) {
    const auto bias = share.load(row.wide_bias, end);
    each_slot([&](int slot) { s[slot] += bias.get(slot); });
  }
  if (row.mask) {
    const auto mask = share.load(row.mask, end);
    each_slot([&](int slot) { s[slot] = mask.get(slot) == 0 ? -cuda::kInfinity : s[slot]; });
  }
#pragma unroll
  for (int group = 0; group < Share::kGroups; ++group) {
    const int visible = end - share.position(group);
    if (visible >= Share::slots_in(group)) continue;
#pragma unroll
    for (int i = 0; i < Share::slots_in(group); ++i) {
      if (i >= visible) s[Share::first_slot(group) + i] = -cuda::kInfinity;
    }
  }
}

// A Team whose row is part of a longer one. Its reductions cover all the parts, unless it is there
// only to sum its own, and then it writes nothing.
template <class RowTeam>
concept SharesRow = requires(const RowTeam& team) { team.only_sums(); };

template <int kChunks, class Row, class RowTeam>
__device__ __forceinline__ void softmax_row(const RowTeam& team, const Row& row,
                                            const Dropout& dropout) {
  using Share = RowShare<kChunks, Row::kWholeChunks>;
  using cuda::kInfinity;
  const auto weight = [](float score, float peak) {
    return cuda::fast_exp2((score - (peak == -kInfinity ? 0.0F : peak)) * cuda::kLog2E);
  };
  const int last = Share::segments(team, row.length) - 1;
  const int lead = row.probabilities ? row.probabilities.lead() : row.out.lead();
  float peak = -kInfinity, total = 0;  // this thread's, and after step `last` the row's

  // Up the segments to sum, then back down to write.
#pragma unroll 1
  for (int step = 0; step <= 2 * last; ++step) {
    const Share share(team, row.exists ? row.length : 0, lead, last - abs(step - last));
    uint64_t kept = ~uint64_t{0};
    float s[Share::kSlots];
    read_scores(row, share, s, [&] {
      if (row.drops && step >= last) kept = draw_slots(dropout, row.flat_index, share);
    });
    if (step <= last) {
      float top = peak;
#pragma unroll
      for (const float score : s) top = fmaxf(top, score);
      if (step == last) top = team.max(top);
      total *= weight(peak, top);
      peak = top;
    }
    float sums[2] = {};
#pragma unroll
    for (int slot = 0; slot < Share::kSlots; ++slot) {
      s[slot] = weight(s[slot], peak);
      sums[slot % 2] += s[slot];
    }
    if (step <= last) total += sums[0] + sums[1];
    if (step < last) continue;
    if (step == last) total = team.sum(total);
    if constexpr (SharesRow<RowTeam>) {
      if (team.only_sums()) return;
    }

    const float inverse = total == 0 ? 0.0F : cuda::fast_reciprocal(total);
    if (isnan(total)) {
      // Every visible entry becomes NaN, also where its weight has vanished; hidden ones stay 0.
      read_scores(row, share, s, [] {});
#pragma unroll
      for (float& value : s) value = value == -kInfinity ? 0.0F : total;
    } else {
#pragma unroll
      for (float& value : s) value *= inverse;
    }
    const auto is_kept = [&](int slot) { return (kept >> slot & 1) != 0; };
    if (row.probabilities) share.write(row.probabilities, [&](int slot) { return s[slot]; });
    if (row.kept) share.write(row.kept, is_kept);
    if (!row.out) continue;
    if (row.drops) {
#pragma unroll
      for (int slot = 0; slot < Share::kSlots; ++slot) {
        s[slot] = (is_kept(slot) ? s[slot] : 0.0F) * dropout.keep_scale;
      }
    }
    share.write(row.out, [&](int slot) { return s[slot]; });
  }
}

template <int kChunks, class Row, class RowTeam>
__device__ __forceinline__ void softmax_gradient_row(const RowTeam& team, const Row& row,
                                                     const Dropout& dropout) {
  using Share = RowShare<kChunks, Row::kWholeChunks>;
  const int last = Share::segments(team, row.length) - 1;
  const float scale = row.scale * dropout.keep_scale;
  float mean = 0;
#pragma unroll 1
  for (int step = 0; step <= 2 * last; ++step) {
    const Share share(team, row.exists ? row.length : 0, row.dx.lead(), last - abs(step - last));
    const auto weights = share.load(row.probabilities, row.length);
    const auto dout = share.load(row.dout, row.length);
    uint64_t kept = ~uint64_t{0};
    if (row.kept) {
      const auto stored = share.load(row.kept, row.length);
#pragma unroll
      for (int slot = 0; slot < Share::kSlots; ++slot) {
        if (stored.get(slot) == 0) kept &= ~(uint64_t{1} << slot);
      }
    } else if (row.drops) {
      kept = draw_slots(dropout, row.flat_index, share);
    }
    float p[Share::kSlots], u[Share::kSlots];
#pragma unroll
    for (int slot = 0; slot < Share::kSlots; ++slot) {
      p[slot] = weights.get(slot);
      u[slot] = (kept >> slot & 1) != 0 && p[slot] != 0 ? dout.get(slot) : 0.0F;
    }
    if (step <= last) {
      float sum = 0;
#pragma unroll
      for (int slot = 0; slot < Share::kSlots; ++slot) sum = fmaf(p[slot], u[slot], sum);
      mean += sum;
    }
    if (step < last) continue;
    if (step == last) mean = team.sum(mean);
    if constexpr (SharesRow<RowTeam>) {
      if (team.only_sums()) return;
    }
    share.write(row.dx,
                [&](int slot) { return p[slot] == 0 ? 0.0F : scale * p[slot] * (u[slot] - mean); });
  }
}

}  // namespace fastattn
