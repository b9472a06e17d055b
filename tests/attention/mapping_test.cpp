// Inputs that have no mapped memory before or after them. A TMA load that goes out of bounds
// touches its descriptor's base, and among ordinary allocations a wrong base seldom faults.
#include <cuda.h>

#include "attention/check.h"
#include "support/cuda.h"

namespace fastattn::test::attention {
namespace {

using AttentionMapping = BackendTest;
FASTATTN_TEST_ON(AttentionMapping, kTunedBackends);

// The driver is never linked, so the runtime finds its functions.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* address = nullptr;
  require_cuda(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
  if (address == nullptr) throw std::runtime_error(text("the driver lacks ", name));
  const CUresult status = reinterpret_cast<Function*>(address)(arguments...);
  if (status != CUDA_SUCCESS) throw std::runtime_error(text(name, " gave error ", status));
}

#define CALL_DRIVER(function, ...) call_driver<decltype(function)>(#function, __VA_ARGS__)

// One mapped granule in the middle of a reserved range.
class Island {
 public:
  Island() {
    const CUmemLocation device{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    CALL_DRIVER(cuMemGetAllocationGranularity, &granule_, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    CALL_DRIVER(cuMemAddressReserve, &range_, kGranules * granule_, granule_, 0, 0);
    CUmemGenericAllocationHandle memory = 0;
    CALL_DRIVER(cuMemCreate, &memory, granule_, &kind, 0);
    CALL_DRIVER(cuMemMap, start(), granule_, 0, memory, 0);
    CALL_DRIVER(cuMemRelease, memory);  // the mapping keeps it alive
    const CUmemAccessDesc access{device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CALL_DRIVER(cuMemSetAccess, start(), granule_, &access, 1);
  }
  Island(const Island&) = delete;
  Island& operator=(const Island&) = delete;
  ~Island() {
    EXPECT_NO_THROW(CALL_DRIVER(cuMemUnmap, start(), granule_));
    EXPECT_NO_THROW(CALL_DRIVER(cuMemAddressFree, range_, kGranules * granule_));
  }

  // Copies a contiguous tensor to one end of the granule, and makes the rest NaN.
  [[nodiscard]] void* hold(const Tensor& tensor, bool at_end, cudaStream_t stream) const {
    const size_t bytes = element_count(tensor.shape()) * fastattn_dtype_size(tensor.view().dtype);
    if (bytes > granule_) throw std::logic_error("the tensor is larger than a granule");
    auto* first = std::bit_cast<uint8_t*>(start());
    uint8_t* data = at_end ? first + granule_ - bytes : first;
    require_cuda(cudaMemsetAsync(first, 0xFF, granule_, stream));
    require_cuda(cudaMemcpyAsync(data, tensor.data(), bytes, cudaMemcpyDeviceToDevice, stream));
    return data;
  }

 private:
  static constexpr size_t kGranules = 65;

  [[nodiscard]] CUdeviceptr start() const { return range_ + kGranules / 2 * granule_; }

  size_t granule_ = 0;
  CUdeviceptr range_ = 0;
};

void run_both_passes(const Call& call) {
  for (const Tensor* output : {&call.out, &call.lse, &call.dq, &call.dk, &call.dv})
    output->fill(kStale);
  require(call.run_forward());
  require(call.run_backward());
  require(fastattn_stream_synchronize(call.device.stream()));
}

bool same_bits(const Tensor& a, const Tensor& b) {
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  return std::ranges::equal(a.read(), b.read(), {}, bits, bits);
}

// place(call, at_end) moves some of a call's inputs, which must change no result.
template <class Place>
void check_at_either_end(Device& device, const Case& c, const Place& place) {
  const Inputs inputs = make_inputs(c);
  const Call ordinary(device, c, inputs);
  run_both_passes(ordinary);
  Call mapped(device, c, inputs);
  for (const bool at_end : {false, true}) {
    SCOPED_TRACE(text(c.describe(), at_end ? " at the end" : " at the start"));
    place(mapped, at_end);
    ASSERT_NO_THROW(run_both_passes(mapped));
    EXPECT_TRUE(same_bits(mapped.out, ordinary.out));
    EXPECT_TRUE(same_bits(mapped.dq, ordinary.dq));
    EXPECT_TRUE(same_bits(mapped.dk, ordinary.dk));
    EXPECT_TRUE(same_bits(mapped.dv, ordinary.dv));
  }
}

TEST_P(AttentionMapping, InputsAtEitherEndOfTheirMappings) {
  const Island q, k, v, dout;
  cudaStream_t native = cuda_stream(stream());
  for (const Batch& batch :
       {ragged({5, 130, 71}, {9, 200, 33}), padded(140, 150, {3, 131, 140}, {7, 129, 150})}) {
    for (const int head_dim : {64, 72, 128, 256}) {
      const Case c{.head_dim = head_dim, .group = 2, .batch = batch, .deterministic = true};
      check_at_either_end(device(), c, [&](Call& mapped, bool at_end) {
        mapped.forward.q.data = q.hold(mapped.q, at_end, native);
        mapped.forward.k.data = k.hold(mapped.k, at_end, native);
        mapped.forward.v.data = v.hold(mapped.v, at_end, native);
        mapped.backward.dout.data = dout.hold(mapped.dout, at_end, native);
        // Above 128 features, sm90 may leave a pass to sm80.
        const char* expected = head_dim <= 128 ? backend_name(GetParam()) : "sm";
        for (const std::string& kernel : {mapped.forward_kernel(), mapped.backward_kernel()})
          EXPECT_TRUE(kernel.starts_with(expected)) << kernel;
      });
    }
  }
}

TEST_P(AttentionMapping, BiasAtEitherEndOfItsMapping) {
  const Island bias;
  for (const Batch& batch : {padded(2, 70, 136), padded(1, 100, 5000), padded(2, 49, 49),
                             padded(2, 49, 56), padded(2, 70, 131)}) {
    const Case c{.batch = batch, .bias = {BiasValues::kNormal}, .deterministic = true};
    check_at_either_end(device(), c, [&](Call& mapped, bool at_end) {
      mapped.forward.bias.data = bias.hold(mapped.bias, at_end, cuda_stream(stream()));
    });
  }
}

}  // namespace
}  // namespace fastattn::test::attention
