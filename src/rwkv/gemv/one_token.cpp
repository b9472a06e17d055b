#include "rwkv/gemv/one_token.h"

#include <algorithm>

#include "rwkv/gemv/linear.h"

namespace fastattn::rwkv {
namespace {

// Whether a vector, if present, is aligned float32.
bool is_chunked(const StridedMatrix& vector) {
  return vector.data == nullptr ||
         (vector.dtype == FASTATTN_DTYPE_FLOAT32 && has_chunks(vector.transposed(), 1));
}

bool suits_token(fastattn_dtype dtype, const Weight& weight) {
  if (weight.inputs == 0 || weight.inputs > TokenStage::kMostInputs || weight.inputs % 8 != 0 ||
      weight.outputs == 0 || !suits_split_k({nullptr, dtype, 0, 0, 1}, weight, 1))
    return false;
  return !weight.quantized() ||
         (is_input_major(weight) && is_chunked(weight.ry) && is_chunked(weight.my));
}

}  // namespace

OneToken::OneToken(Run& run, const Shift& shift)
    : run_(run), shift_(shift), last_z_(take_row(shift.x.dtype, shift.channels).data) {}

StridedMatrix OneToken::take_row(fastattn_dtype dtype, int32_t columns) {
  return take_rows(run_, dtype, std::min(shift_.batch.rows(), 1), columns);
}

bool OneToken::takes(std::initializer_list<Weight> weights) const {
  const Shift& p = shift_;
  return run_.launch != nullptr && run_.allowed.has(kTma) && p.batch.rows() == 1 &&
         p.z.data == nullptr && has_chunks(p.x) && has_chunks(as_tokens(p.state_in, 1)) &&
         is_chunked(p.ln_weight) && is_chunked(p.ln_bias) &&
         std::ranges::all_of(p.mixes, is_chunked) &&
         std::ranges::all_of(weights, [&](const Weight& w) { return suits_token(p.x.dtype, w); });
}

void OneToken::begin(std::span<const TokenProduct> products) const {
  launch({TokenStage::Role::kFirst, shift_, last_z_}, products);
}

void OneToken::multiply(std::span<const TokenProduct> products) const {
  launch({TokenStage::Role::kMiddle, shift_, last_z_}, products);
}

void OneToken::finish(const StridedMatrix& x, const Weight& weight, const Tokens& out,
                      const StridedMatrix& gate, float scale) const {
  const TokenProduct product{x, weight, {out.data, out.dtype, 0, 0, out.channel_stride}};
  launch({TokenStage::Role::kLast, shift_, last_z_, static_cast<const float*>(gate.data), scale},
         {&product, 1});
}

void OneToken::launch([[maybe_unused]] const TokenStage& stage,
                      [[maybe_unused]] std::span<const TokenProduct> products) const {
#if FASTATTN_HAS_SM90
  launch_token(stage, products, *run_.launch);
#endif
}

}  // namespace fastattn::rwkv
