// The products, the softmax, its gradient and prefix_mask against the oracle.
#include "blocksparse/call.h"
#include "support/cases.h"

namespace fastattn::test::blocksparse {
namespace {

using Blocksparse = BackendTest;
FASTATTN_TEST_ON(Blocksparse, kUpToSm80);

constexpr std::array kHeadDims{8, 24, 64, 72, 128, 200, 13};
constexpr std::array kBits{Bits::kNone, Bits::kRandom, Bits::kMostlyOnes};

// About this many tokens, in whole blocks, with the options that `turn` selects.
Case of_tokens(int size, int queries, int keys, int turn) {
  return {.pattern = varied({.size = size, .bits = kBits.at(turn % kBits.size())}, turn),
          .rows = (queries + size - 1) / size,
          .columns = (keys + size - 1) / size,
          .seed = turn + 1U,
          .pooled = turn % 2 == 0};
}

TEST_P(Blocksparse, SanitizeEveryTypeAndBlockSize) {
  Cases cases;
  for (const fastattn_dtype dtype : kComputeTypes) {
    for (const fastattn_dtype sparse : kComputeTypes) {
      for (const int size : kBlockSizes) {
        const auto turn = static_cast<int>(cases.size());
        Case& c = cases.emplace_back(of_tokens(size, 40, 72, turn));
        c.dtype = dtype;
        c.sparse = sparse;
        c.head_dim = turn % 2 == 0 ? 24 : 72;
      }
      cases.push_back({.pattern = {.bits = Bits::kRandom},
                       .dtype = dtype,
                       .sparse = sparse,
                       .sparse_storage = Storage::kOdd});
    }
  }
  check(device(), cases);
}

TEST_P(Blocksparse, SanitizeEveryStorage) {
  constexpr std::array kStorages{Storage::kContiguous, Storage::kGaps, Storage::kOdd,
                                 Storage::kStrided};
  Cases cases;
  for (const Storage dense : kStorages) {
    for (const Storage sparse : kStorages) {
      for (const fastattn_dtype dtype : kComputeTypes) {
        const auto turn = static_cast<int>(cases.size());
        Case& c = cases.emplace_back(of_tokens(kBlockSizes.at(turn % 4), 56, 24, turn / 2));
        c.dtype = c.sparse = dtype;
        c.batch = 2;
        c.head_dim = 16;
        c.dense_storage = dense;
        c.sparse_storage = sparse;
      }
    }
  }
  check(device(), cases);
}

TEST_P(Blocksparse, HeadSizes) {
  Cases cases;
  for (const int size : kBlockSizes) {
    for (const int head_dim : kHeadDims) {
      const auto turn = static_cast<int>(cases.size());
      Case& c = cases.emplace_back(turn % 2 == 0 ? of_tokens(size, 72, 152, turn)
                                                 : of_tokens(size, 136, 88, turn));
      c.head_dim = head_dim;
      c.heads = head_dim > 72 ? 1 : 2;
      c.dtype = kShortTypes.at(turn / 2 % 2);
      c.sparse = kShortTypes.at(turn / 4 % 2);
    }
  }
  cases.push_back({.head_dim = 1});
  cases.push_back({.head_dim = 264});
  cases.push_back({.dtype = kFloat, .sparse = kFloat, .head_dim = 301});
  check(device(), cases);
}

// Lists of several steps, and rows that are grouped from far apart.
TEST_P(Blocksparse, LongLists) {
  Cases cases;
  for (const int size : kBlockSizes) {
    for (const Kind kind : {Kind::kRandom, Kind::kFixed, Kind::kBigBird}) {
      Case& c = cases.emplace_back(of_tokens(size, 392, 328, static_cast<int>(cases.size())));
      c.pattern.kind = kind;
      c.pattern.density = size < 32 ? 0.1 : 0.4;
      c.head_dim = 8;
      c.sparse = size == 16 || size == 64 ? kBfloat : kHalf;
    }
    Case& wide = cases.emplace_back(of_tokens(size, 136, 328, 0));
    wide.head_dim = size < 32 ? 72 : 136;
    wide.heads = 1;
    wide.sparse = size == 16 || size == 64 ? kFloat : kHalf;
  }
  check(device(), cases);
}

TEST_P(Blocksparse, EmptyRowsAndUnequalCounts) {
  Cases cases;
  for (const int size : kBlockSizes) {
    for (const bool bits_per_head : {false, true}) {
      cases.push_back({.pattern = {.size = size,
                                   .per_head = true,
                                   .holes = true,
                                   .bits = Bits::kRandom,
                                   .bits_per_head = bits_per_head},
                       .rows = size < 64 ? 5 : 2,
                       .columns = 3,
                       .head_dim = 8,
                       .heads = 3,
                       .batch = size < 64 ? 2 : 1,
                       .in_place = bits_per_head});
    }
  }
  check(device(), cases);
}

// A kernel that converted w to the dense type would overflow or flush it.
TEST_P(Blocksparse, SparseValuesOutsideTheDenseTypesRange) {
  Cases cases;
  for (const int size : kBlockSizes) {
    for (const auto& [dense, w] : {std::pair{0x1p-10, 0x1p17}, {0x1p13, 0x1p-26}}) {
      Case& c = cases.emplace_back(of_tokens(size, 40, 72, static_cast<int>(cases.size())));
      c.sparse = kBfloat;
      c.dense_deviation = dense;
      c.w_deviation = w;
    }
  }
  check(device(), cases);
}

TEST_P(Blocksparse, InPlace) {
  Cases cases;
  for (const int size : kBlockSizes) {
    for (const fastattn_dtype dtype : kComputeTypes) {
      Case& c = cases.emplace_back(of_tokens(size, 24, 136, static_cast<int>(cases.size()) / 2));
      c.dtype = c.sparse = dtype;
      c.head_dim = 8;
      c.sparse_storage = cases.size() % 2 == 0 ? Storage::kOdd : Storage::kContiguous;
      c.in_place = true;
    }
  }
  check(device(), cases);
}

TEST_P(Blocksparse, ScalesAndExtremeScores) {
  Cases cases;
  for (const fastattn_dtype dtype : kComputeTypes) {
    const Case base{.pattern = {.bits = Bits::kRandom}, .dtype = dtype, .sparse = dtype};
    for (const double scale : {0.125, -0.7, 0.0, 30.0}) cases.emplace_back(base).scale = scale;
    for (const double shift : {-120, 9000}) cases.emplace_back(base).x_shift = shift;
    cases.emplace_back(base).x_deviation = 1000;
  }
  check(device(), cases);
}

// Rows that take more and more threads, and rows too long to be held in registers.
TEST_P(Blocksparse, SanitizeLongRows) {
  Cases cases;
  for (const auto& [size, keys] :
       {std::pair{8, 264}, {16, 1040}, {8, 2056}, {8, 4104}, {8, 8200}, {16, 9008}, {64, 8256}}) {
    Case& c = cases.emplace_back(of_tokens(size, 1, keys, static_cast<int>(cases.size())));
    c.pattern.density = 1;
    c.pattern.holes = false;
    c.head_dim = 8;
    c.heads = 1;
    c.dtype = c.sparse = kComputeTypes.at(cases.size() / 2 % 3);
    c.in_place = cases.size() % 2 == 1;
  }
  check(device(), cases);
}

TEST_P(Blocksparse, Prefixes) {
  Cases cases;
  for (const int size : {8, 16, 32, 64}) {
    for (const int prefix : {0, 1, size - 1, size, size + 3, 2 * size - 1, 2 * size}) {
      Case& c = cases.emplace_back(of_tokens(size, 2 * size, 2 * size, prefix + size / 8));
      c.pattern.density = 1;
      c.pattern.holes = false;
      c.head_dim = 8;
      c.prefix = prefix;
    }
  }
  check(device(), cases);
}

TEST_P(Blocksparse, SanitizeNothingToDo) {
  check(device(), {
                      {.pattern = {.density = 0, .bits = Bits::kRandom}},
                      {.pattern = {.size = 128, .density = 0, .per_head = true}, .dtype = kFloat},
                      {.rows = 0},
                      {.columns = 0},
                      {.batch = 0},
                  });
}

Case draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.pattern = draw_pattern(random), .seed = seed};
  const int most = std::max(random.pick({40, 40, 80, 160}) / c.pattern.size, 1);
  c.rows = random.between(1, most);
  c.columns = random.between(1, most + 1);
  c.dtype = random.pick({kHalf, kBfloat, kHalf, kBfloat, kFloat});
  c.sparse = random.pick({c.dtype, c.dtype, kHalf, kBfloat, kFloat});
  c.head_dim = random.pick({8, 16, 8 * random.between(1, 10), random.between(1, 40)});
  c.heads = random.between(1, c.pattern.size < 64 ? 3 : 2);
  c.batch = c.pattern.size < 64 ? random.between(1, 2) : 1;
  if (random.chance(0.5)) c.scale = random.pick({0.125, 1.5, -0.3});
  c.prefix = random.between(0, c.columns * c.pattern.size);
  if (random.chance(0.4)) c.dense_storage = static_cast<Storage>(random.between(1, 3));
  if (random.chance(0.4)) c.sparse_storage = static_cast<Storage>(random.between(1, 3));
  c.in_place = random.chance(0.3);
  c.pooled = random.chance(0.3);
  return c;
}

TEST_P(Blocksparse, PropertyRandomCases) {
  Cases cases = random_cases(draw_case);
  cases.resize((cases.size() + 1) / 2);  // fused attention has the other half
  check(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::blocksparse
