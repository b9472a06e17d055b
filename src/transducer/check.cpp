#include "transducer/check.h"

#include <algorithm>
#include <limits>

#include "core/arguments.h"
#include "core/batch_check.h"
#include "core/tensor.h"

namespace fastattn::transducer {
namespace {

constexpr int64_t kMaxNodes = int64_t{1} << 30;
constexpr float kNegligiblePosterior = 0x1p-26F;

// [B, T, H] or [B, G, H].
Rows side_of(const Operand& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1), 0, tensor.stride(2)};
}

NodeTensor nodes_of(const Operand& tensor) {
  if (!tensor) return {};
  if (tensor.rank() == 2) {
    return {
        tensor.data(),   true, static_cast<int32_t>(tensor.extent(0)), 0, 0, 0, tensor.stride(0),
        tensor.stride(1)};
  }
  const auto rows = static_cast<int32_t>(tensor.extent(0) * tensor.extent(1) * tensor.extent(2));
  return {tensor.data(),   false, rows, tensor.stride(0), tensor.stride(1), tensor.stride(2), 0,
          tensor.stride(3)};
}

Lengths check_lengths(const char* name, const fastattn_tensor& tensor, int32_t batch, int64_t limit,
                      Operands& operands) {
  const Operand lengths = operands.add(name, tensor, Access::kRead);
  lengths.require_dtype({FASTATTN_DTYPE_INT32});
  lengths.require_shape({batch}, "[B]");
  return {strided_of<const int32_t>(lengths), static_cast<int32_t>(limit), name};
}

void bound_nodes(Utterances& batch, int64_t nodes, const char* name) {
  if (nodes >= batch.capacity) return;
  batch.capacity = static_cast<int32_t>(nodes);
  batch.capacity_name = name;
}

void check_max_nodes(Utterances& batch, int64_t max_nodes) {
  if (max_nodes < 0) refuse("max_nodes is negative: ", max_nodes);
  if (max_nodes > 0) bound_nodes(batch, max_nodes, "max_nodes");
}

// The extents of a batch whose tensor `name` knows all three.
Utterances padded_batch(const char* name, int64_t count, int64_t frames, int64_t rows) {
  Utterances batch{};
  batch.count = limited(count, kMaxNodes, name, "utterances");
  batch.frames = limited(frames, kMaxTokens, name, "frames");
  batch.rows = limited(rows, kMaxTokens, name, "predictor rows");
  if (std::max<int64_t>(frames, 1) * std::max<int64_t>(rows, 1) >
      kMaxNodes / std::max<int64_t>(count, 1)) {
    fail(FASTATTN_ERROR_UNSUPPORTED, "B * T * G is ", count, " * ", frames, " * ", rows,
         ", above the limit of ", kMaxNodes);
  }
  batch.capacity = static_cast<int32_t>(count * frames * rows);
  return batch;
}

// Of f and g, or of their gradients.
Utterances check_sides(const Desc& desc, const Operand& f, const Operand& g) {
  f.require_rank(3, "[B, T, H]");
  g.require_rank(3, "[B, G, H]");
  f.require_dtype({desc.dtype});
  g.require_dtype({desc.dtype});
  g.require_shape({f.extent(0), g.extent(1), f.extent(2)}, "[B, G, H]");
  limited(f.extent(2), kMaxTokens, f.name(), "features");
  return padded_batch(f.name(), f.extent(0), f.extent(1), g.extent(1));
}

void require_node_rank(const Operand& tensor, char width) {
  if (tensor.rank() == 2 || tensor.rank() == 4) return;
  refuse(tensor.name(), " has rank ", tensor.rank(), ", but must be [B, T, G, ", width,
         "] or packed [N, ", width, "]");
}

// `nodes` is h or its gradient.
template <class Args>
Utterances check_joint_batch(const Desc& desc, const Args& args, const Operand& f, const Operand& g,
                             const Operand& nodes, const Operand& mask, Operands& operands) {
  Utterances batch = check_sides(desc, f, g);
  batch.frame_lengths =
      check_lengths("f_lengths", args.f_lengths, batch.count, batch.frames, operands);
  batch.row_lengths = check_lengths("g_lengths", args.g_lengths, batch.count, batch.rows, operands);
  nodes.require_dtype({desc.dtype});
  require_node_rank(nodes, 'H');
  if (nodes.rank() == 2) {
    nodes.require_shape({nodes.extent(0), f.extent(2)}, "[N, H]");
    bound_nodes(batch, limited(nodes.extent(0), kMaxNodes, nodes.name(), "rows"), nodes.name());
  } else {
    nodes.require_shape({batch.count, batch.frames, batch.rows, f.extent(2)}, "[B, T, G, H]");
  }
  check_max_nodes(batch, args.max_nodes);
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  mask.require_shape_of(nodes);
  return batch;
}

template <class Args>
Joint joint_of(const Desc& desc, const Args& args, const Operand& f, const Operand& g,
               int64_t features) {
  return {side_of(f), side_of(g), static_cast<int32_t>(features), desc.activation,
          make_dropout(args.dropout_p, args.rng)};
}

Operand check_labels(const fastattn_tensor& tensor, Operands& operands) {
  const Operand labels = operands.add("labels", tensor, Access::kRead);
  labels.require_dtype({FASTATTN_DTYPE_INT32});
  labels.require_rank(2, "[B, U]");
  return labels;
}

template <class Args>
concept HasDurations = requires { Args::durations_count; };

template <class Args>
Durations check_durations(const Args& args) {
  Durations durations{};
  if constexpr (HasDurations<Args>) {
    if (args.durations_count < 1 || args.durations_count > Durations::kMost) {
      refuse("durations_count is ", args.durations_count, ", but must be from 1 to ",
             Durations::kMost);
    }
    durations.count = static_cast<int32_t>(args.durations_count);
    uint32_t seen = 0;
    for (int j = 0; j < durations.count; ++j) {
      const int32_t frames = args.durations[j];
      if (frames < 0 || frames > Durations::kLongest)
        refuse("durations[", j, "] is ", frames, ", but must be from 0 to ", Durations::kLongest);
      if ((seen >> frames & 1) != 0)
        refuse("durations[", j, "] is ", frames, " again, but the durations must be distinct");
      seen |= 1U << frames;
      durations.frames[j] = static_cast<int8_t>(frames);
    }
    if (seen == 1) refuse("durations has only 0, but a blank needs a positive one");
    durations.sigma = load_finite(args.sigma, "sigma");
  }
  return durations;
}

// Completes `batch`, which has its extents. `scores` is the tensor with the classes and durations
// on `class_axis`, and `saved` is how the call uses the saved buffer.
template <class Args>
Loss check_loss(const Args& args, const Operand& labels, const Operand& scores, int class_axis,
                Access saved, Utterances& batch, Operands& operands) {
  check_plan_dtype(scores.tensor().dtype);
  labels.require_shape({batch.count, labels.extent(1)}, "[B, U]");
  if (batch.rows == 0 && batch.count > 0) refuse("G is 0, but every utterance has a predictor row");
  batch.frame_lengths =
      check_lengths("frame_lengths", args.frame_lengths, batch.count, batch.frames, operands);
  batch.row_lengths = check_lengths("label_lengths", args.label_lengths, batch.count,
                                    std::min<int64_t>(labels.extent(1), batch.rows - 1), operands);
  batch.extra_row = 1;
  batch.labels = static_cast<const int32_t*>(labels.data());
  batch.labels_name = labels.name();
  batch.label_batch_stride = labels.stride(0);
  batch.label_stride = labels.stride(1);
  Loss loss{};
  loss.durations = check_durations(args);
  const int32_t width = limited(scores.extent(class_axis), kMaxTokens, scores.name(), "classes");
  batch.classes = std::max(width - loss.durations.count, 0);
  check_max_nodes(batch, args.max_nodes);
  if (args.blank < 0 || args.blank >= batch.classes) {
    refuse("blank is ", args.blank, ", but ", scores.name(), " has ", batch.classes, " classes",
           HasDurations<Args> ? concat(" before its ", loss.durations.count, " durations") : "");
  }

  loss.classes = batch.classes;
  loss.blank = static_cast<int32_t>(args.blank);
  operands.add_saved({args.saved, args.saved_bytes}, saved_size(batch, loss), saved);
  loss.saved = static_cast<NodeRecord*>(args.saved);
  if (loss.saved != nullptr)
    loss.saved_durations = reinterpret_cast<float*>(loss.saved + batch.capacity);
  if (saved == Access::kWrite) {
    const Operand costs = operands.add("costs", args.costs, Access::kWrite);
    costs.require_dtype({FASTATTN_DTYPE_FLOAT32});
    costs.require_shape({batch.count}, "[B]");
    loss.costs = strided_of<float>(costs);
  }
  return loss;
}

template <class Args>
void check_loss_gradient(const Args& args, const Utterances& batch, Loss& loss,
                         Operands& operands) {
  const Operand dcosts = operands.add_optional("dcosts", args.dcosts, Access::kRead);
  dcosts.require_dtype({FASTATTN_DTYPE_FLOAT32});
  dcosts.require_shape({batch.count}, "[B]");
  loss.dcosts = strided_of<const float>(dcosts);
  const auto load = [](double value, const char* name) {
    if (value < 0) refuse(name, " is ", value, ", but must not be negative");
    return load_finite(value, name);
  };
  loss.emit_scale = 1 + load(args.fastemit, "fastemit");
  const float clamp = load(args.clamp, "clamp");
  loss.clamp = args.clamp > 0 ? clamp : std::numeric_limits<float>::infinity();
}

template <class Args>
LossProblem check_logits(const Desc& desc, const Args& args, Access saved, Operands& operands) {
  const Operand logits = operands.add("logits", args.logits, Access::kRead);
  logits.require_dtype({desc.dtype});
  require_node_rank(logits, 'V');
  const Operand labels = check_labels(args.labels, operands);
  LossProblem problem{};
  Utterances& batch = problem.batch;
  if (logits.rank() == 4) {
    batch = padded_batch("logits", logits.extent(0), logits.extent(1), logits.extent(2));
  } else {
    batch.count = limited(labels.extent(0), kMaxNodes, "labels", "utterances");
    batch.rows = limited(labels.extent(1), kMaxTokens - 1, "labels", "columns") + 1;
    batch.frames = batch.capacity = limited(logits.extent(0), kMaxNodes, "logits", "rows");
    batch.capacity_name = "logits";
  }
  problem.dtype = desc.dtype;
  problem.log_probabilities = desc.log_probabilities != 0;
  problem.loss = check_loss(args, labels, logits, logits.rank() - 1, saved, batch, operands);
  problem.logits = nodes_of(logits);
  return problem;
}

template <class Args>
FusedProblem check_fused(const Desc& desc, const Args& args, Access saved, Operands& operands) {
  if (desc.log_probabilities != 0)
    refuse("the plan has log_probabilities, but a projection gives logits");
  const Operand f = operands.add("f", args.f, Access::kRead);
  const Operand g = operands.add("g", args.g, Access::kRead);
  const Operand weight = operands.add("weight", args.weight, Access::kRead);
  const Operand bias = operands.add_optional("bias", args.bias, Access::kRead);
  FusedProblem problem{};
  problem.multiprocessors = operands.device().parallelism;
  problem.dtype = desc.dtype;
  problem.batch = check_sides(desc, f, g);
  problem.joint = joint_of(desc, args, f, g, f.extent(2));
  weight.require_dtype({desc.dtype});
  const char* const layout = HasDurations<Args> ? "[V + D, H]" : "[V, H]";
  weight.require_rank(2, layout);
  weight.require_shape({weight.extent(0), f.extent(2)}, layout);
  bias.require_dtype({desc.dtype});
  bias.require_shape({weight.extent(0)}, HasDurations<Args> ? "[V + D]" : "[V]");
  problem.weight = matrix_of(weight);
  problem.bias = matrix_of(bias);
  problem.loss = check_loss(args, check_labels(args.labels, operands), weight, 0, saved,
                            problem.batch, operands);
  return problem;
}

}  // namespace

JointForwardProblem check_joint_forward(const Desc& desc,
                                        const fastattn_transducer_joint_forward_args& args,
                                        Operands& operands) {
  const Operand f = operands.add("f", args.f, Access::kRead);
  const Operand g = operands.add("g", args.g, Access::kRead);
  const Operand out = operands.add("out", args.out, Access::kWrite);
  const Operand mask = operands.add_optional("mask", args.mask, Access::kWrite);
  return {desc.dtype,
          check_joint_batch(desc, args, f, g, out, mask, operands),
          joint_of(desc, args, f, g, f.extent(2)),
          nodes_of(out),
          nodes_of(mask),
          out.rank() == 4 ? args.fill : 0};
}

JointBackwardProblem check_joint_backward(const Desc& desc,
                                          const fastattn_transducer_joint_backward_args& args,
                                          Operands& operands) {
  const Operand df = operands.add("df", args.df, Access::kWrite);
  const Operand dg = operands.add("dg", args.dg, Access::kWrite);
  const Operand dout = operands.add("dout", args.dout, Access::kRead);
  const Operand mask = operands.add_optional("mask", args.mask, Access::kRead);
  const Utterances batch = check_joint_batch(desc, args, df, dg, dout, mask, operands);

  // A mask holds all that a ReLU does to the gradient.
  const bool linear = desc.activation == FASTATTN_ACTIVATION_NONE ||
                      (desc.activation == FASTATTN_ACTIVATION_RELU && mask);
  const auto input = [&](const char* name, const fastattn_tensor& tensor, const Operand& gradient) {
    const Operand operand = linear ? operands.add_optional(name, tensor, Access::kRead)
                                   : operands.add(name, tensor, Access::kRead);
    operand.require_like(gradient);
    return linear ? Operand() : operand;
  };
  const Operand f = input("f", args.f, df), g = input("g", args.g, dg);
  Joint joint = joint_of(desc, args, f, g, df.extent(2));
  if (linear) joint.activation = FASTATTN_ACTIVATION_NONE;
  return {desc.dtype, batch, joint, nodes_of(dout), nodes_of(mask), side_of(df), side_of(dg)};
}

template <class Args>
LossProblem check_loss_forward(const Desc& desc, const Args& args, Operands& operands) {
  return check_logits(desc, args, Access::kWrite, operands);
}

template <class Args>
LossProblem check_loss_backward(const Desc& desc, const ForwardOf<Args>& forward, const Args& args,
                                Operands& operands) {
  LossProblem problem = check_logits(desc, forward, Access::kRead, operands);
  const Operand dlogits = operands.add("dlogits", args.dlogits, Access::kWrite, &forward.logits);
  dlogits.require_like({"logits", forward.logits});
  problem.dlogits = nodes_of(dlogits);
  check_loss_gradient(args, problem.batch, problem.loss, operands);
  return problem;
}

template <class Args>
FusedProblem check_fused_forward(const Desc& desc, const Args& args, Operands& operands) {
  return check_fused(desc, args, Access::kWrite, operands);
}

template <class Args>
FusedProblem check_fused_backward(const Desc& desc, const ForwardOf<Args>& forward,
                                  const Args& args, Operands& operands) {
  FusedProblem problem = check_fused(desc, forward, Access::kRead, operands);
  const Operand df = operands.add("df", args.df, Access::kWrite);
  const Operand dg = operands.add("dg", args.dg, Access::kWrite);
  const Operand dweight = operands.add_optional("dweight", args.dweight, Access::kWrite);
  const Operand dbias = operands.add_optional("dbias", args.dbias, Access::kWrite);
  df.require_like({"f", forward.f});
  dg.require_like({"g", forward.g});
  dweight.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
  dweight.require_shape_of({"weight", forward.weight});
  dbias.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
  dbias.require_shape({problem.loss.width()}, HasDurations<ForwardOf<Args>> ? "[V + D]" : "[V]");
  problem.df = side_of(df);
  problem.dg = side_of(dg);
  problem.dweight = matrix_of(dweight);
  problem.dbias = matrix_of(dbias);
  if constexpr (requires { args.deterministic; }) {
    load_flag(args.deterministic, "deterministic");
    check_reserved(args.reserved);
  }
  check_loss_gradient(args, problem.batch, problem.loss, operands);
  // A clamp shrinks the gradients that matter, and leaves the small ones as they are.
  if (is_16_bit_float(desc.dtype))
    problem.loss.negligible = kNegligiblePosterior * std::min(problem.loss.clamp, 1.0F);
  return problem;
}

#define FASTATTN_CHECKS(Problem, check, op)                                                      \
  template Problem check##_forward(const Desc&, const fastattn_transducer_##op##_forward_args&,  \
                                   Operands&);                                                   \
  template Problem check##_backward(const Desc&, const fastattn_transducer_##op##_forward_args&, \
                                    const fastattn_transducer_##op##_backward_args&, Operands&)
FASTATTN_CHECKS(LossProblem, check_loss, loss);
FASTATTN_CHECKS(LossProblem, check_loss, tdt_loss);
FASTATTN_CHECKS(FusedProblem, check_fused, joint_loss);
FASTATTN_CHECKS(FusedProblem, check_fused, tdt_joint_loss);
#undef FASTATTN_CHECKS

}  // namespace fastattn::transducer
