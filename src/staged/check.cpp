#include "staged/check.h"

#include <cmath>
#include <initializer_list>

#include "core/arguments.h"
#include "core/batch_check.h"

namespace fastattn::staged {
namespace {

// A product that the call may ask for, by giving its output.
struct Candidate {
  Axis output;
  Operand scores, queries, keys;

  [[nodiscard]] const Operand& result() const {
    if (output == Axis::kScores) return scores;
    return output == Axis::kQueries ? queries : keys;
  }
};

// Refuses tensors of queries and keys that do not go together.
void check_sides(const fastattn_staged_desc& desc, const Operand& queries, const Operand& keys) {
  const int rank = queries.rank();
  if (rank != 3 && rank != 4) {
    refuse(queries.name(), " has rank ", rank, ", but must be [B, Sq, H, D] or ragged [Tq, H, D]");
  }
  queries.require_dtype({desc.dtype});
  keys.require_dtype({desc.dtype});
  if (queries.extent(rank - 1) != desc.head_dim) {
    refuse(queries.name(), " has head size ", queries.extent(rank - 1),
           ", but the plan's head_dim is ", desc.head_dim);
  }
  keys.require_rank(rank, rank == 3 ? "[Tk, H, D], since the batch is ragged" : "[B, Sk, H, D]");
  if (rank == 3) {
    keys.require_shape({keys.extent(0), queries.extent(1), desc.head_dim}, "[Tk, H, D]");
  } else {
    keys.require_shape({queries.extent(0), keys.extent(1), queries.extent(2), desc.head_dim},
                       "[B, Sk, H, D]");
  }
}

template <class Args>
Problem check_batch_of(const fastattn_staged_desc& desc, const Args& args, const Candidate& product,
                       Operands& operands) {
  const auto& [output, scores, queries, keys] = product;
  check_sides(desc, queries, keys);
  const Operand offsets_q = operands.add_optional("offsets_q", args.offsets_q, Access::kRead);
  const Operand offsets_k = operands.add_optional("offsets_k", args.offsets_k, Access::kRead);
  Problem problem{};
  BatchLayout& batch = problem.batch;
  batch.count = check_batch(queries, offsets_q);
  batch.queries = check_axis(queries, {offsets_q}, batch.count);
  batch.keys = check_axis(keys, {offsets_k}, batch.count);
  problem.dtype = desc.dtype;
  problem.heads = static_cast<int32_t>(queries.extent(queries.rank() - 2));
  problem.head_dim = desc.head_dim;

  scores.require_dtype({desc.dtype});
  if (batch.queries.ragged) {
    scores.require_rank(1, "[N], since the batch is ragged");
    batch.scores = {problem.heads, scores.extent(0), scores.name()};
  } else {
    scores.require_shape({batch.count, problem.heads, batch.queries.extent, batch.keys.extent},
                         "[B, H, Sq, Sk]");
  }
  return problem;
}

template <class Args>
Problem check_products(const fastattn_staged_desc& desc, const Args& args, float scale,
                       std::initializer_list<Candidate> candidates, Operands& operands) {
  const Candidate* first = nullptr;
  for (const Candidate& product : candidates) {
    if (!product.result()) continue;
    if (first == nullptr) first = &product;
    for (const Operand& tensor : {product.scores, product.queries, product.keys}) {
      if (!tensor) refuse(tensor.name(), " is required for ", product.result().name());
    }
  }
  if (first == nullptr) {
    refuse("there is no output: give ", candidates.begin()->result().name(), " or ",
           (candidates.end() - 1)->result().name());
  }

  Problem problem = check_batch_of(desc, args, *first, operands);
  problem.scale = scale;
  for (const Candidate& product : candidates) {
    const Operand& scores = product.scores;
    scores.require_like(first->scores);
    product.queries.require_like(first->queries);
    product.keys.require_like(first->keys);
    if (!product.result()) continue;
    const ScoreTensor flat{scores.data(), desc.dtype, 0, 0, 0, scores.stride(0)};
    problem.product_array[problem.product_count++] = {
        product.output, problem.batch.queries.ragged ? flat : scores_of(scores),
        rows_of(product.queries), rows_of(product.keys)};
  }
  return problem;
}

template <class Args>
float check_scale(const fastattn_staged_desc& desc, const Args& args) {
  check_reserved(args.reserved);
  return load_scale(args.has_scale, args.scale, 1 / std::sqrt(desc.head_dim));
}

}  // namespace

Problem check_scores_forward(const fastattn_staged_desc& desc,
                             const fastattn_staged_scores_forward_args& args, Operands& operands) {
  const Operand q = operands.add("q", args.q, Access::kRead);
  const Operand k = operands.add("k", args.k, Access::kRead);
  const Operand scores = operands.add("scores", args.scores, Access::kWrite);
  return check_products(desc, args, check_scale(desc, args), {{Axis::kScores, scores, q, k}},
                        operands);
}

Problem check_scores_backward(const fastattn_staged_desc& desc,
                              const fastattn_staged_scores_backward_args& args,
                              Operands& operands) {
  const Operand q = operands.add_optional("q", args.q, Access::kRead);
  const Operand k = operands.add_optional("k", args.k, Access::kRead);
  const Operand dscores = operands.add("dscores", args.dscores, Access::kRead);
  const Operand dq = operands.add_optional("dq", args.dq, Access::kWrite);
  const Operand dk = operands.add_optional("dk", args.dk, Access::kWrite);
  return check_products(desc, args, check_scale(desc, args),
                        {{Axis::kQueries, dscores, dq, k}, {Axis::kKeys, dscores, q, dk}},
                        operands);
}

Problem check_values_forward(const fastattn_staged_desc& desc,
                             const fastattn_staged_values_forward_args& args, Operands& operands) {
  const Operand weights = operands.add("probabilities", args.probabilities, Access::kRead);
  const Operand v = operands.add("v", args.v, Access::kRead);
  const Operand out = operands.add("out", args.out, Access::kWrite);
  return check_products(desc, args, 1, {{Axis::kQueries, weights, out, v}}, operands);
}

Problem check_values_backward(const fastattn_staged_desc& desc,
                              const fastattn_staged_values_backward_args& args,
                              Operands& operands) {
  const Operand weights = operands.add_optional("probabilities", args.probabilities, Access::kRead);
  const Operand v = operands.add_optional("v", args.v, Access::kRead);
  const Operand dout = operands.add("dout", args.dout, Access::kRead);
  const Operand dweights =
      operands.add_optional("dprobabilities", args.dprobabilities, Access::kWrite);
  const Operand dv = operands.add_optional("dv", args.dv, Access::kWrite);
  return check_products(desc, args, 1,
                        {{Axis::kScores, dweights, dout, v}, {Axis::kKeys, weights, dout, dv}},
                        operands);
}

}  // namespace fastattn::staged
