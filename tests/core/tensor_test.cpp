// The helpers that describe a tensor.
#include "support/tensor.h"

#include "support/fixture.h"

namespace fastattn::test {
namespace {

Shape shape_of(const fastattn_tensor& tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }
Shape strides_of(const fastattn_tensor& tensor) {
  return {tensor.strides, tensor.strides + tensor.rank};
}

TEST(Tensors, TypeSizes) {
  const std::array sizes{0, 2, 2, 4, 8, 4, 8, 1, 1, 1, 2, 2, 4, 8, 1, 0};
  for (fastattn_dtype dtype = 0; dtype < std::ssize(sizes); ++dtype) {
    EXPECT_EQ(fastattn_dtype_size(dtype), sizes[dtype]) << dtype;
  }
  EXPECT_EQ(fastattn_dtype_size(-1), 0);
}

TEST(Tensors, ContiguousIsRowMajor) {
  float data = 0;
  const Shape shape{2, 3, 1, 5, 7, 2};
  fastattn_tensor tensor{.reserved = 9};
  require(
      fastattn_tensor_contiguous(&data, kFloat, FASTATTN_DEVICE_CUDA, 3, 6, shape.data(), &tensor));
  EXPECT_EQ(tensor.data, &data);
  EXPECT_EQ(tensor.dtype, kFloat);
  EXPECT_EQ(tensor.device_kind, FASTATTN_DEVICE_CUDA);
  EXPECT_EQ(tensor.device_ordinal, 3);
  EXPECT_EQ(tensor.reserved, 0);
  EXPECT_EQ(shape_of(tensor), shape);
  EXPECT_EQ(strides_of(tensor), (Shape{210, 70, 70, 14, 2, 1}));
  require(fastattn_tensor_contiguous(&data, kFloat, FASTATTN_DEVICE_CPU, 0, 0, nullptr, &tensor));
  EXPECT_EQ(tensor.rank, 0);
}

TEST(Tensors, ContiguousRefusesBadArguments) {
  fastattn_tensor tensor{};
  const auto describe = [&](fastattn_dtype dtype, fastattn_device_kind kind, const Shape& shape) {
    return fastattn_tensor_contiguous(nullptr, dtype, kind, 0, static_cast<int>(shape.size()),
                                      shape.data(), &tensor);
  };
  EXPECT_TRUE(refused(describe(99, FASTATTN_DEVICE_CPU, {1}), "dtype 99"));
  EXPECT_TRUE(refused(describe(kFloat, FASTATTN_DEVICE_DEFAULT, {1}), "device_kind 0"));
  EXPECT_TRUE(refused(describe(kFloat, FASTATTN_DEVICE_CPU, Shape(7, 1)), "rank is 7"));
  EXPECT_TRUE(refused(describe(kFloat, FASTATTN_DEVICE_CPU, {2, -1}), "negative extent"));
  EXPECT_TRUE(refused(describe(kFloat, FASTATTN_DEVICE_CPU, Shape(4, 1 << 30)), "too large"));
  EXPECT_TRUE(refused(
      fastattn_tensor_contiguous(nullptr, kFloat, FASTATTN_DEVICE_CPU, 0, 1, nullptr, &tensor),
      "shape is NULL"));
  EXPECT_TRUE(refused(
      fastattn_tensor_contiguous(nullptr, kFloat, FASTATTN_DEVICE_CPU, 0, 0, nullptr, nullptr),
      "tensor is NULL"));
  EXPECT_EQ(tensor.dtype, FASTATTN_DTYPE_ABSENT);
}

// DLPack's DLTensor. The defaults describe a float32 scalar on the CPU.
struct DlTensor {
  void* data = nullptr;
  int32_t device_type = 1, device_id = 0, ndim = 0;
  uint8_t code = 2, bits = 32;
  uint16_t lanes = 1;
  const int64_t* shape = nullptr;
  const int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
};

fastattn_tensor converted(const DlTensor& source) {
  fastattn_tensor tensor{};
  require(fastattn_tensor_from_dlpack(&source, &tensor));
  return tensor;
}

TEST(Dlpack, KeepsLayoutAndDevice) {
  std::array<float, 32> data{};
  const Shape shape{2, 3}, strides{1, 8};
  const fastattn_tensor strided = converted({.data = data.data(),
                                             .device_type = 2,
                                             .device_id = 1,
                                             .ndim = 2,
                                             .shape = shape.data(),
                                             .strides = strides.data(),
                                             .byte_offset = 12});
  EXPECT_EQ(strided.data, &data[3]);
  EXPECT_EQ(strided.device_kind, FASTATTN_DEVICE_CUDA);
  EXPECT_EQ(strided.device_ordinal, 1);
  EXPECT_EQ(shape_of(strided), shape);
  EXPECT_EQ(strides_of(strided), strides);
  const fastattn_tensor compact =
      converted({.data = data.data(), .ndim = 2, .shape = shape.data()});
  EXPECT_EQ(compact.device_kind, FASTATTN_DEVICE_CPU);
  EXPECT_EQ(strides_of(compact), (Shape{3, 1}));
  EXPECT_EQ(converted({.device_type = 3}).device_kind, FASTATTN_DEVICE_CPU) << "pinned";
  EXPECT_EQ(converted({.device_type = 13}).device_kind, FASTATTN_DEVICE_CUDA) << "managed";
}

TEST(Dlpack, MapsEveryType) {
  EXPECT_EQ(converted({.code = 2, .bits = 16}).dtype, kHalf);
  EXPECT_EQ(converted({.code = 4, .bits = 16}).dtype, kBfloat);
  EXPECT_EQ(converted({.code = 2, .bits = 32}).dtype, kFloat);
  EXPECT_EQ(converted({.code = 2, .bits = 64}).dtype, kDouble);
  EXPECT_EQ(converted({.code = 10, .bits = 8}).dtype, kFloat8);
  EXPECT_EQ(converted({.code = 0, .bits = 32}).dtype, FASTATTN_DTYPE_INT32);
  EXPECT_EQ(converted({.code = 0, .bits = 64}).dtype, FASTATTN_DTYPE_INT64);
  EXPECT_EQ(converted({.code = 1, .bits = 8}).dtype, FASTATTN_DTYPE_UINT8);
  EXPECT_EQ(converted({.code = 0, .bits = 8}).dtype, FASTATTN_DTYPE_INT8);
  EXPECT_EQ(converted({.code = 0, .bits = 16}).dtype, FASTATTN_DTYPE_INT16);
  EXPECT_EQ(converted({.code = 1, .bits = 16}).dtype, FASTATTN_DTYPE_UINT16);
  EXPECT_EQ(converted({.code = 1, .bits = 32}).dtype, FASTATTN_DTYPE_UINT32);
  EXPECT_EQ(converted({.code = 1, .bits = 64}).dtype, FASTATTN_DTYPE_UINT64);
  EXPECT_EQ(converted({.code = 6, .bits = 8}).dtype, FASTATTN_DTYPE_BOOL);
}

TEST(Dlpack, RefusesWhatItCannotDescribe) {
  fastattn_tensor tensor{};
  const auto convert = [&](const DlTensor& source) {
    return fastattn_tensor_from_dlpack(&source, &tensor);
  };
  const Shape shape(7, 2), backwards{-1};
  EXPECT_TRUE(fails(convert({.code = 5, .bits = 64}), FASTATTN_ERROR_UNSUPPORTED, "type code 5"));
  EXPECT_TRUE(fails(convert({.lanes = 4}), FASTATTN_ERROR_UNSUPPORTED, "4 lanes"));
  EXPECT_TRUE(fails(convert({.device_type = 10}), FASTATTN_ERROR_UNSUPPORTED, "device type 10"));
  EXPECT_TRUE(refused(convert({.ndim = 7, .shape = shape.data()}), "rank is 7"));
  EXPECT_TRUE(refused(convert({.ndim = 1, .shape = shape.data(), .strides = backwards.data()}),
                      "negative stride"));
  EXPECT_TRUE(refused(convert({.data = &tensor, .byte_offset = ~uint64_t{0}}),
                      "byte_offset 18446744073709551615"));
  EXPECT_TRUE(refused(fastattn_tensor_from_dlpack(nullptr, &tensor), "dl_tensor is NULL"));
  EXPECT_EQ(tensor.dtype, FASTATTN_DTYPE_ABSENT);
}

}  // namespace
}  // namespace fastattn::test
