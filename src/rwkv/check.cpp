#include "rwkv/check.h"

#include <array>

#include "rwkv/checker.h"

namespace fastattn::rwkv {
namespace {

// A vector is one row.
StridedMatrix last_two_axes(const Operand& tensor) {
  const int last = tensor.rank() - 1;
  return {tensor.data(), tensor.tensor().dtype, 0, last > 0 ? tensor.stride(last - 1) : 0,
          tensor.stride(last)};
}

template <class Args>
std::array<Named, 3> state_outputs(const Args& args) {
  return {{{"aa_out", args.aa_out}, {"bb_out", args.bb_out}, {"pp_out", args.pp_out}}};
}

}  // namespace

WkvProblem check_wkv4_forward(const Desc& desc, const fastattn_rwkv_wkv4_forward_args& args,
                              Operands& operands) {
  Checker check(desc, operands);
  const Operand k = check.activations({"k", args.k}, 3);
  check.members(args.lengths, args.slots, {"aa_out", args.aa_out});
  return {check.batch(), check.recurrence(args, state_outputs(args), extent_of(k, 2)), tokens_of(k),
          check.like({"v", args.v}, Access::kRead, k),
          check.like({"y", args.y}, Access::kWrite, k)};
}

WkvBackwardProblem check_wkv4_backward(const Desc& desc,
                                       const fastattn_rwkv_wkv4_forward_args& forward,
                                       const fastattn_rwkv_wkv4_backward_args& args,
                                       Operands& operands) {
  static constexpr fastattn_tensor kAbsent{};
  const Named none{"", kAbsent};
  recurrence::require_no_slots(forward.slots);
  recurrence::require_state_kept({"aa", forward.aa}, {"aa_out", forward.aa_out});
  recurrence::require_state_kept({"bb", forward.bb}, {"bb_out", forward.bb_out});
  recurrence::require_state_kept({"pp", forward.pp}, {"pp_out", forward.pp_out});
  Checker check(desc, operands);
  const Operand k = check.activations({"k", forward.k}, 3);
  const int32_t channels = extent_of(k, 2);
  check.members(forward.lengths, kAbsent, none);
  const auto [dout, din] = check.wkv_state(
      {{{"daa_out", args.daa_out}, {"dbb_out", args.dbb_out}, {"dpp_out", args.dpp_out}}},
      {{{"daa", args.daa}, {"dbb", args.dbb}, {"dpp", args.dpp}}}, channels);
  return {{check.batch(),
           check.recurrence(forward, {none, none, none}, channels),
           tokens_of(k),
           check.like({"v", forward.v}, Access::kRead, k),
           {}},
          check.like({"dy", args.dy}, Access::kRead, k),
          check.like({"dk", args.dk}, Access::kWrite, k),
          check.like({"dv", args.dv}, Access::kWrite, k),
          dout,
          din,
          check.float_vector<float>({"dw", args.dw}, channels),
          check.float_vector<float>({"du", args.du}, channels)};
}

QuantizeProblem check_quantize(const Desc& desc, const fastattn_rwkv_quantize_args& args,
                               Operands& operands) {
  const Operand weight = operands.add("weight", args.weight, Access::kRead);
  weight.require_dtype({FASTATTN_DTYPE_FLOAT16, FASTATTN_DTYPE_BFLOAT16, FASTATTN_DTYPE_FLOAT32});
  weight.require_rank(2, "[in, out]");
  if (weight.extent(0) == 0 || weight.extent(1) == 0)
    refuse("weight is empty, and so has no minima");
  return {matrix_of(weight), Checker(desc, operands)
                                 .uint8_matrix(FASTATTN_MATRIX(args, quantized), weight.extent(0),
                                               weight.extent(1), Access::kWrite)};
}

Mm8Problem check_mm8(int rank, const Desc& desc, const fastattn_rwkv_mm8_seq_args& args,
                     Operands& operands) {
  Checker check(desc, operands);
  check_reserved(args.reserved);
  const Operand x = operands.add("x", args.x, Access::kRead);
  x.require_dtype({desc.dtype});
  x.require_rank(rank, rank == 2 ? "[B, N]" : "[N]");
  const Weight weight =
      check.uint8_matrix(FASTATTN_MATRIX(args, matrix), x.extent(rank - 1), kAny, Access::kRead);
  const int32_t rows = rank == 2 ? extent_of(x, 0) : 1;
  const Operand y =
      rank == 2
          ? check.plain_or_wide({"y", args.y}, Access::kWrite, {rows, weight.outputs}, "[B, M]")
          : check.plain_or_wide({"y", args.y}, Access::kWrite, {weight.outputs}, "[M]");
  return {rows, last_two_axes(x), last_two_axes(y), weight,
          load_flag(args.accumulate, "accumulate")};
}

GemmProblem check_gemm(const Desc& desc, const fastattn_rwkv_gemm_args& args, Operands& operands) {
  const Operand a = operands.add("a", args.a, Access::kRead);
  const Operand b = operands.add("b", args.b, Access::kRead);
  const Operand c = operands.add("c", args.c, Access::kWrite);
  a.require_dtype({desc.dtype});
  b.require_dtype({desc.dtype});
  c.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
  const int rank = a.rank();
  if (rank < 1 || rank > 3)
    refuse("a has rank ", rank, ", but must be [K], [M, K] or [batch, M, K]");
  const int32_t batch = rank == 3 ? extent_of(a, 0) : 1,
                rows = rank > 1 ? extent_of(a, rank - 2) : 1, depth = extent_of(a, rank - 1);
  const bool batched_b = rank == 3 && b.rank() == 3;
  if (batched_b) {
    b.require_shape({batch, depth, b.extent(2)}, "[batch, K, N]");
  } else {
    b.require_shape({depth, b.extent(1)}, "[K, N]");
  }
  const int32_t columns = extent_of(b, b.rank() - 1);
  fastattn_tensor expected = args.a;
  expected.shape[rank - 1] = columns;
  c.require_shape_of({"the product", expected});
  return {batch,
          rows,
          columns,
          depth,
          last_two_axes(a),
          last_two_axes(b),
          last_two_axes(c),
          rank == 3 ? a.stride(0) : 0,
          batched_b ? b.stride(0) : 0,
          rank == 3 ? c.stride(0) : 0};
}

AttProblem check_att(int rank, const Desc& desc, const fastattn_rwkv_att_seq_args& args,
                     Operands& operands) {
  Checker check(desc, operands);
  AttProblem problem{};
  problem.shift =
      check.block(args, rank, {{"k_mix", args.k_mix}, {"v_mix", args.v_mix}, {"r_mix", args.r_mix}},
                  problem.out);
  const int32_t channels = problem.shift.channels;
  problem.key = check.matrix(FASTATTN_MATRIX(args, key), channels, kAny);
  check.limit_inner(problem.key);
  const int32_t width = problem.key.outputs;
  problem.value = check.matrix(FASTATTN_MATRIX(args, value), channels, width);
  problem.receptance = check.matrix(FASTATTN_MATRIX(args, receptance), channels, width);
  problem.output = check.matrix(FASTATTN_MATRIX(args, output), width, channels);
  problem.recurrence = check.recurrence(args, state_outputs(args), width);
  return problem;
}

FfnProblem check_ffn(int rank, const Desc& desc, const fastattn_rwkv_ffn_seq_args& args,
                     Operands& operands) {
  Checker check(desc, operands);
  check_reserved(args.reserved);
  FfnProblem problem{};
  problem.shift =
      check.block(args, rank, {{"k_mix", args.k_mix}, {"r_mix", args.r_mix}}, problem.out);
  const int32_t channels = problem.shift.channels;
  problem.key = check.matrix(FASTATTN_MATRIX(args, key), channels, kAny);
  check.limit_inner(problem.key);
  problem.value = check.matrix(FASTATTN_MATRIX(args, value), problem.key.outputs, channels);
  problem.receptance = check.matrix(FASTATTN_MATRIX(args, receptance), channels, channels);
  problem.scale = load_scale(args.has_scale, args.scale, 1);
  return problem;
}

HeadProblem check_head(const Desc& desc, const fastattn_rwkv_head_args& args, Operands& operands) {
  Checker check(desc, operands);
  const Shift shift = check.layer_norm(args, check.activations({"x", args.x}, 2));
  const Weight weight = check.matrix(FASTATTN_MATRIX(args, matrix), shift.channels, kAny);
  return {shift, weight,
          matrix_of(check.plain_or_wide({"logits", args.logits}, Access::kWrite,
                                        {shift.batch.count, weight.outputs}, "[B, V]"))};
}

}  // namespace fastattn::rwkv
