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
constexpr int kAssistants = 3 * 32;
using Roles = cuda::Roles<kTileRows / 64, 1, 40>;
template <class T>
using Slab = cuda::Tile<T, kTileRows, kImageSide>;

struct alignas(16) RowNode {
  int b = -1;  // unless the row has a live node
  int t = 0, u = 0, label = -1;
};

template <class T>
struct Shared {
  Slab<T> h[kMostResidentFeatures / kImageSide], weights[kStages];
  RowNode nodes[kTileRows];
  cuda::Ring<kStages> weight_ring;
  cuda::Ring<1> node_ring;
};

// Also starts a new frame's f on its way.
template <class T>
__device__ __forceinline__ RowNode look_up(const TiledChunk& all, int row) {
  const Node node = all.rows.node(row);
  if (node.state != Node::kLive) return {};
  const Joint& joint = all.problem.joint;
  if (node.u == 0 || row % kTileRows == 0) {
#pragma unroll 1
    for (int feature = 0; feature < joint.features; feature += kImageSide)
      cuda::prefetch_line(joint.f.row<T>(node.b, node.t, 0) + feature);
  }
  return {node.b, node.t, node.u, label_of(all.problem.batch, all.rows.table, node)};
}

// A warp's 16 rows of h, a slab at a time. Eight lanes share a row, and so a lane has four. g is
// copied to where h will be.
template <class T>
class JointRows {
 public:
  __device__ __forceinline__ JointRows(const Joint& joint, Shared<T>& shared, int warp)
      : joint_(joint),
        shared_(shared),
        warp_(warp),
        key_(joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{}) {}

  // Of the nodes in shared memory, which may be the next tile's.
  __device__ __forceinline__ void find_predictor_rows() {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const RowNode node = shared_.nodes[row(k)];
      g_live_[k] = node.b >= 0;
      g_[k] = joint_.g.row<T>(max(node.b, 0), node.u, 0);
    }
  }
  __device__ __forceinline__ void copy_predictor_rows(int slab) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      cuda::copy_async<16>(slot(slab, k), g_[k] + feature(slab),
                           g_live_[k] && feature(slab) < joint_.features);
    }
  }

  // Takes the nodes in shared memory, whose g is on its way.
  __device__ __forceinline__ void begin() {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      nodes_[k] = shared_.nodes[row(k)];
      f_rows_[k] = joint_.f.row<T>(nodes_[k].b, nodes_[k].t, 0);
    }
    load_frames(0);
    cuda::wait_for_own_copies();
  }

  // For each slab in turn, by the whole warpgroup.
  __device__ __forceinline__ void compute(int slab) {
    cuda::Chunk<T> h[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint4 g = cuda::load_shared_16(slot(slab, k));
      h[k] = {{g.x, g.y, g.z, g.w}};
    }
    // Where there is no node or no feature, f and g are zeros, and h only has to be finite.
    if (is_plain(joint_)) {
#pragma unroll
      for (int k = 0; k < 4; ++k) h[k] = plain_joint_values(joint_, f_[k], h[k]);
    } else {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const RowNode& node = nodes_[k];
        const FramePairMask mask(joint_.dropout, key_, node.b, node.t, node.u, feature(slab));
        h[k] = joint_values<T, 8>(joint_, f_[k], h[k], mask.frame(node.t % 2));
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) cuda::store_shared(slot(slab, k), h[k].word);
    cuda::fence_async_proxy();
    load_frames(slab + 1);
    const cuda::NamedBarrier slab_complete{1 + warp_ / 4, cuda::kWarpgroupThreads};
    slab_complete.sync();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int row(int k) const {
    return 16 * warp_ + 4 * k + lane_index() / 8;
  }
  static __device__ __forceinline__ int feature(int slab) {
    return slab * kImageSide + lane_index() % 8 * 8;
  }
  [[nodiscard]] __device__ __forceinline__ bool exists(int slab, int k) const {
    return nodes_[k].b >= 0 && feature(slab) < joint_.features;
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t slot(int slab, int k) const {
    return shared_.h[slab].address(0, 0, Slab<T>::offset(row(k), feature(0)));
  }
  __device__ __forceinline__ void load_frames(int slab) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      f_[k] = {};
      if (exists(slab, k)) f_[k].load(f_rows_[k] + feature(slab));
    }
  }

  const Joint& joint_;
  Shared<T>& shared_;
  int warp_;
  PhiloxKey key_;
  RowNode nodes_[4];
  const T *f_rows_[4] = {}, *g_[4] = {};
  bool g_live_[4] = {};
  cuda::Chunk<T> f_[4] = {};
};

// The warpgroup's logits for one tile of classes. The joint hides behind the products: the first
// tile `computes` h, and the last one `refills` it with the next nodes' g.
//
//   producer   wait: buffer free   load weights n + 3
//   consumer   compute h(n)   wait: weights n full   start h.Wt(n)
//              wait: product n - 1   free weights n - 1   refill h(n - 1)
template <class T>
__device__ __forceinline__ Logits project(Shared<T>& shared, JointRows<T>& joint, int group,
                                          int slabs, bool computes, bool refills, uint32_t& step) {
  auto& ring = shared.weight_ring;
  Logits z{};
  cuda::pin(z.x);
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab, ++step) {
    if (computes) joint.compute(slab);
    ring.wait(step);
    cuda::start_product<true>(z, cuda::along_rows(shared.h[slab], 64 * group),
                              cuda::along_rows(shared.weights[ring.stage(step)]));
    cuda::finish_products<1>();
    if (slab > 0) ring.release(step - 1);
    if (slab > 0 && refills) joint.copy_predictor_rows(slab - 1);
  }
  cuda::finish_products<0>(z);
  ring.release(step - 1);
  if (refills) joint.copy_predictor_rows(slabs - 1);
  return z;
}

template <class T>
__global__ void __launch_bounds__(Roles::kThreads, 1)
    projection_kernel(const __grid_constant__ TiledChunk all) {
  Shared<T>& shared = cuda::dynamic_shared<Shared<T>>();
  if (threadIdx.x == 0) {
    shared.weight_ring.initialize(1, Roles::kConsumerWarps);
    shared.node_ring.initialize(kAssistants, Roles::kConsumerWarps);
    cuda::fence_async_proxy();
  }
  __syncthreads();
  const int rows = cuda::uniform(all.rows.used());
  const int tiles = ceil_div(all.problem.loss.width(), kTileColumns), slabs = all.weight.slabs();
  const int first_row = static_cast<int>(blockIdx.x) * kTileRows,
            row_step = static_cast<int>(gridDim.x) * kTileRows;
  if (first_row >= rows) return;

  const auto produce = [&] {
    if (lane_index() != 0) return;
    uint32_t step = 0;
    for (int row = first_row; row < rows; row += row_step) {
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile) {
        const auto source = stream_of<T, Sum::kAlongRows>(all.weight, 2 * tile, 0);
#pragma unroll 1
        for (int slab = 0; slab < slabs; ++slab, ++step) {
          cuda::Barrier& full = shared.weight_ring.acquire(step);
          full.arrive_expecting(sizeof(Slab<T>));
          auto* halves =
              reinterpret_cast<Image<T>*>(&shared.weights[shared.weight_ring.stage(step)]);
          cuda::load_image(halves[0], source.image(0, slab), full);
          cuda::load_image(halves[1], source.image(1, slab), full);
        }
      }
    }
  };
  // Each lookup is a chain of loads, so the spare warps make them a tile of nodes ahead.
  const auto assist = [&](int warp) {
    const int own = 32 * warp + lane_index(), other = own + kAssistants;
    uint32_t turn = 0;
    for (int row = first_row; row < rows; row += row_step, ++turn) {
      const RowNode first = look_up<T>(all, row + own);
      const RowNode second = other < kTileRows ? look_up<T>(all, row + other) : RowNode{};
      cuda::Barrier& full = shared.node_ring.acquire(turn);
      shared.nodes[own] = first;
      if (other < kTileRows) shared.nodes[other] = second;
      full.arrive();
    }
  };
  const auto consume = [&](int warp) {
    JointRows<T> joint(all.problem.joint, shared, warp);
    shared.node_ring.wait(0);
    joint.find_predictor_rows();
    for (int slab = 0; slab < slabs; ++slab) joint.copy_predictor_rows(slab);
    uint32_t step = 0, turn = 0;
    for (int row = first_row; row < rows; row += row_step, ++turn) {
      const auto record_of = [&](int half) {
        const int own = 16 * warp + cuda::lane_row() + 8 * half;
        return RecordPlace{shared.nodes[own].b >= 0 ? row + own : -1, shared.nodes[own].label};
      };
      Normalizers<T> epilogue(all, record_of(0), record_of(1));
      joint.begin();
      __syncwarp();
      shared.node_ring.release(turn);
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile) {
        const TileBias bias(all, tile);
        const bool refills = tile + 1 == tiles && row + row_step < rows;
        if (refills) {
          shared.node_ring.wait(turn + 1);
          joint.find_predictor_rows();
        }
        // The tiles between get a loop of their own, with nothing in it but the products.
        Logits z = tile == 0 || refills
                       ? project(shared, joint, warp >> 2, slabs, tile == 0, refills, step)
                       : project(shared, joint, warp >> 2, slabs, false, false, step);
        bias.add_to(z);
        epilogue.take_logits(tile, z);
      }
      epilogue.finish();
    }
  };
  Roles::run(produce, consume, assist);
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
