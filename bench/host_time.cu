// The host's time for one small fastattn_attention_forward call, beyond its launches.
#include <cuda_runtime.h>
#include <fastattn/attention.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace {

// Few enough calls that the launch queue never fills, which would make the host wait for the GPU.
constexpr int kCallsPerBurst = 100, kBursts = 101;
constexpr int64_t kLength = 128, kHeads = 8, kHeadDim = 64;

__global__ void empty_kernel() {}

void check(fastattn_status status) {
  if (status != FASTATTN_SUCCESS) throw std::runtime_error(fastattn_last_error());
}

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// The median over bursts, in microseconds.
template <class Call>
double measure(cudaStream_t stream, const Call& call) {
  std::array<double, kBursts> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < kCallsPerBurst; ++index) call();
    const auto elapsed = std::chrono::steady_clock::now() - start;
    time = std::chrono::duration<double, std::micro>(elapsed).count() / kCallsPerBurst;
    check_cuda(cudaStreamSynchronize(stream));
  }
  std::sort(times.begin(), times.end());
  return times[kBursts / 2];
}

// Each launch or memset of a call is one node of its graph.
template <class Call>
size_t count_launches(cudaStream_t stream, const Call& call) {
  cudaGraph_t graph = nullptr;
  size_t nodes = 0;
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  call();
  check_cuda(cudaStreamEndCapture(stream, &graph));
  check_cuda(cudaGraphGetNodes(graph, nullptr, &nodes));
  check_cuda(cudaGraphDestroy(graph));
  return nodes;
}

// Its memory lasts as long as the context.
fastattn_tensor zeros(fastattn_context context, fastattn_dtype dtype,
                      const std::vector<int64_t>& shape) {
  uint64_t bytes = fastattn_dtype_size(dtype);
  for (const int64_t extent : shape) bytes *= extent;
  void* data = nullptr;
  check(fastattn_allocate(context, bytes, &data));
  check_cuda(cudaMemset(data, 0, bytes));
  fastattn_tensor tensor{};
  check(fastattn_tensor_contiguous(data, dtype, FASTATTN_DEVICE_CUDA, 0,
                                   static_cast<int32_t>(shape.size()), shape.data(), &tensor));
  return tensor;
}

fastattn_attention_forward_args make_call(fastattn_context context, fastattn_plan plan,
                                          bool ragged) {
  fastattn_attention_forward_args args{};
  args.struct_size = sizeof args;
  std::vector<int64_t> shape{kLength, kHeads, kHeadDim};
  if (ragged) {
    args.offsets_q = args.offsets_k = zeros(context, FASTATTN_DTYPE_INT32, {2});
    const std::array<int32_t, 2> offsets{0, kLength};
    check_cuda(cudaMemcpy(args.offsets_q.data, offsets.data(), sizeof offsets, cudaMemcpyDefault));
  } else {
    shape.insert(shape.begin(), 1);
  }
  for (fastattn_tensor* tensor : {&args.q, &args.k, &args.v, &args.out}) {
    *tensor = zeros(context, FASTATTN_DTYPE_BFLOAT16, shape);
  }
  check(fastattn_attention_forward_workspace_size(plan, &args, &args.workspace_bytes));
  check(fastattn_allocate(context, args.workspace_bytes, &args.workspace));
  check_cuda(cudaDeviceSynchronize());
  return args;
}

void run() {
  fastattn_context_desc device{};
  device.struct_size = sizeof device;
  device.device_kind = FASTATTN_DEVICE_CUDA;
  fastattn_context context = nullptr;
  check(fastattn_context_create(&device, &context));
  fastattn_attention_desc desc{};
  desc.struct_size = sizeof desc;
  desc.dtype = FASTATTN_DTYPE_BFLOAT16;
  desc.head_dim = kHeadDim;
  fastattn_plan plan = nullptr;
  check(fastattn_attention_plan_create(context, &desc, &plan));
  cudaStream_t native = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking));
  fastattn_stream stream = nullptr;
  check(fastattn_stream_wrap(context, native, &stream));

  const double launch = measure(native, [&] { empty_kernel<<<1, 32, 0, native>>>(); });
  check_cuda(cudaGetLastError());
  std::printf("a bare launch: %.2f us\n", launch);
  for (const bool ragged : {false, true}) {
    const auto args = make_call(context, plan, ragged);
    const auto call = [&] { check(fastattn_attention_forward(plan, stream, &args)); };
    const double total = measure(native, call);
    const size_t launches = count_launches(native, call);
    const char* kernel = nullptr;
    check(fastattn_attention_forward_kernel_name(plan, &args, &kernel));
    std::printf("%s (%s): %.2f us, which is %.2f us beyond %zu launch(es)\n",
                ragged ? "ragged" : "padded", kernel, total,
                total - static_cast<double>(launches) * launch, launches);
  }
  check(fastattn_stream_synchronize(stream));
  check(fastattn_stream_destroy(stream));
  check(fastattn_plan_destroy(plan));
  check(fastattn_context_destroy(context));
  check_cuda(cudaStreamDestroy(native));
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
