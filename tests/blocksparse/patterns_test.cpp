// The pattern builders against their definitions, and what a plan says about its layout.
#include <functional>
#include <set>

#include "blocksparse/pattern.h"
#include "support/accuracy.h"
#include "support/arguments.h"

namespace fastattn::test::blocksparse {
namespace {

using BlocksparsePlan = BackendTest;
FASTATTN_TEST_ON(BlocksparsePlan, kEachDevice);

using BigBird = fastattn_blocksparse_pattern_bigbird_args;

const std::vector<Shape> kShapes{{3, 13, 13}, {2, 5, 17}, {4, 17, 6}, {1, 1, 1}, {2, 0, 4}};

Tensor make_globals(const std::set<int>& globals) {
  if (globals.empty()) return {};
  Tensor tensor(Device::cpu(), FASTATTN_DTYPE_INT32, {std::ssize(globals)}, {.step = 2});
  tensor.write({globals.rbegin(), globals.rend()});
  return tensor;
}

template <class Args>
Values build(fastattn_status (*builder)(const Args*), Args args, const Shape& shape) {
  const Tensor layout(Device::cpu(), args.causal == 1 ? FASTATTN_DTYPE_BOOL : FASTATTN_DTYPE_UINT8,
                      shape, shape[0] == 2 ? Layout{.order = {2, 0, 1}, .gap = 1} : Layout{});
  args.struct_size = sizeof args;
  args.layout = layout.view();
  require(builder(&args));
  const Values present = layout.read();
  EXPECT_TRUE(layout.intact());
  return present;
}

using Definition = std::function<bool(int head, int r, int c)>;

// Tries each of the shapes, and the causal variant.
template <class Args>
void expect_pattern(fastattn_status (*builder)(const Args*), Args args, const Definition& present,
                    const std::vector<Shape>& shapes = kShapes) {
  for (const Shape& shape : shapes) {
    for (const int causal : {0, 1}) {
      Values want;
      for (int head = 0; head < shape[0]; ++head) {
        for (int r = 0; r < shape[1]; ++r) {
          for (int c = 0; c < shape[2]; ++c) {
            want.push_back(present(head, r, c) && (causal == 0 || c <= r) ? 1 : 0);
          }
        }
      }
      args.causal = causal;
      EXPECT_EQ(mismatch("layout", shape, build(builder, args, shape), exactly(want)), "")
          << "causal=" << causal << " window=" << args.window;
    }
  }
}

TEST(BlocksparsePatterns, LocalAndStrided) {
  for (const int window : {0, 2, INT32_MAX}) {
    const auto local = [&](int /*head*/, int r, int c) { return std::abs(r - c) <= window; };
    expect_pattern(fastattn_blocksparse_pattern_local, {.window = window}, local);
    for (const int stride : {1, 4, INT32_MAX}) {
      SCOPED_TRACE(text("stride=", stride));
      expect_pattern(
          fastattn_blocksparse_pattern_strided, {.window = window, .stride = stride},
          [&](int head, int r, int c) { return local(head, r, c) || (r - c) % stride == 0; });
    }
  }
}

TEST(BlocksparsePatterns, Fixed) {
  for (const auto& [window, globals] : {std::pair{1, 0}, {4, 1}, {5, 2}, {3, 3}, {20, 9}}) {
    for (const int rotate : {0, 1}) {
      SCOPED_TRACE(text("globals=", globals, " rotate=", rotate));
      expect_pattern(fastattn_blocksparse_pattern_fixed,
                     {.window = window, .globals = globals, .rotate = rotate},
                     [&](int head, int r, int c) {
                       const int place = (c + rotate * head * globals) % window;
                       return r / window == c / window || place >= window - globals;
                     });
    }
  }
}

TEST(BlocksparsePatterns, Longformer) {
  for (const std::set<int>& globals : {std::set<int>{}, {0}, {1, 4, 12}}) {
    const Tensor listed = make_globals(globals);
    const auto present = [&](int /*head*/, int r, int c) {
      return std::abs(r - c) <= 1 || globals.contains(r) || globals.contains(c);
    };
    const std::vector<Shape> shapes(kShapes.begin(), kShapes.begin() + 3);
    expect_pattern(fastattn_blocksparse_pattern_longformer,
                   {.global_blocks = listed.view(), .window = 1}, present, shapes);
    expect_pattern(fastattn_blocksparse_pattern_bigbird,
                   {.global_blocks = listed.view(), .window = 1}, present, shapes);
  }
}

TEST(BlocksparsePatterns, BigBirdAddsBlocksToEachRow) {
  const Tensor globals = make_globals({2});
  for (const Shape& shape : {Shape{3, 13, 13}, {2, 5, 17}, {2, 17, 6}}) {
    for (const auto& [causal, more] : {std::pair{0, 1}, {0, 3}, {1, 3}, {0, INT32_MAX}}) {
      BigBird args{.global_blocks = globals.view(), .causal = causal, .window = 1, .seed = 9};
      const Values base = build(fastattn_blocksparse_pattern_bigbird, args, shape);
      args.random_blocks = more;
      const Values got = build(fastattn_blocksparse_pattern_bigbird, args, shape);
      for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
        int room = 0, added = 0;
        for (int64_t c = 0; c < shape[2]; ++c) {
          const int64_t at = row * shape[2] + c;
          if (base[at] == 1 || (causal == 1 && c > row % shape[1])) {
            ASSERT_EQ(got[at], base[at]) << "row " << row << ", column " << c;
          } else {
            room += 1;
            added += static_cast<int>(got[at]);
          }
        }
        EXPECT_EQ(added, std::min(room, more)) << "row " << row << " of " << shape_text(shape);
      }
    }
  }
}

TEST(BlocksparsePatterns, BigBirdDrawsEvenlyFromTheSeed) {
  constexpr int kHeads = 400, kSide = 11, kArea = kSide * kSide;
  const auto draw = [](uint64_t seed) {
    return build(fastattn_blocksparse_pattern_bigbird, {.random_blocks = 2, .seed = seed},
                 {kHeads, kSide, kSide});
  };
  const Values first = draw(1);
  EXPECT_TRUE(first == draw(1));
  EXPECT_FALSE(first == draw(1 + (uint64_t{1} << 32)));
  // A block off the diagonal is present in a fifth of the heads: 80, with a deviation of 8.
  for (int block = 0; block < kArea; ++block) {
    double count = 0;
    for (int head = 0; head < kHeads; ++head) count += first[head * kArea + block];
    if (block / kSide != block % kSide) {
      EXPECT_NEAR(count, 80, 5 * 8) << "block " << block;
    }
  }
}

// The header promises the same draws in every release, so these are those of the first.
TEST(BlocksparsePatterns, BigBirdDrawsNeverChange) {
  const Values present = build(fastattn_blocksparse_pattern_bigbird,
                               {.random_blocks = 2, .seed = 0x123456789}, {2, 3, 16});
  std::vector<int> columns;
  for (int i = 0; i < std::ssize(present); ++i) {
    if (present[i] != 0) columns.push_back(i % 16);
  }
  EXPECT_EQ(columns, (std::vector{0, 12, 14, 1, 2, 15, 0, 2, 13, 0, 6, 7, 1, 10, 13, 2, 5, 11}));
}

template <class Args>
void expect_refused(fastattn_status (*builder)(const Args*), Args args, const char* words) {
  const Tensor layout(Device::cpu(), FASTATTN_DTYPE_UINT8, {2, 4, 6});
  args.struct_size = sizeof args;
  if (args.layout.dtype == FASTATTN_DTYPE_ABSENT) args.layout = layout.view();
  EXPECT_TRUE(refused(builder(&args), words));
  EXPECT_TRUE(layout.intact()) << words;
}

TEST(BlocksparsePatterns, Refusals) {
  const Tensor flat(Device::cpu(), FASTATTN_DTYPE_UINT8, {4, 6});
  const Tensor floats(Device::cpu(), kFloat, {1, 4, 6});
  const Tensor beyond = make_globals({0, 6}), negative = make_globals({-1});
  expect_refused(fastattn_blocksparse_pattern_local, {.window = -1}, "window is -1");
  expect_refused(fastattn_blocksparse_pattern_local, {.causal = 2}, "causal is 2");
  expect_refused(fastattn_blocksparse_pattern_local, {.layout = flat.view()}, "layout has rank 2");
  expect_refused(fastattn_blocksparse_pattern_local, {.layout = floats.view()}, "layout has type");
  expect_refused(fastattn_blocksparse_pattern_strided, {}, "stride is 0");
  expect_refused(fastattn_blocksparse_pattern_fixed, {}, "window is 0");
  expect_refused(fastattn_blocksparse_pattern_fixed, {.window = 2, .globals = 3}, "globals is 3");
  expect_refused(fastattn_blocksparse_pattern_longformer, {.global_blocks = beyond.view()}, "is 6");
  expect_refused(fastattn_blocksparse_pattern_bigbird, {.global_blocks = negative.view()}, "is -1");
  expect_refused(fastattn_blocksparse_pattern_bigbird, {.random_blocks = -1}, "random_blocks is");
  EXPECT_EQ(stray_writes({{"flat", &flat}, {"floats", &floats}}), "");
}

TEST_P(BlocksparsePlan, NumbersBlocksInRowMajorOrder) {
  int turn = 0;
  // The plan's table has a word for each 32 columns.
  for (const auto& [rows, columns] : {std::pair{1, 1}, {7, 32}, {5, 33}, {40, 70}, {0, 3}}) {
    for (const double density : {0.0, 0.1, 0.6, 1.0}) {
      ++turn;
      const Pattern pattern = varied({.size = kBlockSizes.at(turn % 5), .density = density}, turn);
      const Blocks blocks = make_blocks(pattern, 3, rows, columns, 0);
      const Layout strides = turn % 2 == 0 ? Layout{.order = {2, 1, 0}, .step = 2} : Layout{};
      const Tensor layout = make_layout(blocks, strides);
      const fastattn_blocksparse_desc desc{sizeof desc, layout.view(), blocks.size};
      fastattn_plan handle = nullptr;
      require(fastattn_blocksparse_plan_create(context(), &desc, &handle));
      const OwnedPlan plan(handle, fastattn_plan_destroy);
      layout.fill(0);  // the plan has a copy

      int64_t count = -1;
      require(fastattn_blocksparse_plan_blocks(handle, &count));
      ASSERT_EQ(count, blocks.count) << pattern.describe();
      Values want;
      for (std::vector<Block> list : blocks.heads) {
        list.resize(count, {-1, -1});
        for (const auto [row, column] : list) want.insert(want.end(), {1.0 * row, 1.0 * column});
      }
      const Tensor coordinates(Device::cpu(), FASTATTN_DTYPE_INT32,
                               {std::ssize(blocks.heads), count, 2}, strides);
      require(fastattn_blocksparse_plan_coordinates(handle, &coordinates.view()));
      EXPECT_EQ(mismatch("coordinates", coordinates, exactly(want)), "") << pattern.describe();
      EXPECT_TRUE(coordinates.intact());
    }
  }
}

}  // namespace
}  // namespace fastattn::test::blocksparse
