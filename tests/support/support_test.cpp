// The tests' own tools must notice what they claim to.
#include "support/accuracy.h"
#include "support/fixture.h"

namespace fastattn::test {
namespace {

TEST(Support, RoundsToNearestEven) {
  const Format half = Format::of(kHalf), bfloat = Format::of(kBfloat);
  EXPECT_EQ(half.round(2049), 2048);
  EXPECT_EQ(half.round(-2051), -2052);
  EXPECT_EQ(half.round(65519), 65504);
  EXPECT_EQ(half.round(65520), kInfinity);
  EXPECT_EQ(half.round(0x1p-25), 0);
  EXPECT_EQ(half.round(0x1.8p-24), 0x1p-23);
  EXPECT_EQ(bfloat.round(257), 256);
  EXPECT_EQ(bfloat.round(259), 260);
  EXPECT_EQ(bfloat.round(-1e300), -kInfinity);
  EXPECT_TRUE(std::isnan(bfloat.round(kNan)));
  EXPECT_EQ(Format::of(kFloat).round(0.1), 0.1F);
}

TEST(Support, EveryShortNumberSurvivesDecodingAndEncoding) {
  for (const fastattn_dtype dtype : kShortTypes) {
    for (int pattern = 0; pattern <= 0xFFFF; ++pattern) {
      auto bits = static_cast<uint16_t>(pattern);
      double value = 0;
      decode(dtype, &bits, 1, 1, &value);
      encode(dtype, &value, 1, 1, &bits);
      ASSERT_TRUE(std::isnan(value) || bits == pattern) << type_name(dtype) << ' ' << pattern;
    }
  }
}

TEST(Support, Float8SaturatesAndSurvivesDecodingAndEncoding) {
  Values values{500, -kInfinity, 0.3, 17, 0x1p-10, 0x1.8p-9};
  round_all(kFloat8, values);
  EXPECT_EQ(values, (Values{448, -448, 0.3125, 16, 0, 0x1p-8}));
  for (int pattern = 0; pattern <= 0xFF; ++pattern) {
    auto bits = static_cast<uint8_t>(pattern);
    double value = 0;
    decode(kFloat8, &bits, 1, 1, &value);
    encode(kFloat8, &value, 1, 1, &bits);
    ASSERT_EQ(std::isnan(value), (pattern & 0x7F) == 0x7F) << pattern;
    ASSERT_TRUE(std::isnan(value) || bits == pattern) << pattern;
  }
}

TEST(Support, TensorsNoticeStrayWrites) {
  // Bytes 0 and 2 are elements, and 1 is a gap. Exact allocations have no guards.
  for (const int stray : {1, -1, 3}) {
    if (stray != 1 && Device::exact_allocations()) continue;
    const Tensor tensor(Device::cpu(), FASTATTN_DTYPE_UINT8, {2}, {.step = 2});
    auto* bytes = static_cast<uint8_t*>(tensor.data());
    bytes[2] = 7;
    EXPECT_FALSE(tensor.intact());
    EXPECT_EQ(tensor.read(), (Values{255, 7}));
    EXPECT_TRUE(tensor.intact());
    bytes[stray] = 0;
    tensor.accept();
    EXPECT_FALSE(tensor.intact()) << stray;
  }
}

TEST(Support, MismatchJudgesSpecialValues) {
  const auto passes = [](double got, double want, double terms) {
    return mismatch("x", {1}, {got}, apply_rule(kHalf, 2, {want}, {want}, {terms})).empty();
  };
  EXPECT_TRUE(passes(1 + 0x1p-10, 1, 1));
  EXPECT_FALSE(passes(1 + 0x1p-9, 1, 1));
  EXPECT_FALSE(passes(1e-30, 0, 0));
  EXPECT_TRUE(passes(kNan, kNan, 0));
  EXPECT_FALSE(passes(0, kNan, 1));
  EXPECT_TRUE(passes(-kInfinity, -kInfinity, 0));
  EXPECT_FALSE(passes(-1e38, -kInfinity, 0));
  EXPECT_TRUE(passes(1e38, 0, kOnlyFinite));
  EXPECT_FALSE(passes(kInfinity, 0, kOnlyFinite));
  EXPECT_FALSE(passes(kNan, 0, kOnlyFinite));
  EXPECT_TRUE(passes(kNan, 0, kInfinity));
}

}  // namespace
}  // namespace fastattn::test
