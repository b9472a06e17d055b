// A block for a single token, on Hopper. Each launch sums all the inputs of its products, and takes
// in the LayerNorm before them or the activation or residual after them.
#pragma once

#include <initializer_list>
#include <span>

#include "rwkv/cuda.h"

namespace fastattn::rwkv {

// y = activation(x . weight)
struct TokenProduct {
  StridedMatrix x;  // a row; after a LayerNorm, the mixture's vector, or absent for z itself
  Weight weight;
  StridedMatrix y;  // a row
  Activation activation = Activation::kNone;
};

struct TokenStage {
  enum class Role : uint8_t { kFirst, kMiddle, kLast };
  static constexpr int32_t kMostInputs = 16384;

  Role role;
  // Every block of the first launch reads the shift state, so the last one writes it, from last_z.
  Shift shift;
  void* last_z;
  // The last launch gives y = scale * (shift.x + sigmoid(gate) * product).
  const float* gate = nullptr;  // optional
  float scale = 1;
};

void launch_token(const TokenStage& stage, std::span<const TokenProduct> products,
                  const Launch& launch);

class OneToken {
 public:
  // `shift` may have any count of tokens, and must outlive this.
  OneToken(Run& run, const Shift& shift);

  // A buffer of one row, if the call has any.
  [[nodiscard]] StridedMatrix take_row(fastattn_dtype dtype, int32_t columns);

  // Whether the call is being launched, and is one token with weights that suit the kernel.
  [[nodiscard]] bool takes(std::initializer_list<Weight> weights) const;

  // The operation's first kernel. It records the fault.
  void begin(std::span<const TokenProduct> products) const;
  void multiply(std::span<const TokenProduct> products) const;
  void finish(const StridedMatrix& x, const Weight& weight, const Tokens& out,
              const StridedMatrix& gate = {}, float scale = 1) const;

 private:
  void launch(const TokenStage& stage, std::span<const TokenProduct> products) const;

  Run& run_;
  const Shift& shift_;
  void* last_z_;
};

}  // namespace fastattn::rwkv
