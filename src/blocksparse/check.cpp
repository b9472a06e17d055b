#include "blocksparse/check.h"

#include <algorithm>

#include "core/arguments.h"
#include "core/batch_check.h"
#include "core/tensor.h"

namespace fastattn::blocksparse {
namespace {

Extents check_extents(const Config& config, const char* name, int64_t batch, int64_t heads) {
  require_heads(config, name, heads);
  const BlockLayout& layout = config.layout;
  const Extents extents{layout, limited(batch, kMaxHeadRows, name, "sequences"),
                        limited(heads, kMaxHeadRows, name, "heads"), config.blocks,
                        config.fewest_blocks};
  const int64_t tokens = batch * std::max(layout.rows, layout.columns) * layout.size();
  if (tokens + batch > kMaxHeadRows / std::max<int64_t>(heads, 1)) {
    fail(FASTATTN_ERROR_UNSUPPORTED, name, " covers ", tokens, " tokens in ", batch,
         " sequences and ", heads, " heads, but (tokens + B) * H is limited to 2^30");
  }
  return extents;
}

// The extents of a call, from its first sparse tensor.
Extents extents_of(const Config& config, const Operand& sparse) {
  sparse.require_rank(5, "[B, H, Z, s, s]");
  return check_extents(config, sparse.name(), sparse.extent(0), sparse.extent(1));
}

Blocks check_sparse(const Extents& extents, const Operand& sparse) {
  const int32_t size = extents.layout.size();
  require_floating(sparse);
  sparse.require_shape({extents.batch, extents.heads, extents.blocks, size, size},
                       "[B, H, Z, s, s]");
  return {sparse.data(),    sparse.tensor().dtype, sparse.stride(0), sparse.stride(1),
          sparse.stride(2), sparse.stride(3),      sparse.stride(4)};
}

ProductProblem check_product(const Config& config, Axis output, const Operand& scores,
                             const Operand& queries, const Operand& keys) {
  constexpr int32_t kMaxHeadDim = 65536;
  // The other tensors are held to a dense input, so that a message blames the odd one out.
  const Operand& input = output == Axis::kQueries ? keys : queries;
  require_floating(input);
  input.require_rank(4, "[B, tokens, H, D]");
  const Extents extents = check_extents(config, input.name(), input.extent(0), input.extent(2));
  const int32_t head_dim = check_head_dim(input, kMaxHeadDim);
  const auto dense = [&](const Operand& tensor, int32_t blocks, const char* axes) {
    tensor.require_dtype({input.tensor().dtype});
    tensor.require_shape({extents.batch, blocks << config.layout.shift, extents.heads, head_dim},
                         axes);
    return rows_of(tensor);
  };
  return {extents,
          output,
          input.tensor().dtype,
          head_dim,
          check_sparse(extents, scores),
          dense(queries, config.layout.rows, "[B, nq * s, H, D]"),
          dense(keys, config.layout.columns, "[B, nk * s, H, D]"),
          config.gather};
}

}  // namespace

void require_floating(const Operand& tensor) {
  tensor.require_dtype({FASTATTN_DTYPE_FLOAT16, FASTATTN_DTYPE_BFLOAT16, FASTATTN_DTYPE_FLOAT32});
}

void require_heads(const Config& config, const char* name, int64_t heads) {
  if (config.heads != 1 && heads != config.heads) {
    refuse(name, " has ", heads, " heads, but the plan's layout has ", config.heads);
  }
}

int32_t check_head_dim(const Operand& dense, int32_t limit) {
  const int64_t head_dim = dense.extent(3);
  if (head_dim < 1 || head_dim > limit) {
    refuse(dense.name(), " has head size ", head_dim, ", outside 1 to ", limit);
  }
  return static_cast<int32_t>(head_dim);
}

BitMask check_mask(const Config& config, const Operand& mask, int32_t heads) {
  if (!mask) return {};
  // By shift, from 3.
  constexpr fastattn_dtype kWordTypes[][2] = {{FASTATTN_DTYPE_UINT8, FASTATTN_DTYPE_INT8},
                                              {FASTATTN_DTYPE_UINT16, FASTATTN_DTYPE_INT16},
                                              {FASTATTN_DTYPE_UINT32, FASTATTN_DTYPE_INT32},
                                              {FASTATTN_DTYPE_UINT64, FASTATTN_DTYPE_INT64}};
  const int32_t size = config.layout.size();
  if (size > 64) {
    refuse(mask.name(),
           " is a bit mask, which needs a block_size of at most 64, but the plan's is ", size);
  }
  const auto& [plain, with_sign] = kWordTypes[config.layout.shift - 3];
  mask.require_dtype({plain, with_sign});
  mask.require_rank(3, "[1 or H, s, Z]");
  mask.require_shape({mask.extent(0) == 1 ? 1 : heads, size, config.blocks}, "[1 or H, s, Z]");
  return {mask.data(), mask.stride(0), mask.stride(1), mask.stride(2)};
}

Operand host_operand(const char* name, const fastattn_tensor& tensor, Access access) {
  check_layout(tensor, name);
  if (tensor.device_kind != FASTATTN_DEVICE_CPU || tensor.device_ordinal != 0) {
    refuse(name, " is on ", device_name(tensor.device_kind, tensor.device_ordinal),
           ", but must be in host memory");
  }
  check_data(tensor, name);
  if (access == Access::kWrite) check_no_self_overlap(tensor, name);
  return {name, tensor};
}

Operand layout_operand(const fastattn_tensor& layout, Access access) {
  const Operand operand = host_operand("layout", layout, access);
  operand.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  operand.require_rank(3, "[heads, nq, nk]");
  return operand;
}

ProductProblem check_nt(const Config& config, const fastattn_blocksparse_nt_args& args,
                        Operands& operands) {
  const Operand a = operands.add("a", args.a, Access::kRead);
  const Operand b = operands.add("b", args.b, Access::kRead);
  return check_product(config, Axis::kScores, operands.add("w", args.w, Access::kWrite), a, b);
}

ProductProblem check_nn(const Config& config, const fastattn_blocksparse_nn_args& args,
                        Operands& operands) {
  const Operand w = operands.add("w", args.w, Access::kRead);
  const Operand b = operands.add("b", args.b, Access::kRead);
  return check_product(config, Axis::kQueries, w, operands.add("c", args.c, Access::kWrite), b);
}

ProductProblem check_tn(const Config& config, const fastattn_blocksparse_tn_args& args,
                        Operands& operands) {
  const Operand w = operands.add("w", args.w, Access::kRead);
  const Operand b = operands.add("b", args.b, Access::kRead);
  return check_product(config, Axis::kKeys, w, b, operands.add("c", args.c, Access::kWrite));
}

SoftmaxProblem check_softmax_forward(const Config& config,
                                     const fastattn_blocksparse_softmax_forward_args& args,
                                     Operands& operands) {
  const Operand x = operands.add("x", args.x, Access::kRead);
  const Operand y = operands.add("y", args.y, Access::kWrite, &args.x);
  const Operand mask = operands.add_optional("mask", args.mask, Access::kRead);
  check_reserved(args.reserved);
  const Extents extents = extents_of(config, x);
  return {extents, check_sparse(extents, x), check_sparse(extents, y),
          check_mask(config, mask, extents.heads), load_scale(args.has_scale, args.scale, 1)};
}

SoftmaxBackwardProblem check_softmax_backward(
    const Config& config, const fastattn_blocksparse_softmax_backward_args& args,
    Operands& operands) {
  const Operand y = operands.add("y", args.y, Access::kRead);
  const Operand dy = operands.add("dy", args.dy, Access::kRead);
  const Operand dx = operands.add("dx", args.dx, Access::kWrite, &args.dy);
  check_reserved(args.reserved);
  const Extents extents = extents_of(config, y);
  const Blocks probabilities = check_sparse(extents, y);
  dy.require_like(y);
  return {extents, probabilities, check_sparse(extents, dy), check_sparse(extents, dx),
          load_scale(args.has_scale, args.scale, 1)};
}

PrefixProblem check_prefix_mask(const Config& config,
                                const fastattn_blocksparse_prefix_mask_args& args,
                                Operands& operands) {
  const Operand mask = operands.add_optional("mask", args.mask, Access::kRead);
  const Operand out = operands.add("out", args.out, Access::kWrite, &args.mask);
  out.require_rank(3, "[1 or H, s, Z]");
  mask.require_rank(3, "[1 or H, s, Z]");
  const Extents extents = check_extents(config, "out", 1, out.extent(0));
  if (mask && mask.extent(0) != 1 && mask.extent(0) != extents.heads) {
    refuse("mask has ", mask.extent(0), " heads, but out has ", extents.heads);
  }
  const int32_t keys = config.layout.columns * config.layout.size();
  if (args.prefix < 0 || args.prefix > keys) {
    refuse("prefix is ", args.prefix, ", outside 0 to nk * s = ", keys);
  }
  return {extents, check_mask(config, mask, extents.heads), check_mask(config, out, extents.heads),
          static_cast<int32_t>(args.prefix)};
}

}  // namespace fastattn::blocksparse
