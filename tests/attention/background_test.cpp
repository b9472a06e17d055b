// Batches so large that backward on Hopper prepares and rounds its queries in the background. They
// are beyond the oracle, so a deterministic call, which has no background, stands in for it.
#include "blocksparse/fused.h"

namespace fastattn::test::attention {
namespace {

constexpr std::array<fastattn_backend, 1> kHopper{FASTATTN_BACKEND_SM90};
using AttentionBackground = BackendTest;
FASTATTN_TEST_ON(AttentionBackground, kHopper);

// Only the order of dq's fp32 sums differs. The call without order comes first, so that it finds
// the workspace and the gradients poisoned, and last, so that it finds the counters used.
std::string order_errors(const Call& call, fastattn_dtype dtype, int32_t& deterministic) {
  const auto gradients = [&](bool ordered) {
    deterministic = ordered ? 1 : 0;
    require(finished(call.device.stream(), call.run_backward()));
    return std::array{call.dq.read(), call.dk.read(), call.dv.read()};
  };
  require(call.run_forward());
  const auto first = gradients(false), ordered = gradients(true), last = gradients(false);
  Expected dq{ordered[0], {}};
  const double rounding = Format::of(dtype).epsilon(),
               reordering = std::ranges::max(dq.want) * 0x1p-18;
  for (const double x : dq.want) dq.allowed.push_back(std::abs(x) * rounding + reordering);

  for (const Tensor* written :
       {&call.out, &call.lse, &call.forward_workspace, &call.backward_workspace})
    written->accept();
  std::string errors = call.stray_writes();
  for (const auto* got : {&first, &last}) {
    errors += mismatch("dq", call.dq.shape(), (*got)[0], dq) +
              mismatch("dk", call.dk.shape(), (*got)[1], exactly(ordered[1])) +
              mismatch("dv", call.dv.shape(), (*got)[2], exactly(ordered[2]));
  }
  return errors;
}

std::string run_dense(Device& device, const Case& unordered, std::string& title) {
  Case c = unordered;
  c.deterministic = true;  // for the workspace
  Call call(device, c, make_inputs(c));
  call.forward.offsets_k = call.forward.offsets_q;
  call.forward.lengths_k = call.forward.lengths_q;
  title += " | " + call.backward_kernel();
  return order_errors(call, c.dtype, call.backward.deterministic);
}

std::string run_sparse(Device& device, const blocksparse::FusedCase& c, std::string& title) {
  const int side = (c.dense.batch.keys.extent + c.pattern.size - 1) / c.pattern.size;
  blocksparse::FusedCall call(device, c, make_blocks(c.pattern, c.dense.heads, side, side, 1),
                              make_inputs(c.dense));
  title += call.kernels();
  return order_errors(call, c.dense.dtype, call.sparse_backward.deterministic);
}

const Lengths kMixed{2100, 0, 700, 1, 1290, 128, 129, 1500, 63, 257};

TEST_P(AttentionBackground, EachKernel) {
  check_cases<Case>(
      device(),
      {
          {.head_dim = 16, .heads = 13, .batch = padded(5, 1500, 1400)},
          {.dtype = kBfloat,
           .head_dim = 40,
           .heads = 33,
           .batch = padded(2, 2048, 2048),
           .causal = true},
          {.head_dim = 72, .heads = 22, .batch = padded(3, 300, 1100), .dropout_p = 0.1},
          {.dtype = kBfloat,
           .head_dim = 136,
           .value_dim = 8,
           .heads = 20,
           .batch = padded(3, 200, 1100)},
          {.head_dim = 200, .value_dim = 136, .heads = 14, .batch = padded(2, 193, 1100)},
          {.head_dim = 8,
           .heads = 16,
           .batch = padded(4, 1300, 1300),
           .key_mask = KeyMask::kLeftPadding,
           .dlse = true},
          {.head_dim = 8,
           .heads = 16,
           .batch = padded(4, 1300, 1300),
           .block_mask = {BlockValues::kCrossed}},
          {.head_dim = 8, .heads = 16, .batch = padded(4, 1300, 1300), .deviation = 20},
      },
      run_dense);
}

TEST_P(AttentionBackground, Paced) {
  check_cases<Case>(
      device(),
      {
          {.dtype = kBfloat,
           .head_dim = 64,
           .heads = 19,
           .batch = padded(7, 1000, 1000),
           .causal = true},
          {.head_dim = 8, .heads = 41, .batch = padded(9, 590, 590), .causal = true, .dlse = true},
          {.head_dim = 104, .heads = 23, .batch = padded(5, 270, 700), .dropout_p = 0.1},
          {.head_dim = 8, .heads = 37, .batch = padded(4, 2001, 470)},
          {.dtype = kBfloat, .head_dim = 200, .heads = 17, .batch = padded(4, 210, 610)},
          {.head_dim = 8,
           .heads = 20,
           .batch = padded(6, 750, 750),
           .key_mask = KeyMask::kLeftPadding},
      },
      run_dense);
}

TEST_P(AttentionBackground, SanitizePacedLengths) {
  const Lengths lengths{900, 0, 700, 1, 890, 128, 129, 1000, 63, 257};
  check_cases<Case>(device(),
                    {
                        {.head_dim = 8,
                         .heads = 40,
                         .group = 2,
                         .batch = bounded(ragged(lengths, lengths, 5)),
                         .causal = true},
                        {.dtype = kBfloat,
                         .head_dim = 8,
                         .heads = 16,
                         .batch = padded(1000, 1000, lengths, lengths),
                         .causal = true},
                    },
                    run_dense);
}

TEST_P(AttentionBackground, SanitizeLengths) {
  check_cases<Case>(device(),
                    {
                        {.head_dim = 8,
                         .heads = 32,
                         .group = 2,
                         .batch = bounded(ragged(kMixed, kMixed, 5)),
                         .causal = true},
                        {.dtype = kBfloat,
                         .head_dim = 8,
                         .heads = 16,
                         .batch = padded(2100, 2100, kMixed, kMixed)},
                    },
                    run_dense);
}

TEST_P(AttentionBackground, BlockSparse) {
  using blocksparse::Kind;
  const Case dense{
      .head_dim = 16, .heads = 12, .batch = padded(3, 3000, 3000), .deterministic = true};
  check_cases<blocksparse::FusedCase>(device(),
                                      {{{.size = 64, .kind = Kind::kBigBird}, dense},
                                       {{.size = 32, .kind = Kind::kFixed}, dense},
                                       {{.size = 64, .density = 0.08, .holes = true}, dense}},
                                      run_sparse);
}

}  // namespace
}  // namespace fastattn::test::attention
