// Streams and copies next to a caller that uses CUDA itself.
#include "support/cuda.h"

#include <chrono>
#include <cstring>
#include <future>
#include <thread>

#include "support/fixture.h"
#include "support/tensor.h"

namespace fastattn::test {
namespace {

using Cuda = BackendTest;
FASTATTN_TEST_ON(Cuda, kOneGpuBackend);

// Holds a stream up until it is destroyed, or for two seconds if a call waits after all.
class Obstacle {
 public:
  explicit Obstacle(cudaStream_t stream) : stream_(stream) {
    const auto wait = [](void* future) {
      static_cast<std::future<void>*>(future)->wait_for(std::chrono::seconds(2));
    };
    require_cuda(cudaLaunchHostFunc(stream, wait, &released_));
  }
  Obstacle(const Obstacle&) = delete;
  Obstacle& operator=(const Obstacle&) = delete;
  ~Obstacle() {
    release_.set_value();
    cudaStreamSynchronize(stream_);
  }

  [[nodiscard]] bool stands() const { return cudaStreamQuery(stream_) == cudaErrorNotReady; }

 private:
  cudaStream_t stream_;
  std::promise<void> release_;
  std::future<void> released_ = release_.get_future();
};

TEST_P(Cuda, OwnedStreamsDoNotSynchroniseWithTheDefaultStream) {
  unsigned flags = 0;
  require_cuda(cudaStreamGetFlags(cuda_stream(stream()), &flags));
  EXPECT_EQ(flags, unsigned{cudaStreamNonBlocking});
}

TEST_P(Cuda, WrappedStreamsStayTheCallers) {
  const OwnedCudaStream own = create_cuda_stream(cudaStreamNonBlocking);
  for (cudaStream_t native : {cudaStream_t{}, cudaStreamPerThread, own.get()}) {
    EXPECT_EQ(cuda_stream(wrap_stream(context(), native).get()), native);
    EXPECT_EQ(cudaStreamSynchronize(native), cudaSuccess);
  }
}

TEST_P(Cuda, WrappingCheckingAndDestroyingNeverWait) {
  const OwnedCudaStream own = create_cuda_stream(cudaStreamNonBlocking);
  const Obstacle obstacle(own.get());
  EXPECT_TRUE(succeeds(fastattn_stream_check(wrap_stream(context(), own.get()).get())));
  EXPECT_TRUE(obstacle.stands());
}

TEST_P(Cuda, ReleasingAContextWaitsForTheDevice) {
  OwnedContext other = create_context(device().backend());
  const OwnedCudaStream own = create_cuda_stream(cudaStreamNonBlocking);
  const auto rest = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); };
  require_cuda(cudaLaunchHostFunc(own.get(), rest, nullptr));
  other.reset();
  EXPECT_EQ(cudaStreamQuery(own.get()), cudaSuccess);
}

// From pinned memory, a plain asynchronous copy would read the source after the call returned.
TEST_P(Cuda, PinnedSourceIsReusableOnReturn) {
  constexpr int64_t kBytes = 1 << 22;
  const Tensor destination(device(), FASTATTN_DTYPE_UINT8, {kBytes});
  fastattn_tensor source = destination.view();
  source.device_kind = FASTATTN_DEVICE_CPU;
  require_cuda(cudaMallocHost(&source.data, kBytes));
  std::memset(source.data, 3, kBytes);
  EXPECT_TRUE(succeeds(fastattn_copy(stream(), &destination.view(), &source)));
  static_cast<uint8_t*>(source.data)[kBytes - 1] = 0;
  EXPECT_EQ(destination.slice(0, kBytes - 1, 1).read(), Values{3});
  require_cuda(cudaFreeHost(source.data));
}

TEST_P(Cuda, DeviceCopiesCanBeCaptured) {
  const Tensor source(device(), kFloat, {2, 2}),
      destination(device(), kHalf, {2, 2}, {.order = {1, 0}});
  const OwnedGraph graph = capture(
      stream(), [&] { return fastattn_copy(stream(), &destination.view(), &source.view()); });
  for (const Values& values : {Values{1, 2, 3, 4}, {5, 6, 7, 8}}) {
    source.write(values);
    launch_graph(graph, stream());
    EXPECT_EQ(destination.read(), values);
  }
}

// A garbage collector, or another thread, may release them at any time.
TEST_P(Cuda, OtherHandlesComeAndGoDuringACapture) {
  const Tensor source(device(), kFloat, {2}), destination(device(), kFloat, {2});
  const OwnedGraph graph = capture(stream(), [&] {
    OwnedContext other = create_context(device().backend());
    void* data = nullptr;
    require(fastattn_allocate(other.get(), 1 << 20, &data));
    create_stream(other.get()).reset();
    other.reset();
    return fastattn_copy(stream(), &destination.view(), &source.view());
  });
  source.write({1, 2});
  launch_graph(graph, stream());
  EXPECT_EQ(destination.read(), (Values{1, 2}));
}

}  // namespace
}  // namespace fastattn::test
