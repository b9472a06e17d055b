// The rules that RWKV's operations share.
#pragma once

#include <array>

#include "core/arguments.h"
#include "core/batch_check.h"
#include "core/tensor.h"
#include "rwkv/check.h"

namespace fastattn::rwkv {

inline constexpr int64_t kAny = -1;

inline int32_t extent_of(const Operand& tensor, int axis) {
  return limited(tensor.extent(axis), kMaxTokens, tensor.name(), "entries on an axis");
}

// [B, T, C] or [B, C].
inline Tokens tokens_of(const Operand& tensor) {
  if (!tensor) return {};
  return {tensor.data(), tensor.tensor().dtype, tensor.stride(0),
          tensor.rank() == 3 ? tensor.stride(1) : 0, tensor.stride(tensor.rank() - 1)};
}

struct Named {
  const char* name;
  const fastattn_tensor& tensor;
};

// A matrix argument, and the names of its five tensors.
struct MatrixArgument {
  const char* name;
  const fastattn_rwkv_matrix* given;
  std::array<const char*, 5> fields;
};

#define FASTATTN_MATRIX(args, field)                                                    \
  MatrixArgument {                                                                      \
    #field, (args).field,                                                               \
        {#field "->weight", #field "->mx", #field "->rx", #field "->my", #field "->ry"} \
  }

// The checks of one call. activations() sets the batch, which the state's checks need.
class Checker {
 public:
  Checker(const Desc& desc, Operands& operands) : dtype_(desc.dtype), operands_(operands) {}

  [[nodiscard]] const Batch& batch() const { return batch_; }

  Operand activations(Named given, int rank) {
    const Operand x = operands_.add(given.name, given.tensor, Access::kRead);
    x.require_dtype({dtype_});
    x.require_rank(rank, rank == 3 ? "[B, T, C]" : "[B, C]");
    batch_ = {extent_of(x, 0), rank == 3 ? extent_of(x, 1) : 1};
    limited(int64_t{batch_.count} * batch_.tokens, kMaxHeadRows, given.name, "tokens");
    return x;
  }

  Tokens like(Named given, Access access, const Operand& model,
              const fastattn_tensor* in_place_of = nullptr) {
    const Operand tensor = operands_.add(given.name, given.tensor, access, in_place_of);
    tensor.require_like(model);
    return tokens_of(tensor);
  }

  // For a call that checks its activations itself.
  void set_batch(const Batch& batch) { batch_ = batch; }

  // `pool` is an output state, which gives the count of slots.
  void members(const fastattn_tensor& lengths, const fastattn_tensor& slots, Named pool) {
    const auto table = [&](const char* name, const fastattn_tensor& tensor) {
      const Operand values = operands_.add_optional(name, tensor, Access::kRead);
      values.require_dtype({FASTATTN_DTYPE_INT32});
      values.require_shape({batch_.count}, "[B]");
      return strided_of<const int32_t>(values);
    };
    batch_.lengths = table(batch_.lengths_name = "lengths", lengths);
    batch_.slots = table(batch_.slots_name = "slots", slots);
    if (batch_.slots.data != nullptr) batch_.pool_rows = extent_of({pool.name, pool.tensor}, 0);
  }

  // One tensor of the state, before and after.
  std::array<StridedMatrix, 2> state(Named before, Named after, fastattn_dtype dtype,
                                     int32_t channels) {
    const Operand in = operands_.add_optional(before.name, before.tensor, Access::kRead);
    const Operand out =
        operands_.add_optional(after.name, after.tensor, Access::kWrite, &before.tensor);
    const bool pooled = batch_.slots.data != nullptr;
    if (pooled) in.require_absent("with slots the output states are the pools");
    if (pooled && !out) refuse(after.name, " is required, as the pool that slots refers to");
    for (const Operand& tensor : {in, out}) {
      tensor.require_dtype({dtype});
      tensor.require_shape({pooled ? batch_.pool_rows : batch_.count, channels},
                           pooled ? "[S, C]" : "[B, C]");
    }
    return {matrix_of(pooled ? out : in), matrix_of(out)};
  }

  std::array<WkvState, 2> wkv_state(const std::array<Named, 3>& before,
                                    const std::array<Named, 3>& after, int32_t channels) {
    const auto part = [&](int i) {
      for (const auto* names : {&before, &after}) {
        const Named &first = (*names)[0], &own = (*names)[i];
        if ((first.tensor.dtype == FASTATTN_DTYPE_ABSENT) !=
            (own.tensor.dtype == FASTATTN_DTYPE_ABSENT)) {
          refuse(first.name, " and ", own.name, " must be given together");
        }
      }
      return state(before[i], after[i], FASTATTN_DTYPE_FLOAT32, channels);
    };
    const auto aa = part(0), bb = part(1), pp = part(2);
    return {{{aa[0], bb[0], pp[0]}, {aa[1], bb[1], pp[1]}}};
  }

  template <class T>
  Strided<T> float_vector(Named given, int32_t channels) {
    const Operand vector = operands_.add(given.name, given.tensor,
                                         std::is_const_v<T> ? Access::kRead : Access::kWrite);
    vector.require_dtype({FASTATTN_DTYPE_FLOAT32});
    vector.require_shape({channels}, "[C]");
    return strided_of<T>(vector);
  }

  template <class Args>
  Recurrence recurrence(const Args& args, const std::array<Named, 3>& after, int32_t channels) {
    const auto [in, out] =
        wkv_state({{{"aa", args.aa}, {"bb", args.bb}, {"pp", args.pp}}}, after, channels);
    return {channels, float_vector<const float>({"w", args.w}, channels),
            float_vector<const float>({"u", args.u}, channels), in, out};
  }

  // Of the plan's type or FLOAT32.
  Operand plain_or_wide(Named given, Access access, std::initializer_list<int64_t> shape,
                        const char* layout) {
    const Operand tensor = operands_.add(given.name, given.tensor, access);
    tensor.require_dtype({dtype_, FASTATTN_DTYPE_FLOAT32});
    tensor.require_shape(shape, layout);
    return tensor;
  }

  // `outputs` may be kAny.
  Weight matrix(const MatrixArgument& argument, int64_t inputs, int64_t outputs,
                Access access = Access::kRead) {
    const fastattn_rwkv_matrix& given = operands_.keep(load(argument.given, argument.name));
    const Operand weight = operands_.add(argument.fields[0], given.weight, access);
    weight.require_dtype({FASTATTN_DTYPE_FLOAT16, FASTATTN_DTYPE_BFLOAT16, FASTATTN_DTYPE_FLOAT32,
                          FASTATTN_DTYPE_UINT8});
    weight.require_rank(2, "[in, out]");
    weight.require_shape({inputs, outputs == kAny ? weight.extent(1) : outputs}, "[in, out]");
    Weight result{extent_of(weight, 0), extent_of(weight, 1), matrix_of(weight), {}, {}, {}, {}};
    const auto scale = [&](int field, const fastattn_tensor& tensor,
                           bool by_output) -> StridedMatrix {
      const char* name = argument.fields[field];
      if (!result.quantized()) {
        operands_.add_optional(name, tensor, access)
            .require_absent("only uint8 weights have scales");
        return {};
      }
      const Operand vector =
          plain_or_wide({name, tensor}, access, {by_output ? result.outputs : result.inputs},
                        by_output ? "[out]" : "[in]");
      vector.require_dtype({given.mx.dtype});
      return matrix_of(vector);
    };
    result.mx = scale(1, given.mx, true);
    result.rx = scale(2, given.rx, true);
    result.my = scale(3, given.my, false);
    result.ry = scale(4, given.ry, false);
    return result;
  }

  Weight uint8_matrix(const MatrixArgument& argument, int64_t inputs, int64_t outputs,
                      Access access) {
    const fastattn_rwkv_matrix given = load(argument.given, argument.name);
    Operand(argument.fields[0], given.weight).require_dtype({FASTATTN_DTYPE_UINT8});
    return matrix(argument, inputs, outputs, access);
  }

  template <class Args>
  Shift layer_norm(const Args& args, const Operand& x) {
    Shift shift{};
    shift.batch = batch_;
    shift.channels = extent_of(x, x.rank() - 1);
    shift.x = tokens_of(x);
    shift.ln_weight = vector({"ln_weight", args.ln_weight}, shift.channels);
    shift.ln_bias = vector({"ln_bias", args.ln_bias}, shift.channels);
    return shift;
  }

  // The inner activations live in the workspace, whose size must not overflow.
  void limit_inner(const Weight& key) const {
    if (int64_t{batch_.count} * batch_.tokens * key.outputs <= kMaxBytes) return;
    fail(FASTATTN_ERROR_UNSUPPORTED, "key has ", key.outputs, " outputs for each of ",
         int64_t{batch_.count} * batch_.tokens, " tokens, which is too large to address");
  }

  // What att and ffn share. Sets `out`.
  template <class Args>
  Shift block(const Args& args, int rank, std::initializer_list<Named> mixes, Tokens& out) {
    const Operand x = activations({"x", args.x}, rank);
    members(args.lengths, args.slots, {"sx_out", args.sx_out});
    Shift shift = layer_norm(args, x);
    out = like({"out", args.out}, Access::kWrite, x, &args.x);
    const Operand z = operands_.add_optional("z", args.z, Access::kWrite);
    z.require_like(x);
    shift.z = tokens_of(z);
    for (const Named& mix : mixes) shift.mixes[shift.mix_count++] = vector(mix, shift.channels);
    const auto [before, after] =
        state({"sx", args.sx}, {"sx_out", args.sx_out}, dtype_, shift.channels);
    shift.state_in = before;
    shift.state_out = after;
    return shift;
  }

 private:
  StridedMatrix vector(Named given, int32_t channels) {
    return matrix_of(plain_or_wide(given, Access::kRead, {channels}, "[C]"));
  }

  fastattn_dtype dtype_;
  Operands& operands_;
  Batch batch_{};
};

}  // namespace fastattn::rwkv
