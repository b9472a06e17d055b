#include "softmax/check.h"

#include <algorithm>
#include <initializer_list>

#include "core/arguments.h"
#include "core/batch_check.h"
#include "core/tensor.h"

namespace fastattn::softmax {
namespace {

constexpr std::initializer_list<fastattn_dtype> kByteTypes = {FASTATTN_DTYPE_BOOL,
                                                              FASTATTN_DTYPE_UINT8};

// An argument, and the field of the problem that describes it.
struct Binding {
  Operand operand;
  RowTensor& rows;
};

void bind_steps(std::initializer_list<Binding> tensors) {
  for (const auto& [operand, rows] : tensors) {
    if (operand) rows = {operand.data(), operand.stride(operand.rank() - 1), {}};
  }
}

RowSpace dense_space(const Operand& scores, bool causal, std::initializer_list<Binding> tensors) {
  const int last = scores.rank() - 1;
  RowSpace space{};
  space.length = limited(scores.extent(last), kMaxTokens, scores.name(), "entries in a row");
  const int64_t elements = element_count(scores.tensor());
  space.rows = elements > 0 ? elements / space.length : 0;
  for (int axis = 0; axis < last && elements > 0; ++axis) {
    const int64_t extent = scores.extent(axis);
    const bool stays = causal && axis == last - 1;
    if (extent == 1 && !stays) continue;
    const auto continues = [&](const Binding& tensor) {
      return tensor.rows.strides[space.axes - 1] == tensor.operand.stride(axis) * extent;
    };
    if (stays || space.axes == 0 || !std::ranges::all_of(tensors, continues)) {
      space.extents[space.axes++] = 1;
    }
    space.extents[space.axes - 1] *= extent;
    for (const auto& [operand, rows] : tensors) rows.strides[space.axes - 1] = operand.stride(axis);
  }
  if (space.axes == 0) space.extents[space.axes++] = space.rows;
  return space;
}

// Sets the space, the scale, dropout and the tensors. `keys` bounds ragged key offsets.
template <class Args>
void check_common(const Args& args, const Operand& scores, bool causal, int64_t keys,
                  std::initializer_list<Binding> tensors, Operands& operands,
                  CommonProblem& problem) {
  problem.dtype = scores.tensor().dtype;
  problem.scale = load_scale(args.has_scale, args.scale, 1);
  problem.dropout = make_dropout(args.dropout_p, args.rng);
  const Operand offsets_q = operands.add_optional("offsets_q", args.offsets_q, Access::kRead);
  const Operand offsets_k = operands.add_optional("offsets_k", args.offsets_k, Access::kRead);
  bind_steps(tensors);
  if (!offsets_q && !offsets_k) {
    if (args.heads != 0) refuse("heads is ", args.heads, ", but only a call with offsets has it");
    problem.space = dense_space(scores, causal, tensors);
    return;
  }
  if (args.heads < 1) refuse("heads is ", args.heads, ", but a ragged batch needs at least 1");
  const int32_t batch = count_sequences(offsets_q);
  problem.space.ragged = true;
  problem.space.batch = {
      batch,
      check_offsets(offsets_q, batch, kMaxTokens),
      check_offsets(offsets_k, batch, static_cast<int32_t>(std::min(keys, kMaxTokens))),
      {args.heads, scores.extent(0), scores.name()}};
}

template <class Args>
bool is_ragged(const Args& args) {
  return args.offsets_q.dtype != FASTATTN_DTYPE_ABSENT ||
         args.offsets_k.dtype != FASTATTN_DTYPE_ABSENT;
}

void check_scores(const Operand& scores, const fastattn_softmax_desc& desc, bool ragged) {
  scores.require_dtype({desc.dtype});
  if (ragged) {
    scores.require_rank(1, "[N], because offsets are given");
  } else if (scores.rank() < (desc.causal != 0 ? 2 : 1)) {
    refuse(scores.name(), " has rank ", scores.rank(), ", but must be ",
           desc.causal != 0 ? "[..., Lq, Lk] under a causal mask" : "[..., Lk]");
  }
}

void check_kept(const Operand& kept, const Operand& scores) {
  kept.require_dtype(kByteTypes);
  kept.require_shape_of(scores);
}

}  // namespace

ForwardProblem check_forward(const fastattn_softmax_desc& desc,
                             const fastattn_softmax_forward_args& args, Operands& operands) {
  const Operand x = operands.add("x", args.x, Access::kRead);
  check_scores(x, desc, is_ragged(args));
  const Operand probabilities =
      operands.add_optional("probabilities", args.probabilities, Access::kWrite, &args.x);
  const Operand out = operands.add_optional("out", args.out, Access::kWrite, &args.x);
  const Operand kept = operands.add_optional("dropout_mask", args.dropout_mask, Access::kWrite);
  if (!probabilities && !out && !kept) {
    refuse("there is no output: give probabilities, out or dropout_mask");
  }
  probabilities.require_like(x);
  out.require_like(x);
  check_kept(kept, x);

  const Operand mask = operands.add_optional("mask", args.mask, Access::kRead);
  const Operand bias = operands.add_optional("bias", args.bias, Access::kRead);
  mask.require_dtype(kByteTypes);
  bias.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
  int64_t keys = kMaxTokens;
  for (const Operand& tensor : {mask, bias}) {
    if (!is_ragged(args)) {
      tensor.require_broadcast(shape_of(args.x), "x's shape");
    } else if (tensor) {
      tensor.require_rank(1, "[Tk]");
      keys = tensor.extent(0);
    }
  }
  if (is_ragged(args) && mask) bias.require_shape_of(mask);

  ForwardProblem problem{};
  problem.causal = desc.causal != 0;
  problem.bias_dtype = args.bias.dtype;
  check_common(args, x, problem.causal, keys,
               {{x, problem.x},
                {probabilities, problem.probabilities},
                {out, problem.out},
                {kept, problem.kept},
                {mask, problem.mask},
                {bias, problem.bias}},
               operands, problem);
  return problem;
}

BackwardProblem check_backward(const fastattn_softmax_desc& desc,
                               const fastattn_softmax_backward_args& args, Operands& operands) {
  const Operand probabilities = operands.add("probabilities", args.probabilities, Access::kRead);
  check_scores(probabilities, desc, is_ragged(args));
  const Operand dout = operands.add("dout", args.dout, Access::kRead);
  const Operand dx = operands.add("dx", args.dx, Access::kWrite, &args.dout);
  const Operand kept = operands.add_optional("dropout_mask", args.dropout_mask, Access::kRead);
  dout.require_like(probabilities);
  dx.require_like(probabilities);
  check_kept(kept, probabilities);

  BackwardProblem problem{};
  check_common(args, probabilities, false, kMaxTokens,
               {{probabilities, problem.probabilities},
                {dout, problem.dout},
                {dx, problem.dx},
                {kept, problem.kept}},
               operands, problem);
  return problem;
}

}  // namespace fastattn::softmax
