// The fused loss's products on Hopper. A persistent block takes tiles of 128 rows, 64 for each of
// its two warpgroups, and a producer streams both operands past them.
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wide_wgmma.cuh"
#include "transducer/cuda/epilogues.cuh"

namespace fastattn::transducer {
namespace {

constexpr int kStages = 4, kWide = 2 * kTileColumns;
using Roles = cuda::Roles<kTileRows / 64, 1, 40>;

template <class T, int kWidth>
struct Shared {
  Stage<T, kWidth> stages[kStages];
  cuda::Ring<kStages> ring;
};

template <class T, int kWidth>
__device__ __forceinline__ void load_steps(Shared<T, kWidth>& shared, const TileWork<T>& work,
                                           uint32_t& count) {
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, ++count) {
    cuda::Barrier& full = shared.ring.acquire(count);
    Stage<T, kWidth>& stage = shared.stages[shared.ring.stage(count)];
    full.arrive_expecting(sizeof stage);
#pragma unroll
    for (int i = 0; i < kTileRows / kImageSide; ++i)
      cuda::load_image(stage.left[i], work.left.image(i, step), full);
#pragma unroll
    for (int i = 0; i < kWidth / kImageSide; ++i)
      cuda::load_image(stage.right[i], work.right.image(i, step), full);
  }
}

// The warpgroup's half of a tile. The producer runs on into the next tile during the epilogue.
//
//   producer   wait: buffer free   load step n + 3
//   consumer   wait: step n full   start product n   show the epilogue step n
//              wait: product n - 1   free step n - 1
template <class T, int kWidth, class Epilogue>
__device__ __forceinline__ cuda::Fragment<kWidth> multiply(Shared<T, kWidth>& shared, int steps,
                                                           int group, Epilogue& epilogue,
                                                           uint32_t& count) {
  constexpr Sum kSum = Epilogue::kSum;
  const auto operand = []<class Tile>(const Tile& tile) {
    return cuda::SharedOperand<kSum, Tile>(tile, 0);
  };
  cuda::Fragment<kWidth> sums{};
  cuda::pin(sums.x);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++count) {
    const Stage<T, kWidth>& stage = shared.stages[shared.ring.stage(count)];
    shared.ring.wait(count);
    cuda::start_product<true>(sums, operand(stage.left[group]),
                              operand(stage.template whole_right<kSum>()));
    epilogue.see(stage.left[group]);
    cuda::finish_products<1>();
    if (step > 0) shared.ring.release(count - 1);
  }
  cuda::finish_products<0>(sums);
  shared.ring.release(count - 1);
  return sums;
}

template <class T, class Epilogue, int kWidth>
__global__ void __launch_bounds__(Roles::kThreads, 1)
    wgmma_product_kernel(const __grid_constant__ TiledChunk chunk) {
  auto& shared = cuda::dynamic_shared<Shared<T, kWidth>>();
  if (threadIdx.x == 0) {
    shared.ring.initialize(1, Roles::kConsumerWarps);
    cuda::fence_async_proxy();
  }
  __syncthreads();
  cuda::wait_for_previous_kernel();
  cuda::release_next_kernel();
  const Schedule<T, Epilogue, kWidth> schedule(chunk);
  const auto first = static_cast<int>(blockIdx.x), stride = static_cast<int>(gridDim.x);

  const auto produce = [&] {
    if (cuda::lane_index() != 0) return;
    uint32_t count = 0;
    for (int item = first; item < schedule.items(); item += stride) {
#pragma unroll 1
      for (int part = 0; part < schedule.parts(); ++part)
        load_steps(shared, schedule.work(item, part), count);
    }
  };
  const auto consume = [&](int warp) {
    uint32_t count = 0;
    for (int item = first; item < schedule.items(); item += stride) {
      Epilogue epilogue(chunk, schedule.work(item, 0), warp);
#pragma unroll 1
      for (int part = 0; part < schedule.parts(); ++part) {
        const TileWork<T> work = schedule.work(item, part);
        const cuda::Fragment<kWidth> sums =
            multiply(shared, work.steps, warp >> 2, epilogue, count);
#pragma unroll
        for (int column = 0; column < kWidth; column += kTileColumns) {
          const int tile = (work.column * kWidth + column) / kTileColumns;
          Logits values = sums.template columns<kTileColumns>(column);
          if (column == 0 || schedule.has_columns(tile)) epilogue.take(tile, values);
        }
      }
      epilogue.finish();
    }
  };
  Roles::run(produce, consume);
}

template <class T, class Epilogue, int kWidth>
void launch_product(const TiledChunk& chunk, const Launch& launch) {
  static_assert(sizeof(Shared<T, kWidth>) <= kHopperSharedBytes);
  cuda::launch_kernel<wgmma_product_kernel<T, Epilogue, kWidth>>(
      {launch.parallelism, Roles::kThreads, sizeof(Shared<T, kWidth>), launch.overlaps},
      launch.stream, chunk);
}

// dh has few columns. Wide tiles may leave the card half idle, or be too much wider than they.
bool suits_narrow_tiles(const TiledChunk& chunk, const Launch& launch) {
  const int wide = ceil_div(chunk.h.pitch, kWide), narrow = ceil_div(chunk.h.pitch, kTileColumns);
  return 2 * wide * (chunk.rows.count / kTileRows) <= launch.parallelism || 8 * narrow < 14 * wide;
}

}  // namespace

void multiply_sm90(const TiledChunk& chunk, bool backward, const Launch& launch) {
  cuda::with_16_bit_type(chunk.problem.dtype, [&]<class T>(T) {
    for_each_product<T>(chunk.problem, backward, [&]<class Epilogue>(std::type_identity<Epilogue>) {
      if constexpr (std::is_same_v<Epilogue, JointGradients<T>>) {
        if (suits_narrow_tiles(chunk, launch))
          return launch_product<T, Epilogue, kTileColumns>(chunk, launch);
      }
      launch_product<T, Epilogue, kWide>(chunk, launch);
    });
  });
}

}  // namespace fastattn::transducer
