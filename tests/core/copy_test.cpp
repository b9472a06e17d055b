// fastattn_copy in every direction.
#include <array>
#include <cstring>
#include <numeric>

#include "support/accuracy.h"
#include "support/fixture.h"

namespace fastattn::test {
namespace {

constexpr fastattn_dtype kInt32 = FASTATTN_DTYPE_INT32, kInt64 = FASTATTN_DTYPE_INT64;
constexpr fastattn_dtype kUint64 = FASTATTN_DTYPE_UINT64;
constexpr fastattn_dtype kByte = FASTATTN_DTYPE_UINT8, kBool = FASTATTN_DTYPE_BOOL;

struct Side {
  fastattn_dtype dtype;
  Layout layout;
};

class Copy : public BackendTest {
 protected:
  static fastattn_status copy(const fastattn_tensor& to, const fastattn_tensor& from) {
    return fastattn_copy(stream(), &to, &from);
  }

  // Copies `values` in each direction that the stream has.
  static void expect_copies(const Shape& shape, const Side& from, const Values& values,
                            const Side& to, const Values& want) {
    for (int direction = 0; direction < (device().is_gpu() ? 4 : 1); ++direction) {
      const Tensor source(direction % 2 == 1 ? device() : Device::cpu(), from.dtype, shape,
                          from.layout);
      const Tensor destination(direction / 2 == 1 ? device() : Device::cpu(), to.dtype, shape,
                               to.layout);
      source.write(values);
      require(copy(destination.view(), source.view()));
      require(fastattn_stream_synchronize(stream()));
      SCOPED_TRACE(text(type_name(from.dtype), direction % 2 == 1 ? " on the GPU" : "", " to ",
                        type_name(to.dtype), direction / 2 == 1 ? " on the GPU" : ""));
      EXPECT_EQ(mismatch("destination", destination, exactly(want)), "");
      EXPECT_TRUE(source.intact() && destination.intact());
    }
  }
};
FASTATTN_TEST_ON(Copy, kEachDevice);

Values rounded(Values values, fastattn_dtype dtype) {
  for (double& value : values) value = Format::of(dtype).round(value);
  return values;
}

TEST_P(Copy, SanitizeFloatingTypesRoundToNearest) {
  // Among these are ties, denormals, overflows, and doubles that two roundings would get wrong.
  Values values{0,
                2049,
                2051,
                257,
                259,
                65519,
                65520,
                1e38,
                3.4e38,
                1e300,
                0x1p-24,
                0x1p-25,
                0x1.8p-24,
                1e-40,
                1e-300,
                1 + 0x1p-11 + 0x1p-40,
                1 + 0x1p-8 + 0x1p-40,
                1 + 0x1p-4 + 0x1p-40,
                0x1p-10,
                0x1p-10 + 0x1p-50,
                17,
                464,
                0.1,
                kInfinity,
                kNan};
  for (const double value : Values(values)) values.push_back(-value);
  for (const double value : Random(1).normals(1500, kDouble, 100)) values.push_back(value);
  for (const fastattn_dtype from : {kHalf, kBfloat, kFloat, kDouble, kFloat8}) {
    for (const fastattn_dtype to : {kHalf, kBfloat, kFloat, kDouble, kFloat8}) {
      expect_copies({std::ssize(values)}, {from}, values, {to}, rounded(rounded(values, from), to));
    }
  }
}

TEST_P(Copy, SanitizeIntegersSaturate) {
  struct Type {
    fastattn_dtype dtype;
    double low, high;
  };
  // A double cannot hold the upper ends of the 64-bit types: the next test has those.
  const Type types[] = {{kBool, 0, 1},
                        {kByte, 0, 255},
                        {FASTATTN_DTYPE_INT8, -128, 127},
                        {FASTATTN_DTYPE_UINT16, 0, 65535},
                        {FASTATTN_DTYPE_INT16, -32768, 32767},
                        {FASTATTN_DTYPE_UINT32, 0, 0x1p32 - 1},
                        {kInt32, -0x1p31, 0x1p31 - 1},
                        {kUint64, 0, kInfinity},
                        {kInt64, -0x1p63, kInfinity}};
  const auto saturated = [](Values values, const Type& type) {
    for (double& value : values) {
      value = std::clamp(type.dtype == kBool ? std::abs(value) : value, type.low, type.high);
    }
    return values;
  };
  for (const Type& from : types) {
    const Values values = saturated(
        {0, 1, 2, 128, 255, 256, -1, -129, 0x1p15, 0x1p31, -0x1p31 - 1, 0x1p32, 0x1p62, -0x1p63},
        from);
    for (const Type& to : types) {
      expect_copies({std::ssize(values)}, {from.dtype}, values, {to.dtype}, saturated(values, to));
    }
  }
}

TEST_P(Copy, WordsOf64BitsKeepEveryBit) {
  using Words = std::array<uint64_t, 3>;
  Words words{UINT64_MAX, 0x8000000000000001, 0x7FFFFFFFFFFFFFFE};
  const auto on_host = [](Words& data, fastattn_dtype dtype) {
    return fastattn_tensor{data.data(), dtype, FASTATTN_DEVICE_CPU, 0, 1, 0, {3}, {1}};
  };
  // The step makes a GPU convert, rather than move bytes.
  const auto copied = [&](fastattn_dtype from, fastattn_dtype to) {
    const Tensor middle(device(), to, {3}, {.step = 2});
    Words result{};
    require(copy(middle.view(), on_host(words, from)));
    require(copy(on_host(result, to), middle.view()));
    require(fastattn_stream_synchronize(stream()));
    return result;
  };
  EXPECT_EQ(copied(kUint64, kUint64), words);
  EXPECT_EQ(copied(kInt64, kInt64), words);
  EXPECT_EQ(copied(kUint64, kInt64), (Words{INT64_MAX, INT64_MAX, words[2]}));
  EXPECT_EQ(copied(kInt64, kUint64), (Words{0, 0, words[2]}));
}

TEST_P(Copy, Float8KeepsEveryBitAndIsNoInteger) {
  const Tensor source(device(), kByte, {256}), destination(device(), kByte, {256}, {.step = 2});
  Values bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  source.write(bytes);
  fastattn_tensor from = source.view(), to = destination.view();
  from.dtype = kFloat8;
  EXPECT_TRUE(refused(copy(to, from), "float8_e4m3, which does not convert to uint8"));
  to.dtype = kFloat8;
  require(copy(to, from));
  EXPECT_EQ(destination.read(), bytes);
}

TEST_P(Copy, SanitizeAnyStrides) {
  const Shape shape{3, 5, 7};
  const Values values = Random(2).normals(element_count(shape), kHalf);
  const std::initializer_list<Layout> layouts{
      {}, {.order = {2, 0, 1}}, {.gap = 3, .offset = 1}, {.order = {1, 2, 0}, .step = 2}};
  for (const Layout& from : layouts) {
    for (const Layout& to : layouts) {
      for (const fastattn_dtype dtype : {kHalf, kFloat})
        expect_copies(shape, {kHalf, from}, values, {dtype, to}, values);
    }
  }
  const Values repeated{1, 1, 1, 2, 2, 2};
  expect_copies({2, 3}, {kFloat, {.broadcast = {1}}}, repeated, {kFloat}, repeated);
}

TEST_P(Copy, AnyRankAndSize) {
  for (const Shape& shape : {Shape{}, {0}, {3, 0, 2}, {2, 3, 1, 2, 3, 2}, {70001, 3}}) {
    const Values values = Random(3).normals(element_count(shape), kBfloat);
    expect_copies(shape, {kFloat, {.gap = 1}}, values, {kBfloat, {.step = 2}}, values);
  }
}

TEST_P(Copy, InterleavedViewsOfOneBuffer) {
  const Tensor both(device(), kFloat, {3, 2});
  both.write({1, 0, 2, 0, 3, 0});
  require(copy(both.slice(1, 1, 1).view(), both.slice(1, 0, 1).view()));
  EXPECT_EQ(both.read(), (Values{1, 1, 2, 2, 3, 3}));
}

TEST_P(Copy, HostSourceIsReusableOnReturn) {
  const Shape shape{1 << 18};
  for (const fastattn_dtype dtype : {kFloat, kHalf}) {
    const Tensor source(Device::cpu(), kFloat, shape), destination(device(), dtype, shape);
    source.fill(3);
    require(copy(destination.view(), source.view()));
    std::memset(source.data(), 0, shape[0] * sizeof(float));
    EXPECT_EQ(mismatch("destination", destination, exactly(Values(shape[0], 3))), "");
  }
}

TEST_P(Copy, BadArgumentsAreRefused) {
  const Tensor destination(device(), kFloat, {4, 3}), source(device(), kFloat, {4, 3});
  source.fill(1);
  const auto with = [](const Tensor& tensor, void (*change)(fastattn_tensor&)) {
    fastattn_tensor view = tensor.view();
    change(view);
    return view;
  };
  const fastattn_tensor &to = destination.view(), &from = source.view();
  using View = fastattn_tensor;
  EXPECT_TRUE(refused(fastattn_copy(stream(), nullptr, &from), "destination is NULL"));
  EXPECT_TRUE(refused(fastattn_copy(stream(), &to, nullptr), "source is NULL"));
  EXPECT_TRUE(refused(copy(to, source.slice(0, 0, 1).view()), "source has shape [1, 3]"));
  EXPECT_TRUE(
      refused(copy(to, with(source, [](View& v) { v.dtype = kInt32; })), "source has type int32"));
  EXPECT_TRUE(
      refused(copy(to, with(source, [](View& v) { v.data = nullptr; })), "source.data is NULL"));
  EXPECT_TRUE(refused(copy(to, with(source, [](View& v) { v.strides[0] = -3; })),
                      "source has the negative stride"));
  EXPECT_TRUE(refused(copy(with(destination, [](View& v) { v.device_ordinal = 5; }), from),
                      "destination is on"));
  EXPECT_TRUE(
      refused(copy(with(destination, [](View& v) { v.strides[0] = 2; }), from), "overlaps itself"));
  EXPECT_TRUE(refused(copy(source.slice(0, 1, 3).view(), source.slice(0, 0, 3).view()),
                      "destination overlaps source"));
  EXPECT_TRUE(destination.intact() && source.intact());
}

}  // namespace
}  // namespace fastattn::test
