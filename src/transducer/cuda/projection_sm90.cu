// Joint, projection and softmax in one Hopper kernel, so that forward stores neither h nor z.
//
// A persistent block computes h for 128 nodes into shared memory, and a producer streams the whole
// weight matrix past it. Each warpgroup has 64 of the nodes.
#include <algorithm>

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/epilogues.cuh"
#include "transducer/cuda/joint.cuh"

namespace fastattn::transducer {
namespace {

using cuda::lane_index;

constexpr int kStages = 4;
using Roles = cuda::Roles<kTileRows / 64, 1>;
template <class T>
using Slab = cuda::Tile<T, kTileRows, kImageSide>;

template <class T>
struct Shared {
  Slab<T> h[kMostResidentFeatures / kImageSide], weights[kStages];
  cuda::Ring<kStages> ring;
};

using Params = TiledChunk;

// Lanes i and i + 16 find node i of a warp's 16 rows from `row`, and start its f on the way.
template <class T>
__device__ __forceinline__ Node look_ahead(const Params& params, int row) {
  const Joint& joint = params.problem.joint;
  const Node own = params.rows.node(row + lane_index() % 16);
  for (int feature = lane_index() / 16 * 64; own.state == Node::kLive && feature < joint.features;
       feature += 128) {
    cuda::prefetch_line(joint.f.row<T>(own.b, own.t, 0) + feature);
  }
  return own;
}

// A warp computes its 16 rows of h. Lane i has node i. Eight lanes share a row's slab.
template <class T>
__device__ __forceinline__ void compute_joint(const Params& params, Shared<T>& shared,
                                              const Node& own, PhiloxKey key, int warp) {
  const Joint& joint = params.problem.joint;
  const int inner = lane_index() / 8, column = lane_index() % 8 * 8;
  Node nodes[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) nodes[k] = node_of_lane(own, 4 * k + inner);

  const auto exists = [&](int k, int feature) {
    return nodes[k].state == Node::kLive && feature < joint.features;
  };
  const auto slot = [&](int slab, int k) {
    return shared.h[slab].address(16 * warp, 0, Slab<T>::offset(4 * k + inner, column));
  };
  // All of g starts on its way at once, into the places where h will be.
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const T* g = joint.g.row<T>(nodes[k].b, nodes[k].u, 0) + column;
    for (int slab = 0; slab < params.weight.slabs(); ++slab) {
      cuda::copy_async<16>(slot(slab, k), g + slab * kImageSide,
                           exists(k, slab * kImageSide + column));
    }
  }
  struct Frames {
    cuda::Chunk<T> f[4];
  };
  const auto load = [&](int feature) {
    Frames frames{};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (exists(k, feature)) frames.f[k].load(joint.f.row<T>(nodes[k].b, nodes[k].t, 0) + feature);
    }
    return frames;
  };

  Frames next = load(column);
  cuda::wait_for_own_copies();
#pragma unroll 1
  for (int slab = 0; slab < params.weight.slabs(); ++slab) {
    const int feature = slab * kImageSide + column;
    const Frames frames = next;
    next = load(feature + kImageSide);
    uint4 g[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) g[k] = cuda::load_shared_16(slot(slab, k));
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      cuda::Chunk<T> h{};
      if (exists(k, feature)) {
        const FramePairMask mask(joint.dropout, key, nodes[k].b, nodes[k].t, nodes[k].u, feature);
        h = joint_values<T, 8>(joint, frames.f[k], {{g[k].x, g[k].y, g[k].z, g[k].w}},
                               mask.frame(nodes[k].t % 2));
      }
      cuda::store_shared(slot(slab, k), h.word);
    }
  }
  cuda::fence_async_proxy();
  const cuda::NamedBarrier joint_complete{1 + warp / 4, cuda::kWarpgroupThreads};
  joint_complete.sync();
}

// The warpgroup's logits for one tile of classes.
//
//   producer   wait: buffer free   load slab n + 3
//   consumer   wait: slab n full   start h.Wt(n)   wait: product n - 1   free slab n - 1
template <class T>
__device__ __forceinline__ Logits project(const Params& params, Shared<T>& shared, int group,
                                          int tile, uint32_t& step) {
  const TileBias bias(params, tile);
  Logits z{};
  cuda::pin(z.x);
#pragma unroll 1
  for (int slab = 0; slab < params.weight.slabs(); ++slab, ++step) {
    shared.ring.wait(step);
    cuda::start_product<true>(z, cuda::along_rows(shared.h[slab], 64 * group),
                              cuda::along_rows(shared.weights[shared.ring.stage(step)]));
    cuda::finish_products<1>();
    if (slab > 0) shared.ring.release(step - 1);
  }
  cuda::finish_products<0>(z);
  shared.ring.release(step - 1);
  bias.add_to(z);
  return z;
}

template <class T>
__global__ void __launch_bounds__(Roles::kThreads, 1)
    projection_kernel(const __grid_constant__ Params params) {
  Shared<T>& shared = cuda::dynamic_shared<Shared<T>>();
  if (threadIdx.x == 0) {
    shared.ring.initialize(1, Roles::kConsumerWarps);
    cuda::fence_async_proxy();
  }
  __syncthreads();
  const int rows = cuda::uniform(params.rows.used());
  const int tiles = ceil_div(params.problem.loss.width(), kTileColumns);
  const int first_row = static_cast<int>(blockIdx.x) * kTileRows,
            row_step = static_cast<int>(gridDim.x) * kTileRows;

  const auto produce = [&] {
    if (lane_index() != 0) return;
    uint32_t step = 0;
    for (int row = first_row; row < rows; row += row_step) {
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile) {
        const auto source = stream_of<T, Sum::kAlongRows>(params.weight, 2 * tile, 0);
#pragma unroll 1
        for (int slab = 0; slab < params.weight.slabs(); ++slab, ++step) {
          cuda::Barrier& full = shared.ring.acquire(step);
          full.arrive_expecting(sizeof(Slab<T>));
          auto* halves = reinterpret_cast<Image<T>*>(&shared.weights[shared.ring.stage(step)]);
          cuda::load_image(halves[0], source.image(0, slab), full);
          cuda::load_image(halves[1], source.image(1, slab), full);
        }
      }
    }
  };
  const auto consume = [&](int warp) {
    const Dropout& dropout = params.problem.joint.dropout;
    const PhiloxKey key = dropout.enabled ? dropout.key() : PhiloxKey{};
    uint32_t step = 0;
    Node own = look_ahead<T>(params, first_row + 16 * warp);
    for (int tile_row = first_row; tile_row < rows; tile_row += row_step) {
      const int row = tile_row + 16 * warp;
      Normalizers<T> epilogue(
          params, {node_of_lane(own, cuda::lane_row()), node_of_lane(own, cuda::lane_row() + 8)});
      compute_joint<T>(params, shared, own, key, warp);
      own = look_ahead<T>(params, row + row_step);
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile) {
        Logits z = project<T>(params, shared, warp >> 2, tile, step);
        epilogue.take_logits(tile, z);
      }
      epilogue.finish();
    }
  };
  Roles::run(produce, consume);
}

}  // namespace

void project_resident(const TiledChunk& all, const Launch& launch) {
  const int blocks = std::min(ceil_div(all.rows.count, kTileRows), launch.parallelism);
  cuda::with_16_bit_type(all.problem.dtype, [&]<class T>(T) {
    static_assert(sizeof(Shared<T>) <= kHopperSharedBytes);
    cuda::launch_kernel<projection_kernel<T>>({blocks, Roles::kThreads, sizeof(Shared<T>)},
                                              launch.stream, all);
  });
}

}  // namespace fastattn::transducer
