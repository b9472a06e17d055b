// Masks that hide whole tiles, or nothing of them, over sequences of several tiles.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionSkipping = BackendTest;
FASTATTN_TEST_ON(AttentionSkipping, kEveryBackend);

constexpr std::array kHeadDims{64, 128, 256};
constexpr int kBatch = 0b0001, kHead = 0b0010, kQuery = 0b0100, kKey = 0b1000;

// Rows of a mask are aligned in the first, and not in the others.
const std::array kBatches{padded(2, 272, 400), ragged({300, 0, 9, 70}, {331, 3, 700, 0}, 1),
                          padded(301, 523, {301, 40}, {390, 523}), padded(1, 385, 385)};

// Head sizes and batches take turns, with periods that share no factor with that of the types.
Case& add(Cases& cases) {
  const size_t turn = cases.size();
  return cases.emplace_back(Case{.head_dim = kHeadDims.at(turn % kHeadDims.size()),
                                 .heads = 1,
                                 .batch = kBatches.at(turn % kBatches.size()),
                                 .seed = turn});
}

// Two heads, for a mask that they share or do not.
Case& add_pair(Cases& cases) {
  Case& c = add(cases);
  c.heads = 2;
  c.head_dim = c.head_dim == 128 ? 72 : 16;
  return c;
}

// give_mask(case) with each option that changes the kernel, at each head size.
template <class GiveMask>
Cases with_each_option(const GiveMask& give_mask) {
  Cases cases;
  for (int option = 0; option < 5; ++option) {
    for (size_t size = 0; size < kHeadDims.size(); ++size) {
      Case& c = add(cases);
      c.dtype = cases.size() % 2 == 0 ? kHalf : kBfloat;
      c.dropout_p = option == 0 ? 0.2 : 0;
      c.softcap = option == 1 ? 3 : 0;
      c.deterministic = option == 2;
      c.heads = c.group = option == 3 ? 2 : 1;
      c.causal = option >= 3;
      if (option == 4) c.window = Window{200, 0};
      give_mask(c);
    }
  }
  return cases;
}

TEST_P(AttentionSkipping, KeyMasks) {
  Cases cases;
  for (const KeyMask mask : {KeyMask::kOnes, KeyMask::kRightPadding, KeyMask::kLeftPadding,
                             KeyMask::kTileHoles, KeyMask::kZeros}) {
    for (size_t turn = 0; turn < kBatches.size(); ++turn) {
      Case& c = add(cases);
      c.key_mask = mask;
      c.causal = cases.size() % 7 < 3;
      c.strided_tables = cases.size() % 7 == 4;
    }
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionSkipping, KeyMasksWithOptions) {
  check_tuned(device(), with_each_option([](Case& c) {
                c.key_mask = c.seed % 2 == 0 ? KeyMask::kTileHoles : KeyMask::kLeftPadding;
              }));
}

TEST_P(AttentionSkipping, BooleanMasks) {
  Cases cases;
  for (const MaskValues values :
       {MaskValues::kCausalPadding, MaskValues::kChunks, MaskValues::kHoles, MaskValues::kTiles,
        MaskValues::kRows, MaskValues::kOnes, MaskValues::kZeros}) {
    for (size_t size = 0; size < kHeadDims.size(); ++size) add(cases).mask = {values};
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionSkipping, BooleanMaskLayouts) {
  Cases cases;
  for (const int axes : {0, kBatch, kHead, kBatch | kHead, kQuery, kHead | kQuery, kKey,
                         kHead | kKey, kQuery | kKey}) {
    for (const bool zero_strides : {false, true}) {
      add_pair(cases).mask = {.values = MaskValues::kTiles,
                              .broadcast = axes,
                              .zero_strides = zero_strides,
                              .transposed = zero_strides && axes == 0};
    }
  }
  for (size_t turn = 0; turn < kBatches.size(); ++turn) {
    add_pair(cases).mask = {.values = MaskValues::kTiles,
                            .broadcast = kHead,
                            .transposed = turn % 2 == 0,
                            .misaligned = true};
  }
  Case& aligned_rows = add_pair(cases);
  aligned_rows.batch = kBatches[0];
  aligned_rows.mask = {.values = MaskValues::kTiles, .broadcast = kHead, .misaligned = true};
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionSkipping, BooleanMasksWithOptions) {
  check_tuned(device(), with_each_option([](Case& c) {
                c.mask = {c.seed % 4 == 3 ? MaskValues::kCausalPadding : MaskValues::kTiles,
                          c.seed % 2 == 0 ? kHead : 0};
              }));
}

TEST_P(AttentionSkipping, AdditiveMasks) {
  Cases cases;
  for (const BiasValues values :
       {BiasValues::kInfinityMask, BiasValues::kLowestMask, BiasValues::kMixedMask}) {
    for (const auto& [dtype, float32] :
         {std::pair{kHalf, false}, {kBfloat, false}, {kHalf, true}, {kFloat, true}}) {
      for (const int axes : {kHead, kHead | kQuery}) {
        Case& c = dtype == kFloat || float32 ? add_pair(cases) : add(cases);
        c.dtype = dtype;
        c.batch = kBatches.at(cases.size() % 5 % kBatches.size());
        c.bias = {values, float32, axes};
      }
    }
  }
  check_tuned(device(), cases);
}

TEST_P(AttentionSkipping, AdditiveMaskPatternsAndLayouts) {
  Cases cases;
  for (const MaskValues pattern : {MaskValues::kCausalPadding, MaskValues::kChunks,
                                   MaskValues::kRows, MaskValues::kOnes, MaskValues::kZeros}) {
    for (const BiasValues values : {BiasValues::kInfinityMask, BiasValues::kLowestMask})
      add_pair(cases).bias = {.values = values, .broadcast = kHead, .pattern = pattern};
  }
  constexpr BiasValues kMixed = BiasValues::kMixedMask;
  add_pair(cases).bias = {.values = kMixed};
  add_pair(cases).bias = {.values = kMixed, .broadcast = kBatch | kHead, .transposed = true};
  add_pair(cases).bias = {.values = kMixed, .broadcast = kHead, .misaligned = true};
  add_pair(cases).bias = {.values = kMixed, .broadcast = kHead | kQuery, .zero_strides = true};
  add_pair(cases).bias = {.values = kMixed, .broadcast = kHead | kKey};
  // A bias of 0 has a gradient like any other.
  for (const int axes : {kHead, kHead | kQuery}) {
    Case& c = add_pair(cases);
    c.bias = {BiasValues::kInfinityMask, false, axes};
    c.dbias = Dbias::kPlanType;
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionSkipping, AdditiveMasksWithOptions) {
  check_tuned(device(), with_each_option([](Case& c) {
                c.bias = {c.seed % 2 == 0 ? BiasValues::kMixedMask : BiasValues::kLowestMask, false,
                          c.seed % 4 == 3 ? kHead | kQuery : kHead};
              }));
}

TEST_P(AttentionSkipping, AllMasksAtOnce) {
  Cases cases;
  for (int turn = 0; turn < 4; ++turn) {
    Case& c = add(cases);
    c.key_mask = KeyMask::kRightPadding;
    c.mask = {MaskValues::kRows};
    c.bias = {BiasValues::kMixedMask, false, kBatch | kHead};
    c.sinks = Sinks::kNormal;
    c.dlse = c.dsinks = true;
    c.tie = turn % 2 == 0 ? 0 : 0x1p14;
    if (c.tie != 0) c.bias.values = BiasValues::kInfinityMask;
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionSkipping, SanitizeEachMask) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    const Case base{.dtype = head_dim == 128 ? kHalf : kBfloat,
                    .head_dim = head_dim,
                    .heads = 1,
                    .batch = head_dim == 128 ? padded(1, 144, 272) : ragged({131, 5}, {261, 9}, 1)};
    cases.emplace_back(base).key_mask = KeyMask::kTileHoles;
    cases.emplace_back(base).mask = {.values = MaskValues::kTiles, .misaligned = head_dim == 64};
    cases.emplace_back(base).bias = {.values = BiasValues::kMixedMask,
                                     .misaligned = head_dim == 64};
  }
  check_tuned(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::attention
