// The fused loss's products by mma.sync. A persistent block takes tiles of 128 by 128, and each of
// its warps has 16 rows.
#include "cuda/ptx/mma.cuh"
#include "transducer/cuda/epilogues.cuh"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = kTileRows / 16 * 32, kResident = 2;
template <class T>
using Stages = Stage<T, kTileColumns>[2];

template <class T>
__device__ __forceinline__ void load_step(Stage<T, kTileColumns>& stage, const TileWork<T>& work,
                                          int step) {
  const auto copy = [](Image<T>& to, const Image<T>* from) {
#pragma unroll
    for (uint32_t first = 0; first < sizeof to; first += 16 * kThreads) {
      const uint32_t byte = first + 16 * threadIdx.x;
      cuda::copy_async<16>(cuda::shared_address(&to) + byte,
                           reinterpret_cast<const char*>(from) + byte, true);
    }
  };
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    copy(stage.left[i], work.left.image(i, step));
    copy(stage.right[i], work.right.image(i, step));
  }
}

// `count` goes on from tile to tile, so a load always goes to the buffer that the last barrier
// freed.
//
//   wait: step n has landed, and all are done with step n - 1   load step n + 1   multiply step n
template <class T, class Epilogue>
__global__ void __launch_bounds__(kThreads, kResident)
    mma_product_kernel(const __grid_constant__ TiledChunk chunk) {
  constexpr Sum kSum = Epilogue::kSum;
  auto& stages = cuda::dynamic_shared<Stages<T>>();
  cuda::wait_for_previous_kernel();
  cuda::release_next_kernel();
  const Schedule<T, Epilogue, kTileColumns> schedule(chunk);
  const int warp = cuda::warp_index();
  uint32_t count = 0;
  for (auto item = static_cast<int>(blockIdx.x); item < schedule.items();
       item += static_cast<int>(gridDim.x)) {
    Epilogue epilogue(chunk, schedule.work(item, 0), warp);
#pragma unroll 1
    for (int part = 0; part < schedule.parts(); ++part) {
      const TileWork<T> work = schedule.work(item, part);
      load_step(stages[count % 2], work, 0);
      Logits sums[1] = {};
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step, ++count) {
        cuda::finish_copies();
        if (step + 1 < work.steps) load_step(stages[(count + 1) % 2], work, step + 1);
        const auto& stage = stages[count % 2];
        const Image<T>& left = stage.left[warp / 4];
        cuda::multiply_add<kSum>(
            sums, [&](int, int at) { return cuda::load_left<kSum>(left, warp % 4 * 16, at); },
            stage.template whole_right<kSum>());
        epilogue.see(left);
      }
      epilogue.take(work.column, sums[0]);
    }
    epilogue.finish();
  }
}

}  // namespace

void multiply_sm80(const TiledChunk& chunk, bool backward, const Launch& launch) {
  cuda::with_16_bit_type(chunk.problem.dtype, [&]<class T>(T) {
    for_each_product<T>(chunk.problem, backward, [&]<class Epilogue>(std::type_identity<Epilogue>) {
      cuda::launch_kernel<mma_product_kernel<T, Epilogue>>(
          {int64_t{kResident} * launch.parallelism, kThreads, sizeof(Stages<T>), launch.overlaps},
          launch.stream, chunk);
    });
  });
}

}  // namespace fastattn::transducer
