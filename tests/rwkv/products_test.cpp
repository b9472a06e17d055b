// quantize, mm8 and gemm.
#include "rwkv/call.h"

namespace fastattn::test::rwkv {
namespace {

using RwkvQuantize = BackendTest;
FASTATTN_TEST_ON(RwkvQuantize, kEachDevice);
using RwkvProducts = BackendTest;
FASTATTN_TEST_ON(RwkvProducts, kEveryBackend);

void check_quantize(Device& device, int inputs, int outputs) {
  Random random(inputs);
  for (int turn = 0; turn < 6; ++turn) {
    const fastattn_dtype dtype = kComputeTypes.at(turn % 3);
    Call call(device, kShortTypes.at(turn % 2), turn == 4, turn == 5);
    const Values source = random.normals(int64_t{inputs} * outputs, dtype);
    call.quantized(quantize(source, inputs, outputs, turn < 4 ? kFloat : call.dtype), dtype,
                   turn % 2 == 1, turn / 2 == 1);
    EXPECT_EQ(call.errors(), "") << inputs << " x " << outputs << ", turn " << turn;
  }
}

TEST_P(RwkvQuantize, IsBitExact) {
  for (const auto& [inputs, outputs] :
       {std::pair{1, 1}, {1, 40}, {40, 1}, {64, 64}, {300, 129}, {33, 1030}})
    check_quantize(device(), inputs, outputs);
}

TEST_P(RwkvQuantize, Sanitize) {
  check_quantize(device(), 35, 18);
  check_quantize(device(), 18, 35);
}

TEST_P(RwkvQuantize, ConstantMatrices) {
  for (const double value : {0.0, -2.5}) {
    for (const int inputs : {5, 40}) {
      Call call(device(), kHalf);
      const Weights weights = quantize(Values(inputs * 16L, value), inputs, 16, kFloat);
      const DeviceMatrix& matrix = call.quantized(weights, kHalf, false, false);
      call.expect("Q", matrix.weight, exactly(Values(inputs * 16L)));
      const Tensor y = call.output(kFloat, {16});
      call.run(kMm8One, {.x = call.vector(kHalf, Values(inputs, 1)).view(),
                         .matrix = &matrix.view,
                         .y = y.view()});
      call.expect("y", y, exactly(Values(16, value * inputs)));
      EXPECT_EQ(call.errors(), "");
    }
  }
}

enum class Data : uint8_t {
  kNormal,
  kIntegers,  // nothing rounds in 16 bits, so that one term missing from a long sum shows
  kTiny       // x * ry underflows float16
};

struct Mm8Case {
  int rows = 1, inputs = 128, outputs = 128;
  bool transposed = false;
  Data data = Data::kNormal;
  bool one = false, wide_scales = false, wide_y = false, accumulate = false, odd = false;
  uint64_t seed = 1;
  fastattn_dtype dtype = kHalf;

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), one ? " mm8_one" : " mm8_seq", " B=", rows, " N=", inputs,
                " M=", outputs, " transposed=", transposed, " data=", static_cast<int>(data),
                " wide_scales=", wide_scales, " wide_y=", wide_y, " accumulate=", accumulate,
                " odd=", odd, " seed=", seed);
  }
};

struct Mm8Reference {
  Weights weights;
  Values x, before;
  fastattn_dtype y_type;
  Expected y;
};

Mm8Reference make_reference(const Mm8Case& c) {
  Random random(c.seed);
  const fastattn_dtype y_type = c.wide_y || c.data == Data::kIntegers ? kFloat : c.dtype;
  Weights weights =
      draw_weights(random, c.inputs, c.outputs, kByte, c.wide_scales ? kFloat : c.dtype);
  Values x =
      random.normals(int64_t{c.rows} * c.inputs, c.dtype, c.data == Data::kTiny ? 0x1p-10 : 1);
  if (c.data == Data::kTiny) {
    for (double& value : weights.ry) value *= 0x1p-16;
    for (double& value : weights.rx) value *= 0x1p16;
  } else if (c.data == Data::kIntegers) {
    for (double& value : x) value = random.between(-1, 1);
    for (double& value : weights.stored) value = random.between(8, 247);
    for (double& value : weights.mx) value = 4 * random.between(-65, -63);
    for (double& value : weights.my) value = random.between(-4, 4);
    weights.rx.assign(c.outputs, 2);
    weights.ry.assign(c.inputs, 1);
  }
  const fastattn_dtype judged = c.data == Data::kIntegers ? kFloat : c.dtype;
  const Values before = random.normals(int64_t{c.rows} * c.outputs, y_type);
  Sums exact = product(judged, false, x, weights), plain = product(judged, true, x, weights);
  for (size_t i = 0; c.accumulate && i < before.size(); ++i) {
    exact.values[i] += before[i];
    plain.values[i] += before[i];
    exact.terms[i] += std::abs(before[i]);
  }
  return {weights, x, before, y_type, judge(judged, exact, plain)};
}

std::string run(Device& device, const Mm8Case& c, std::string& /*title*/) {
  const auto reference = cached<Mm8Reference>(c.describe(), [&] { return make_reference(c); });
  Call call(device, c.dtype, c.odd, c.seed % 4 == 0);
  const auto shape = [&](int width) { return c.one ? Shape{width} : Shape{c.rows, width}; };
  const Tensor y = call.input(reference->y_type, shape(c.outputs), reference->before);
  const fastattn_rwkv_mm8_seq_args args{
      0, call.input(c.dtype, shape(c.inputs), reference->x).view(),
      &call.matrix(reference->weights, c.transposed).view, y.view(), c.accumulate ? 1 : 0};
  if (!c.accumulate) y.fill(kNan);
  call.run(c.one ? kMm8One : kMm8Seq, args);
  call.expect("y", y, reference->y);
  const Values first = y.read();
  y.write(reference->before);
  call.run(c.one ? kMm8One : kMm8Seq, args);
  call.expect("second y", y, exactly(first));
  return call.errors();
}

using Cases = std::vector<Mm8Case>;

Cases both_ways(const Cases& cases) {
  Cases result;
  for (Mm8Case c : cases) {
    result.push_back(c);
    c.transposed = true;
    result.push_back(c);
  }
  return result;
}

TEST_P(RwkvProducts, Mm8Rows) {
  Cases cases{{.one = true}, {.rows = 0}, {.outputs = 0}};
  for (const int rows : {1, 7, 8, 9, 16, 17, 32, 33, 100}) {
    cases.push_back({rows, 144, 80});
    cases.push_back(
        {.rows = rows, .inputs = 67, .outputs = 35, .wide_scales = true, .wide_y = true});
  }
  check_cases(device(), in_every_type(both_ways(cases)), run);
}

TEST_P(RwkvProducts, Mm8LongSums) {
  Cases cases{{2, 5008, 48}, {3, 4999, 21}};
  for (const int inputs : {16, 112, 128, 272, 1024, 1040, 5008}) {
    for (const int rows : {1, 9, 33})
      cases.push_back({rows, inputs, inputs > 2000 ? 16 : 144, false, Data::kIntegers});
  }
  cases.push_back({17, 32, 4112, false, Data::kIntegers});
  cases.push_back({32, 144, 4112, false, Data::kIntegers});  // parts added up in chunks
  cases.push_back({2, 32, 34000, false, Data::kIntegers});   // several strips to a block
  check_cases(device(), in_alternate_types(both_ways(cases)), run);
}

// From 2,048 outputs one row has a kernel of its own. Its strips are 16 to 128 wide, and a pair of
// blocks may share the inputs of one.
TEST_P(RwkvProducts, Mm8SanitizeOneWideRow) {
  Cases cases{{1, 4112, 2048, false, Data::kIntegers},
              {1, 8208, 2064, false, Data::kIntegers},
              {1, 8, 2048, false, Data::kIntegers},
              {1, 48, 4208, false, Data::kIntegers},
              {1, 528, 8432, false, Data::kIntegers},
              {1, 272, 16880, false, Data::kIntegers},
              {1, 24, 2050}};
  cases.push_back(
      {.inputs = 48, .outputs = 2064, .data = Data::kTiny, .wide_scales = true, .wide_y = true});
  check_cases(device(), in_alternate_types(both_ways(cases)), run);
}

// Up to 16 rows have a kernel of their own where strips of 128 outputs fill most of an H100.
TEST_P(RwkvProducts, Mm8SanitizeFewWideRows) {
  if (!device().is_gpu()) GTEST_SKIP() << "the CPU has one kernel for all sizes";
  Cases cases{{3, 1072, 11280, false, Data::kIntegers}};
  cases.push_back(
      {.rows = 16, .inputs = 1024, .outputs = 11152, .wide_scales = true, .accumulate = true});
  check_cases(device(), in_alternate_types(both_ways(cases)), run);
}

// On Hopper a tile is 128 outputs by 64 rows, or by 128 or 256 where those fill an H100.
TEST_P(RwkvProducts, Mm8Tiles) {
  if (!device().is_gpu()) GTEST_SKIP() << "the CPU has one kernel for all sizes";
  Cases cases{{65, 1040, 272, false, Data::kIntegers}, {1100, 16, 1040}, {250, 16, 8464}};
  cases.push_back({.rows = 130, .inputs = 16, .outputs = 8208, .wide_y = true});
  cases.push_back({.rows = 100, .inputs = 144, .outputs = 8464, .accumulate = true});
  cases.push_back({.rows = 64, .inputs = 2064, .outputs = 144, .wide_scales = true});
  cases = both_ways(cases);
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = kShortTypes.at(i / 2 % 2);
  check_cases(device(), cases, run);
}

// With an even count of tiles across the outputs, two blocks share their rows of x. These go round
// the buffers with tiles of 128 and of 256 rows, and give a block several tiles.
TEST_P(RwkvProducts, Mm8PairedTiles) {
  if (!device().is_gpu()) GTEST_SKIP() << "the CPU has one kernel for all sizes";
  Cases cases = both_ways({{130, 528, 8336}, {260, 272, 8336}, {1100, 16, 4240}});
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = kShortTypes.at(i % 2);
  check_cases(device(), cases, run);
}

// They also do so for a tile that is not full, if its inputs are many. These halves overlap.
TEST_P(RwkvProducts, Mm8PairedPartOfATile) {
  if (device().backend() != FASTATTN_BACKEND_SM90) GTEST_SKIP() << "only Hopper has clusters";
  Cases cases{{19, 1936, 16272}, {19, 1936, 16272}};
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = kShortTypes.at(i);
  check_cases(device(), cases, run);
}

TEST_P(RwkvProducts, Mm8SanitizePairedTiles) {
  if (!device().is_gpu()) GTEST_SKIP() << "the CPU has one kernel for all sizes";
  check_cases(device(), Cases{{130, 16, 8336}}, run);
}

TEST_P(RwkvProducts, Mm8SmallActivationsAndScales) {
  Cases cases;
  for (const int rows : {1, 20, 40})
    cases.push_back({.rows = rows, .data = Data::kTiny, .wide_scales = true, .wide_y = true});
  check_cases(device(), both_ways(cases), run);
}

TEST_P(RwkvProducts, Mm8Sanitize) {
  check_cases(device(),
              in_every_type(both_ways(
                  {{.inputs = 272, .outputs = 144, .one = true, .wide_y = true, .accumulate = true},
                   {.rows = 9, .inputs = 48, .outputs = 16, .accumulate = true},
                   {17, 144, 48},
                   {.inputs = 48, .outputs = 2064, .one = true, .accumulate = true},
                   {.rows = 33, .inputs = 37, .outputs = 19, .accumulate = true, .odd = true}})),
              run);
}

TEST_P(RwkvProducts, Mm8Property) {
  check_cases(device(), random_cases<Mm8Case>([](uint64_t seed) {
                Random random(seed);
                const int rows = random.pick({1, random.between(1, 40)}),
                          unit = random.pick({1, 16, 16});
                return Mm8Case{rows,
                               unit * random.between(1, 200 / unit),
                               unit * random.between(1, 150 / unit),
                               random.chance(0.5),
                               random.pick({Data::kNormal, Data::kIntegers}),
                               rows == 1 && random.chance(0.5),
                               random.chance(0.5),
                               random.chance(0.5),
                               random.chance(0.3),
                               random.chance(0.2),
                               seed,
                               random.pick({kHalf, kBfloat, kFloat})};
              }),
              run);
}

// Bit 0 of `options` transposes a, bit 1 b and bit 2 c; bit 3 makes c float32.
void check_gemm(Call& call, const Shape& a_shape, const Shape& b_shape, int options) {
  Random random(options);
  const Values a = random.normals(element_count(a_shape), call.dtype);
  const Values b = random.normals(element_count(b_shape), call.dtype);
  Shape shape = a_shape;
  const int64_t depth = a_shape.back(), columns = shape.back() = b_shape.back();
  Sums want{Values(element_count(shape))};
  for (int64_t i = 0; i < std::ssize(want.values); ++i) {
    const int64_t row = i / columns, first = b_shape.size() == 3 ? row / shape[1] * depth : 0;
    for (int64_t j = 0; j < depth; ++j) {
      const double term = a[row * depth + j] * b[(first + j) * columns + i % columns];
      want.values[i] += term;
      want.terms[i] += std::abs(term);
    }
  }
  const fastattn_dtype c_type = (options & 8) != 0 ? kFloat : call.dtype;
  const Tensor c = call.output(c_type, shape, (options & 4) != 0);
  call.run(kGemm, {0, call.input(call.dtype, a_shape, a, (options & 1) != 0).view(),
                   call.input(call.dtype, b_shape, b, (options & 2) != 0).view(), c.view()});
  call.expect("c", c, judge(c_type, want, want));
}

TEST_P(RwkvProducts, GemmSanitize) {
  int turn = 0;
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{64}, {64, 48}},
                                                                 {{9, 37}, {37, 21}},
                                                                 {{40, 32}, {32, 16}},
                                                                 {{3, 5, 24}, {24, 16}},
                                                                 {{3, 5, 19}, {3, 19, 7}},
                                                                 {{0, 8}, {8, 4}},
                                                                 {{3, 0}, {0, 4}}}) {
    for (int repeat = 0; repeat < 6; ++repeat, ++turn) {
      Call call(device(), kComputeTypes.at(repeat % 3), turn % 5 == 4);
      check_gemm(call, a, b, turn * 7 % 16);
      EXPECT_EQ(call.errors(), "") << shape_text(a) << shape_text(b) << ", turn " << turn;
    }
  }
}

TEST_P(RwkvProducts, GemmSumsBeyondFloat16) {
  Call call(device(), kHalf);
  const Tensor c = call.output(kFloat, {8});
  call.run(kGemm, {0, call.vector(kHalf, Values(64, 64)).view(),
                   call.input(kHalf, {64, 8}, Values(512, 32)).view(), c.view()});
  call.expect("c", c, exactly(Values(8, 131072)));
  EXPECT_EQ(call.errors(), "");
}

}  // namespace
}  // namespace fastattn::test::rwkv
