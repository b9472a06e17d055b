// The block mask, alone and with each other option.
#include <algorithm>

#include "attention/check.h"
#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

using AttentionBlockMask = BackendTest;
FASTATTN_TEST_ON(AttentionBlockMask, kEveryBackend);

constexpr std::array kHeadDims{64, 128, 256};
constexpr BlockValues kMany = BlockValues::kMany, kCrossed = BlockValues::kCrossed;

const Batch kPadded = padded(270, 390, {270, 70}, {300, 390});
const Batch kRagged = ragged({260, 0, 9, 70}, {330, 3, 200, 0}, 1);

TEST_P(AttentionBlockMask, SanitizeEmptyRowAndColumn) {
  constexpr int kSize = 64, kLength = 3 * kSize;
  const Case c{
      .heads = 1, .batch = padded(1, kLength, kLength), .block_mask = {kMany, kSize, kSize}};
  Inputs inputs = make_inputs(c);
  inputs.block_mask = {1, 0, 1, 0, 0, 0, 1, 0, 1};
  const Call call(device(), c, inputs);
  require(call.run_forward());
  require(call.run_backward());
  EXPECT_EQ(call.errors(expect(c, inputs)), "");
  const auto middle_third_is = [](const Tensor& tensor, double value) {
    const Values values = tensor.read();
    const auto third = std::ssize(values) / 3;
    return std::count(values.begin() + third, values.begin() + 2 * third, value) == third &&
           std::ranges::count(values, value) < 2 * third;
  };
  EXPECT_TRUE(middle_third_is(call.lse, -kInfinity));
  for (const Tensor* tensor : {&call.out, &call.dq, &call.dk, &call.dv})
    EXPECT_TRUE(middle_third_is(*tensor, 0));
}

TEST_P(AttentionBlockMask, HiddenKeysMayHoldNan) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    for (const int size : {7, 48, 64, 128}) {
      const bool grouped = size % 64 == 0 && head_dim == 64;
      cases.push_back({.head_dim = head_dim,
                       .heads = grouped ? 4 : 1,
                       .group = grouped ? 2 : 1,
                       .batch = cases.size() % 3 == 0 ? kPadded : kRagged,
                       .block_mask = {kCrossed, size, size},
                       .nans = Nans::kHiddenBlocks});
    }
  }
  for (const int size : {16, 128}) {
    Case c{.batch = kRagged, .block_mask = {kCrossed, 64, size}, .nans = Nans::kHiddenBlocks};
    cases.emplace_back(c).softcap = 3;
    cases.emplace_back(c).tie = 0x1p14;
    cases.emplace_back(c).block_mask.values = BlockValues::kZeros;
    cases.emplace_back(c).batch = padded(2, 1, 700);
    c.bias = {BiasValues::kNormal, false, 0b0001};
    c.dbias = Dbias::kFloat32;
    c.deterministic = true;
    cases.push_back(c);
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionBlockMask, BlockSizes) {
  Cases cases;
  for (const auto& [queries, keys] : {std::pair{0, 0},
                                      {1, 1},
                                      {7, 7},
                                      {16, 16},
                                      {48, 48},
                                      {64, 64},
                                      {128, 128},
                                      {192, 192},
                                      {256, 256},
                                      {64, 128},
                                      {128, 64},
                                      {256, 64},
                                      {64, 192},
                                      {1, 64},
                                      {128, 1},
                                      {100, 33},
                                      {0, 64},
                                      {1 << 30, 128},
                                      {64, 1000}}) {
    const bool fast = queries % 64 == 0 && keys % 64 == 0;
    for (size_t turn = 0; turn < (fast ? 2 : 1); ++turn) {
      cases.push_back({.head_dim = kHeadDims.at(cases.size() % 3),
                       .heads = 1,
                       .batch = cases.size() % 2 == 0 ? padded(1, 400, 530) : kRagged,
                       .block_mask = {kMany, queries, keys},
                       .seed = cases.size()});
    }
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionBlockMask, BroadcastsAndGroups) {
  Cases cases;
  for (int axes = 0; axes < 4; ++axes) {
    for (const int group : {1, 2, 4}) {
      cases.push_back({.head_dim = group == 2 ? 72 : 32,
                       .heads = 4,
                       .group = group,
                       .batch = cases.size() % 2 == 0 ? padded(2, 140, 270) : kRagged,
                       .block_mask = {.values = kMany,
                                      .size_q = 64,
                                      .size_k = axes == 1 ? 128 : 64,
                                      .broadcast = axes,
                                      .zero_strides = group == 2,
                                      .transposed = group == 4,
                                      .misaligned = group == 1}});
    }
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionBlockMask, Densities) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    for (const BlockValues values : {BlockValues::kOnes, BlockValues::kZeros})
      cases.push_back({.head_dim = head_dim, .heads = 1, .batch = kRagged, .block_mask = {values}});
  }
  // More than 32 and 64 tiles in a row, and in a column.
  for (const Batch& batch : {padded(1, 130, 8400), padded(1, 8400, 130), padded(3, 2, 4300)}) {
    cases.push_back(
        {.head_dim = 16, .heads = 1, .batch = batch, .block_mask = {BlockValues::kFew}});
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionBlockMask, WithEachOption) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    const auto add = [&]() -> Case& {
      const int size = std::array{128, 64, 128, 64, 48}.at(cases.size() % 5);
      return cases.emplace_back(Case{.head_dim = head_dim,
                                     .heads = 1,
                                     .batch = cases.size() % 2 == 0 ? kPadded : kRagged,
                                     .block_mask = {kMany, size, size},
                                     .seed = cases.size()});
    };
    add().causal = true;
    add().window = Window{150, 20};
    Case& from_start = add();
    from_start.causal = from_start.from_start = true;
    add().dropout_p = 0.3;
    add().softcap = 2;
    add().key_mask = KeyMask::kLeftPadding;
    add().mask = {MaskValues::kTiles};
    add().alibi = Alibi::kPerHead;
    add().deterministic = true;
    add().tie = -0x1p14;
    add().backward = false;
    Case& sunk = add();
    sunk.sinks = Sinks::kNormal;
    sunk.dlse = sunk.dsinks = true;
    for (const int summed : {0b0000, 0b0101}) {
      Case& biased = add();
      biased.bias = {BiasValues::kNormal, false, summed};
      biased.dbias = Dbias::kPlanType;
    }
  }
  // A period of 5 would tie each block size to one type.
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = i % 4 < 2 ? kBfloat : kHalf;
  cases.push_back(
      {.dtype = kFloat, .batch = kRagged, .block_mask = {kMany, 48, 64}, .tie = 0x1p14});
  check_tuned(device(), cases);
}

TEST_P(AttentionBlockMask, SanitizeWithEverything) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    Case c{.head_dim = head_dim,
           .group = 2,
           .batch = ragged({140, 9}, {200, 70}, 1),
           .block_mask = {kCrossed, 64, 64},
           .nans = Nans::kHiddenBlocks};
    cases.push_back(c);
    c.block_mask = {kMany, 24, 40};
    c.causal = c.deterministic = true;
    c.softcap = 5;
    c.dropout_p = 0.1;
    c.key_mask = KeyMask::kHoles;
    c.bias = {BiasValues::kHiding, false, 0b0001};
    c.dbias = Dbias::kPlanType;
    cases.push_back(c);
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionBlockMask, SanitizeSequencesThatOutgrowIt) {
  const Batch batch = ragged({5, 129, 128}, {65, 30, 64});
  Cases cases;
  for (const auto& [rows, columns] : {std::pair{2, 2}, {3, 1}, {1, 1}, {5, 4}}) {
    cases.push_back(
        {.batch = batch,
         .block_mask = {
             .values = kMany, .size_q = 64, .size_k = 64, .rows = rows, .columns = columns}});
  }
  check_tuned(device(), in_alternate_types(cases));

  const Call call(device(), cases.front());
  EXPECT_TRUE(fails(finished(stream(), call.run_forward()), FASTATTN_ERROR_BAD_DATA,
                    "the queries that block_mask covers"));
}

TEST_P(AttentionBlockMask, Refusals) {
  using Forward = fastattn_attention_forward_args;
  Call call(device(),
            {.heads = 4, .group = 2, .batch = padded(3, 9, 20), .block_mask = {kMany, 4, 8}});
  const Forward valid = call.forward;
  for (const auto& [words, make, status] : std::initializer_list<Mistake<Forward>>{
           {"block_mask has type int32",
            [](Forward& a) { a.block_mask.dtype = FASTATTN_DTYPE_INT32; }},
           {"block_mask has rank 3", [](Forward& a) { a.block_mask.rank = 3; }},
           {"block_mask has shape", [](Forward& a) { a.block_mask.shape[0] = 2; }},
           {"block_mask has shape", [](Forward& a) { a.block_mask.shape[1] = 2; }},
           {"block_mask has shape", [](Forward& a) { a.block_mask.shape[2] = 1; }},
           {"block_mask has shape", [](Forward& a) { a.block_mask.shape[3] = 2; }},
           {"block_mask has shape", [](Forward& a) { a.block_size_q = 0; }},
           {"block_mask has shape", [](Forward& a) { a.block_size_k = 10; }},
           {"block_size_q is -1", [](Forward& a) { a.block_size_q = -1; }},
           {"block_size_k is -64", [](Forward& a) { a.block_size_k = -64; }},
           {"block_mask.data is NULL", [](Forward& a) { a.block_mask.data = nullptr; }},
           {"overlap", [](Forward& a) { a.block_mask.data = a.out.data; }}}) {
    call.forward = valid;
    make(call.forward);
    EXPECT_TRUE(fails(call.run_forward(), status, words));
    // Backward only reads out.
    if (call.forward.block_mask.data == valid.out.data) continue;
    EXPECT_TRUE(fails(call.run_backward(), status, words));
  }
  EXPECT_EQ(call.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::attention
