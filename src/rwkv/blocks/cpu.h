// What the blocks of every version share on the CPU. Their intermediates are fp32, with a row for
// each token within a length.
#pragma once

#include <utility>

#include "rwkv/cpu.h"

namespace fastattn::rwkv {

// LayerNorm, in place.
void normalize(float* x, int count, const float* weight, const float* bias, float epsilon);
void round_to(fastattn_dtype dtype, float* x, int count);
// x = relu(x)^2
void square_positive(const Scratch& x, int threads);

// The start and the end of a block. Construction computes z and reads the shift state.
class Block {
 public:
  template <class ShiftType>
  Block(const ShiftType& shift, int threads)
      : members(shift.batch),
        z(members.rows(), shift.channels),
        shift_(shift),
        threads_(threads),
        before_(members.count(), shift.channels) {
    const Scratch weight(shift.ln_weight, shift.channels), bias(shift.ln_bias, shift.channels);
    for_each_row(z.tile, threads, [&](int row) {
      cpu::load(z.row(row), members.token_of(shift.x, row));
      normalize(z[row], shift.channels, weight[0], bias[0], kLayerNormEpsilon);
      round_to(shift.x.dtype, z[row], shift.channels);
    });
    if (shift.state_in.data == nullptr) return;
    for (int b = 0; b < members.count(); ++b) {
      const int row = members[b].state_row;
      if (row >= 0) cpu::load(before_.row(b), shift.state_in.from(row, 0));
    }
  }

  // mix(mixes[index]) . weight
  [[nodiscard]] Scratch project_mix(int index, const Weight& weight) const {
    const Scratch mix(shift_.mixes[index], shift_.channels), mixed(z.tile.rows, shift_.channels);
    for_each_row(z.tile, threads_, [&](int row) {
      const int b = members.owner(row);
      const float *now = z[row], *past = row == members.start(b) ? before_[b] : z[row - 1];
      if (shift_.weighs_past) std::swap(now, past);
      const float* share = mix[0];
      float* result = mixed[row];
      for (int j = 0; j < shift_.channels; ++j) {
        result[j] = now[j] * share[j] + past[j] * (1 - share[j]);
      }
    });
    return project(mixed, weight, threads_);
  }

  // Writes out = scale (x + change), z and the shift state, then throws the first fault.
  void finish(const Tokens& out, const Scratch& change, float scale) const {
    for (int b = 0; shift_.state_out.data != nullptr && b < members.count(); ++b) {
      const Member& member = members[b];
      if (member.state_row < 0) continue;
      cpu::store(shift_.state_out.from(member.state_row, 0),
                 member.length > 0 ? z.row(members.start(b + 1) - 1) : before_.row(b));
    }
    for_each_row(z.tile, threads_, [&](int row) {
      const cpu::Tile values = z.row(row);
      if (shift_.z.data != nullptr) cpu::store(members.token_of(shift_.z, row), values);
      cpu::load(values, members.token_of(shift_.x, row));
      cpu::vector_kernels().scale_and_add(values.data, values.columns, 1, change[row]);
      if (scale != 1) cpu::multiply(values, scale);
      cpu::store(members.token_of(out, row), values);
    });
    members.fill_gaps(out, shift_.channels, threads_);
    members.fill_gaps(shift_.z, shift_.channels, threads_);
    members.report_fault();
  }

  const Members members;
  const Scratch z;

 private:
  const Norm& shift_;
  int threads_;
  Scratch before_;  // each sequence's z[-1]
};

}  // namespace fastattn::rwkv
