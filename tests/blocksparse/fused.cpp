#include "blocksparse/fused.h"

#include "support/arguments.h"

namespace fastattn::test::blocksparse {
namespace {

attention::Case without_workspace(attention::Case c) {
  c.pooled = true;
  return c;
}

}  // namespace

std::string FusedCase::describe() const { return text(dense.describe(), ' ', pattern.describe()); }

std::shared_ptr<const FusedReference> reference_for(const FusedCase& c) {
  return cached<FusedReference>(c.describe(), [&] {
    attention::Case dense = c.dense;
    const auto blocks_of = [&](const Axis& axis) {
      return (axis.extent + c.pattern.size - 1) / c.pattern.size;
    };
    FusedReference reference{{make_inputs(dense)},
                             make_blocks(c.pattern, dense.heads, blocks_of(dense.batch.queries),
                                         blocks_of(dense.batch.keys), dense.seed)};
    attention::Inputs& inputs = reference.inputs;
    add_bias(reference.blocks, dense, inputs);
    reference.expected = expect(dense, inputs);
    // These two grow with the square of the length, and the cache would keep them.
    inputs.bias = Values();
    inputs.kept = Values();
    return reference;
  });
}

void add_bias(const Blocks& blocks, attention::Case& c, attention::Inputs& inputs) {
  const bool per_head = blocks.heads.size() > 1 || blocks.mask_heads > 1;
  c.bias = {.values = attention::BiasValues::kHiding, .broadcast = per_head ? 0b01 : 0b11};
  const Shape shape = c.bias_shape();
  const int64_t queries = shape[2], keys = shape[3];
  inputs.bias.assign(element_count(shape), -kInfinity);
  for (int head = 0; head < shape[1]; ++head) {
    const std::vector<Block>& list = blocks.of(head);
    for (int z = 0; z < std::ssize(list); ++z) {
      const int query = list[z].row * blocks.size, key = list[z].column * blocks.size;
      for (int i = 0; i < blocks.size && query + i < queries; ++i) {
        double* row = &inputs.bias[(head * queries + query + i) * keys + key];
        for (int j = 0; j < blocks.size && key + j < keys; ++j) {
          if (blocks.visible(head, z, i, j)) row[j] = 0;
        }
      }
    }
  }
}

FusedCall::FusedCall(Device& on, const FusedCase& c, const Blocks& blocks,
                     const attention::Inputs& inputs)
    : attention::Call(on, without_workspace(c.dense), inputs),
      sparse_plan(create_plan(on.context(), blocks, c.dense.group > 1 ? c.dense.kv_heads() : 0)),
      mask(make_mask(on, blocks, blocks.mask_heads, c.pattern.strided_bits)) {
  if (mask) mask.write(blocks.mask);
  sparse_forward = {
      .struct_size = sizeof sparse_forward,
      .q = forward.q,
      .k = forward.k,
      .v = forward.v,
      .out = forward.out,
      .lse = forward.lse,
      .mask = as_words(mask, c.pattern.strided_bits),
      .causal = c.dense.causal ? 1 : 0,
      .diagonal = c.dense.from_start ? FASTATTN_DIAGONAL_START : FASTATTN_DIAGONAL_END,
      .has_scale = forward.has_scale,
      .scale = forward.scale,
      .dropout_p = forward.dropout_p,
      .rng = forward.rng};
  sparse_backward = {sizeof sparse_backward,
                     &sparse_forward,
                     backward.dout,
                     backward.dq,
                     backward.dk,
                     backward.dv};
  sparse_backward.deterministic = backward.deterministic;
  if (c.dense.pooled) return;
  forward_workspace = give_workspace(device, fastattn_blocksparse_attention_forward_workspace_size,
                                     sparse_plan, sparse_forward);
  if (!c.dense.backward) return;
  backward_workspace = give_workspace(
      device, fastattn_blocksparse_attention_backward_workspace_size, sparse_plan, sparse_backward);
}

fastattn_status FusedCall::run_forward(fastattn_stream stream) const {
  return fastattn_blocksparse_attention_forward(
      sparse_plan.get(), stream != nullptr ? stream : device.stream(), &sparse_forward);
}

fastattn_status FusedCall::run_backward(fastattn_stream stream) const {
  return fastattn_blocksparse_attention_backward(
      sparse_plan.get(), stream != nullptr ? stream : device.stream(), &sparse_backward);
}

std::string FusedCall::forward_kernel() const {
  return kernel_name(fastattn_blocksparse_attention_forward_kernel_name, sparse_plan,
                     sparse_forward);
}

std::string FusedCall::backward_kernel() const {
  return kernel_name(fastattn_blocksparse_attention_backward_kernel_name, sparse_plan,
                     sparse_backward);
}

std::string FusedCall::stray_writes() const {
  return attention::Call::stray_writes() + test::stray_writes({{"mask", &mask}});
}

fastattn_status FusedCall::run() const {
  const fastattn_status status = run_forward();
  return status != FASTATTN_SUCCESS ? status : run_backward();
}

std::string FusedCall::kernels() const {
  return text(" | ", forward_kernel(), " | ", backward_kernel());
}

std::string run_fused(Device& device, const FusedCase& c, std::string& title) {
  const auto reference = reference_for(c);
  fastattn_backend backend = device.backend();
  // The tuned 16-bit kernels need a positive scale.
  if (device.is_gpu() && c.dense.dtype != kFloat && c.dense.score_scale() <= 0)
    backend = FASTATTN_BACKEND_GENERAL;
  const FusedCall call(device, c, reference->blocks, reference->inputs);
  return run_passes(call, c.dense, *reference, backend, title, attention::Kernels::kGathered);
}

}  // namespace fastattn::test::blocksparse
