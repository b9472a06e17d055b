// The helpers that describe a tensor.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/tensor.h"

namespace fastattn {
namespace {

// The layout of DLPack's DLTensor.
struct DlTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t* shape;
  const int64_t* strides;  // null: row-major
  uint64_t byte_offset;
};

fastattn_dtype dtype_of(const DlTensor& source) {
  struct Match {
    uint8_t code;
    fastattn_dtype dtype;
  };
  constexpr uint8_t kInt = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kBool = 6, kE4m3fn = 10;
  constexpr std::array<Match, 14> kMatches{{{kFloat, FASTATTN_DTYPE_FLOAT16},
                                            {kBfloat, FASTATTN_DTYPE_BFLOAT16},
                                            {kFloat, FASTATTN_DTYPE_FLOAT32},
                                            {kFloat, FASTATTN_DTYPE_FLOAT64},
                                            {kE4m3fn, FASTATTN_DTYPE_FLOAT8_E4M3},
                                            {kInt, FASTATTN_DTYPE_INT8},
                                            {kInt, FASTATTN_DTYPE_INT16},
                                            {kInt, FASTATTN_DTYPE_INT32},
                                            {kInt, FASTATTN_DTYPE_INT64},
                                            {kUnsigned, FASTATTN_DTYPE_UINT8},
                                            {kUnsigned, FASTATTN_DTYPE_UINT16},
                                            {kUnsigned, FASTATTN_DTYPE_UINT32},
                                            {kUnsigned, FASTATTN_DTYPE_UINT64},
                                            {kBool, FASTATTN_DTYPE_BOOL}}};
  for (const auto& [code, dtype] : kMatches) {
    if (source.type_code == code && source.type_bits == 8 * fastattn_dtype_size(dtype) &&
        source.type_lanes == 1) {
      return dtype;
    }
  }
  fail(FASTATTN_ERROR_UNSUPPORTED, "dl_tensor has type code ", int{source.type_code}, " with ",
       int{source.type_bits}, " bits and ", source.type_lanes, " lanes, which is not supported");
}

fastattn_device_kind device_kind_of(const DlTensor& source) {
  constexpr int32_t kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13;
  if (source.device_type == kCpu || source.device_type == kPinned) return FASTATTN_DEVICE_CPU;
  if (source.device_type == kCuda || source.device_type == kManaged) return FASTATTN_DEVICE_CUDA;
  fail(FASTATTN_ERROR_UNSUPPORTED, "dl_tensor has device type ", source.device_type,
       ", which is neither the CPU nor CUDA");
}

// `tensor` has everything but its shape and strides. Null strides mean row-major.
fastattn_tensor complete(fastattn_tensor tensor, const int64_t* shape, const int64_t* strides) {
  if (tensor.rank < 0 || tensor.rank > FASTATTN_MAX_RANK) {
    refuse("rank is ", tensor.rank, ", outside 0 to ", FASTATTN_MAX_RANK);
  }
  const bool on_cpu = tensor.device_kind == FASTATTN_DEVICE_CPU && tensor.device_ordinal == 0;
  const bool on_gpu = tensor.device_kind == FASTATTN_DEVICE_CUDA && tensor.device_ordinal >= 0;
  if (!on_cpu && !on_gpu) {
    refuse(device_name(tensor.device_kind, tensor.device_ordinal), " is not a device");
  }
  if (tensor.rank > 0) std::copy_n(&required(shape, "shape"), tensor.rank, tensor.shape);
  if (strides != nullptr) {
    std::copy_n(strides, tensor.rank, tensor.strides);
  } else {
    make_contiguous(tensor);
  }
  check_layout(tensor, "the tensor");
  return tensor;
}

}  // namespace
}  // namespace fastattn

using namespace fastattn;

fastattn_status fastattn_tensor_contiguous(void* data, fastattn_dtype dtype,
                                           fastattn_device_kind device_kind, int32_t device_ordinal,
                                           int32_t rank, const int64_t* shape,
                                           fastattn_tensor* tensor) {
  return guarded("tensor_contiguous", [&] {
    required(tensor, "tensor") =
        complete({data, dtype, device_kind, device_ordinal, rank, 0, {}, {}}, shape, nullptr);
  });
}

fastattn_status fastattn_tensor_from_dlpack(const void* dl_tensor, fastattn_tensor* tensor) {
  return guarded("tensor_from_dlpack", [&] {
    if (dl_tensor == nullptr) refuse("dl_tensor is NULL");
    DlTensor source{};
    std::memcpy(&source, dl_tensor, sizeof source);
    const fastattn_device_kind kind = device_kind_of(source);
    const int32_t ordinal = kind == FASTATTN_DEVICE_CUDA ? source.device_id : 0;
    if (source.byte_offset > kMaxBytes) {
      refuse("dl_tensor has the byte_offset ", source.byte_offset,
             ", which is too large to address");
    }
    void* data =
        source.data != nullptr ? static_cast<char*>(source.data) + source.byte_offset : nullptr;
    required(tensor, "tensor") =
        complete({data, dtype_of(source), kind, ordinal, source.rank, 0, {}, {}}, source.shape,
                 source.strides);
  });
}
