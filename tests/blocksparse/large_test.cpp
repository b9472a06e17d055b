// A sequence too long for the whole oracle.
#include <set>

#include "blocksparse/fused.h"

namespace fastattn::test::blocksparse {
namespace {

using BlocksparseLarge = BackendTest;
FASTATTN_TEST_ON(BlocksparseLarge, kGpuBackends);

constexpr int kTokens = 65536, kSize = 64, kBlocks = kTokens / kSize, kDim = 16;

// Three blocks round the diagonal and two from anywhere.
Blocks long_layout(int side) {
  const Tensor layout(Device::cpu(), FASTATTN_DTYPE_UINT8, {1, side, side});
  const fastattn_blocksparse_pattern_bigbird_args args{
      .struct_size = sizeof args, .layout = layout.view(), .window = 1, .random_blocks = 2};
  require(fastattn_blocksparse_pattern_bigbird(&args));
  return list_blocks(kSize, layout);
}

// The tokens of some blocks, each of `width` values.
Values gather(const Values& all, const std::set<int>& blocks, int width) {
  Values part;
  for (const int block : blocks) {
    const auto first = all.begin() + block * kSize * width;
    part.insert(part.end(), first, first + kSize * width);
  }
  return part;
}

// The rows that meet one column, with all their keys, are a small problem. It gives the results
// of those queries, and the gradients of that column's keys.
std::string sample_errors(const attention::Case& whole, const Blocks& blocks,
                          const attention::Inputs& inputs, const attention::Outputs<Values>& got,
                          int column) {
  std::set<int> rows, columns;
  for (const Block& block : blocks.of(0)) {
    if (block.column == column) rows.insert(block.row);
  }
  std::vector<Block> list = blocks.of(0);
  std::erase_if(list, [&](const Block& block) { return !rows.contains(block.row); });
  for (const Block& block : list) columns.insert(block.column);
  const auto place = [](const std::set<int>& all, int index) {
    return static_cast<int>(std::distance(all.begin(), all.find(index)));
  };
  for (Block& block : list) block = {place(rows, block.row), place(columns, block.column)};

  attention::Case c = whole;
  c.batch =
      padded(1, static_cast<int>(rows.size()) * kSize, static_cast<int>(columns.size()) * kSize);
  attention::Inputs part{gather(inputs.q, rows, kDim), gather(inputs.k, columns, kDim),
                         gather(inputs.v, columns, kDim), gather(inputs.dout, rows, kDim)};
  add_bias({.size = kSize, .heads = {list}}, c, part);
  const auto want = expect(c, part);
  const auto key_errors = [&](const char* name, const Values& all, const Expected& expected) {
    const std::set<int> own{place(columns, column)};
    return mismatch(name, {kSize, kDim}, gather(all, {column}, kDim),
                    {gather(expected.want, own, kDim), gather(expected.allowed, own, kDim)});
  };
  return mismatch("out", c.q_shape(), gather(got.out, rows, kDim), want.out) +
         mismatch("lse", c.lse_shape(), gather(got.lse, rows, 1), want.lse) +
         mismatch("dq", c.q_shape(), gather(got.dq, rows, kDim), want.dq) +
         key_errors("dk", got.dk, want.dk) + key_errors("dv", got.dv, want.dv);
}

// Of both passes together, for the same call on another number of tokens.
uint64_t workspace_bytes(const FusedCall& call, const OwnedPlan& owner, int tokens) {
  auto forward = call.sparse_forward;
  auto backward = call.sparse_backward;
  backward.forward = &forward;
  for (fastattn_tensor* tensor : {&forward.q, &forward.k, &forward.v, &forward.out, &backward.dout,
                                  &backward.dq, &backward.dk, &backward.dv}) {
    tensor->shape[1] = tokens;
  }
  forward.lse.shape[2] = tokens;
  fastattn_plan plan = owner.get();
  uint64_t first = 0, second = 0;
  require(fastattn_blocksparse_attention_forward_workspace_size(plan, &forward, &first));
  require(fastattn_blocksparse_attention_backward_workspace_size(plan, &backward, &second));
  return first + second;
}

TEST_P(BlocksparseLarge, LongSequence) {
  const FusedCase c{
      {.size = kSize},
      {.head_dim = kDim, .heads = 1, .batch = padded(1, kTokens, kTokens), .pooled = true}};
  const auto blocks = cached<Blocks>("blocks", [] { return long_layout(kBlocks); });
  const auto inputs = cached<attention::Inputs>("inputs", [&] { return make_inputs(c.dense); });
  const FusedCall call(device(), c, *blocks, *inputs);
  SCOPED_TRACE(c.dense.describe() + call.kernels());
  require(finished(stream(), call.run()));
  const attention::Outputs<Values> got{call.out.read(), call.lse.read(), call.dq.read(),
                                       call.dk.read(), call.dv.read()};
  for (const Values* values : {&got.out, &got.lse, &got.dq, &got.dk, &got.dv}) {
    EXPECT_TRUE(std::ranges::all_of(*values, [](double x) { return std::isfinite(x); }));
  }
  EXPECT_EQ(call.stray_writes(), "");
  constexpr std::array kColumns{0, kBlocks / 2 + 1, kBlocks - 1};
  std::vector<std::string> titles(kColumns.size(), c.dense.describe() + call.kernels());
  run_cases(device(), std::move(titles), [&](Device& /*lane*/, size_t index, std::string& title) {
    title += text(" | the rows that meet column ", kColumns.at(index));
    return sample_errors(c.dense, *blocks, *inputs, got, kColumns.at(index));
  });

  // A quarter more than proportional covers the variety of random layouts; a square would be 16.
  const OwnedPlan quarter = create_plan(context(), long_layout(kBlocks / 4));
  const uint64_t bytes = workspace_bytes(call, call.sparse_plan, kTokens);
  EXPECT_LE(bytes, 5 * workspace_bytes(call, quarter, kTokens / 4));
  // Two float32 rows of the widest kernel for each token.
  EXPECT_LE(bytes, uint64_t{kTokens} * 2 * 256 * sizeof(float));
}

}  // namespace
}  // namespace fastattn::test::blocksparse
