// Joint, projection and softmax in one Hopper kernel, so that forward stores neither h nor z.
//
// A persistent block computes h for 128 nodes into shared memory, and a producer streams the whole
// weight matrix past it. Each warpgroup has 64 of the nodes.
#include <algorithm>

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "transducer/cuda/joint.cuh"
#include "transducer/cuda/projection.h"
#include "transducer/cuda/records.cuh"

namespace fastattn::transducer {
namespace {

using cuda::kInfinity;
using cuda::lane_index;

constexpr int kStages = 4;
constexpr int kOwnClasses = kProjectionClasses / 4;  // of a tile, for each thread
using Roles = cuda::Roles<kProjectionNodes / 64, 1>;
template <class T>
using Slab = cuda::Tile<T, 128, kProjectionSlab>;
using Logits = cuda::Fragment<kProjectionClasses>;

template <class T>
struct Shared {
  Slab<T> h[kProjectionMostFeatures / kProjectionSlab], weights[kStages];
  cuda::Ring<kStages> ring;
};

struct Params {
  FusedProblem problem;
  TiledWeight weight;
  NodeRows rows = {};
  ChunkBuffers chunk = {};
  WeightSums sums = {};
};

// A tile's classes are permuted so that a thread's columns are runs of 8 classes, which it can
// store as they are. Value c of thread `quad` of a row's four is this class of the tile:
__device__ constexpr int own_class(int quad, int c) { return c / 8 * 32 + 8 * quad + c % 8; }
__device__ constexpr int element_of(int half, int c) { return c / 2 * 4 + 2 * half + c % 2; }

// This thread's value for class v, or -1 if it is another thread's or another tile's.
__device__ __forceinline__ int own_value(int tile, int v) {
  const bool own = v >> 7 == tile && (v >> 3 & 3) == lane_index() % 4;
  return own ? (v >> 5 & 3) * 8 + (v & 7) : -1;
}

template <int kCount = kOwnClasses, int kFirst = 0>
__device__ __forceinline__ float pick(const Logits& z, int half, int c) {
  if constexpr (kCount == 1) {
    return z.x[element_of(half, kFirst)];
  } else {
    const float low = pick<kCount / 2, kFirst>(z, half, c),
                high = pick<kCount / 2, kFirst + kCount / 2>(z, half, c);
    return (c & kCount / 2) != 0 ? high : low;
  }
}

__global__ void tile_weight_kernel(const __grid_constant__ Params params) {
  using Image = Slab<uint16_t>;  // of either type
  const FusedProblem& p = params.problem;
  const auto tile = static_cast<int>(blockIdx.x / params.weight.slabs),
             slab = static_cast<int>(blockIdx.x % params.weight.slabs);
  void* image = static_cast<Image*>(params.weight.images) + blockIdx.x;
  for (int i = static_cast<int>(threadIdx.x); i < Image::kRows * Image::kColumns;
       i += static_cast<int>(blockDim.x)) {
    const int row = i / Image::kColumns, column = i % Image::kColumns,
              feature = slab * Image::kColumns + column;
    const int v = tile * kProjectionClasses + own_class(row / 2 % 4, row / 8 * 2 + row % 2);
    const bool exists = v < p.loss.classes;
    cuda::store_float(image, p.dtype, Image::offset(row, column) / 2,
                      exists && feature < p.joint.features ? element(p.weight, v, feature) : 0.0F);
    if (feature != 0) continue;
    params.weight.bias[v] =
        exists ? (p.bias.data != nullptr ? element(p.bias, v, 0) : 0.0F) : -kInfinity;
  }
}

// A thread's two rows' running log-sum-exp, and their logits of the blank and the label.
class Normalizers {
 public:
  __device__ __forceinline__ Normalizers(const Params& params, const Node (&nodes)[2], int /*row*/)
      : params_(params) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool live = nodes[half].state == Node::kLive;
      index_[half] = live ? nodes[half].index : -1;
      label_[half] = live ? label_of(params.problem.batch, params.rows.table, nodes[half]) : -1;
    }
  }

  __device__ __forceinline__ void take(int tile, const Logits& z) {
    const int blank = own_value(tile, params_.problem.loss.blank);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = peak_[half];
#pragma unroll
      for (int c = 0; c < kOwnClasses; ++c) top = fmaxf(top, z.x[element_of(half, c)]);
      const float shift = raise(half, top);
      float sums[2] = {};
#pragma unroll
      for (int c = 0; c < kOwnClasses; ++c)
        sums[c % 2] += weight_below(shift, z.x[element_of(half, c)]);
      total_[half] += sums[0] + sums[1];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (blank >= 0) blank_[half] = pick(z, half, blank);
      if (const int label = own_value(tile, label_[half]); label >= 0)
        emit_[half] = pick(z, half, label);
    }
  }

  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      raise(half, cuda::lanes_max<4>(peak_[half]));
      const auto sum = [](float own) { return cuda::lanes_sum<4>(own); };
      const NodeRecord record = make_record(peak_[half], sum(total_[half]), sum(blank_[half]),
                                            sum(emit_[half]), label_[half]);
      if (index_[half] >= 0 && lane_index() % 4 == 0)
        params_.problem.loss.saved[index_[half]] = record;
    }
  }

 private:
  // Moves the total to a new peak, and returns what to subtract from logits.
  __device__ __forceinline__ float raise(int half, float top) {
    const float shift = top == -kInfinity ? 0.0F : top;
    total_[half] *= weight_below(shift, peak_[half]);
    peak_[half] = top;
    return shift;
  }

  const Params& params_;
  int index_[2], label_[2];
  float peak_[2] = {-kInfinity, -kInfinity}, total_[2] = {}, blank_[2] = {}, emit_[2] = {};
};

// Writes the gradient of a thread's two rows of logits, and adds it to the bias's.
template <class T>
class LogitGradients {
 public:
  __device__ __forceinline__ LogitGradients(const Params& params, const Node (&nodes)[2], int row)
      : params_(params),
        out_(static_cast<T*>(params.chunk.logits) + int64_t{row} * params.chunk.logit_pitch) {
    const FusedProblem& p = params.problem;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_[half] = NodeGradient::of(p.loss, p.batch, params.rows.table, nodes[half]);
  }

  __device__ __forceinline__ void take(int tile, Logits& z) const {
    const Loss& loss = params_.problem.loss;
    const int quad = lane_index() % 4, first = tile * kProjectionClasses;
#pragma unroll
    for (int i = 0; i < Logits::kSize; ++i) {
      const NodeGradient& own = rows_[cuda::half_of(i)];
      z.x[i] = own.spread * weight_below(own.peak, z.x[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto subtract = [&](int v, float amount) {
        const int target = own_value(tile, v);
        if (target < 0) return;
#pragma unroll
        for (int c = 0; c < kOwnClasses; ++c) {
          if (c == target) z.x[element_of(half, c)] -= amount;
        }
      };
      subtract(loss.blank, rows_[half].blank);
      subtract(rows_[half].label, rows_[half].emit);
    }
    if (loss.clamp != kInfinity) {
#pragma unroll
      for (int i = 0; i < Logits::kSize; ++i) z.x[i] = rows_[cuda::half_of(i)].clip(z.x[i]);
    }

#pragma unroll
    for (int c = 0; c < kOwnClasses; c += 8) {
      const int v = first + own_class(quad, c);
      if (v >= loss.classes) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        cuda::Chunk<T>::of([&](int i) {
          return z.x[element_of(half, c + i)];
        }).store(out_ + 8 * half * int64_t{params_.chunk.logit_pitch} + v);
      }
    }

    if (params_.problem.dbias.data == nullptr || params_.sums.bias == nullptr) return;
    float sums[kOwnClasses];
#pragma unroll
    for (int c = 0; c < kOwnClasses; ++c) sums[c] = z.x[element_of(0, c)] + z.x[element_of(1, c)];
    cuda::deal_sums<kOwnClasses>(sums);
    float* copy = params_.sums.bias +
                  int64_t{blockIdx.x % params_.sums.bias_copies} * params_.sums.bias_pitch;
    atomicAdd(reinterpret_cast<float4*>(copy + first + own_class(quad, 4 * cuda::lane_row())),
              {sums[0], sums[1], sums[2], sums[3]});
  }

  __device__ __forceinline__ void finish() const {}

 private:
  const Params& params_;
  NodeGradient rows_[2];
  T* out_;
};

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

// A warp computes its 16 rows of h, which are rows from `row` of the window. Lane i has node i.
// Eight lanes share a row's slab.
template <class T>
__device__ __forceinline__ void compute_joint(const Params& params, Shared<T>& shared,
                                              const Node& own, PhiloxKey key, int warp, int row) {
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
    for (int slab = 0; slab < params.weight.slabs; ++slab) {
      cuda::copy_async<16>(slot(slab, k), g + slab * kProjectionSlab,
                           exists(k, slab * kProjectionSlab + column));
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
  for (int slab = 0; slab < params.weight.slabs; ++slab) {
    const int feature = slab * kProjectionSlab + column;
    const Frames frames = next;
    next = load(feature + kProjectionSlab);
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
      if (params.chunk.h != nullptr && feature < joint.features) {
        h.store(static_cast<T*>(params.chunk.h) +
                int64_t{row + 4 * k + inner} * params.chunk.h_pitch + feature);
      }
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
  float4 bias[kOwnClasses / 4];
#pragma unroll
  for (int c = 0; c < kOwnClasses; c += 4) {
    bias[c / 4] = *reinterpret_cast<const float4*>(params.weight.bias + tile * kProjectionClasses +
                                                   own_class(lane_index() % 4, c));
  }
  Logits z{};
  cuda::pin(z.x);
#pragma unroll 1
  for (int slab = 0; slab < params.weight.slabs; ++slab, ++step) {
    shared.ring.wait(step);
    cuda::start_product<true>(z, cuda::along_rows(shared.h[slab], 64 * group),
                              cuda::along_rows(shared.weights[shared.ring.stage(step)]));
    cuda::finish_products<1>();
    if (slab > 0) shared.ring.release(step - 1);
  }
  cuda::finish_products<0>(z);
  shared.ring.release(step - 1);
#pragma unroll
  for (int i = 0; i < Logits::kSize; ++i) {
    const int c = i / 4 * 2 + i % 2;
    const float four[] = {bias[c / 4].x, bias[c / 4].y, bias[c / 4].z, bias[c / 4].w};
    z.x[i] += four[c % 4];
  }
  return z;
}

template <class T, class Epilogue>
__global__ void __launch_bounds__(Roles::kThreads, 1)
    projection_kernel(const __grid_constant__ Params params) {
  Shared<T>& shared = cuda::dynamic_shared<Shared<T>>();
  if (threadIdx.x == 0) {
    shared.ring.initialize(1, Roles::kConsumerWarps);
    cuda::fence_async_proxy();
  }
  __syncthreads();
  // Backward fills its buffers to their end, but forward can stop at the last node.
  const NodeTable& table = params.rows.table;
  const int rows = cuda::uniform(params.chunk.h != nullptr ? params.rows.count
                                                           : table.entries[table.count].first);
  const int first_row = static_cast<int>(blockIdx.x) * kProjectionNodes,
            row_step = static_cast<int>(gridDim.x) * kProjectionNodes;

  const auto produce = [&] {
    if (lane_index() != 0) return;
    uint32_t step = 0;
    for (int row = first_row; row < rows; row += row_step) {
#pragma unroll 1
      for (int image = 0; image < params.weight.tiles * params.weight.slabs; ++image, ++step) {
        cuda::Barrier& full = shared.ring.acquire(step);
        full.arrive_expecting(sizeof(Slab<T>));
        cuda::load_image(shared.weights[shared.ring.stage(step)],
                         static_cast<const Slab<T>*>(params.weight.images) + image, full);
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
      Epilogue epilogue(
          params, {node_of_lane(own, cuda::lane_row()), node_of_lane(own, cuda::lane_row() + 8)},
          row + cuda::lane_row());
      compute_joint<T>(params, shared, own, key, warp, row);
      own = look_ahead<T>(params, row + row_step);
#pragma unroll 1
      for (int tile = 0; tile < params.weight.tiles; ++tile) {
        Logits z = project<T>(params, shared, warp >> 2, tile, step);
        epilogue.take(tile, z);
      }
      epilogue.finish();
    }
  };
  Roles::run(produce, consume);
}

template <class T, class Epilogue>
void launch_projection(const Params& params, const Launch& launch) {
  static_assert(sizeof(Shared<T>) <= kHopperSharedBytes);
  const int blocks = std::min(ceil_div(params.rows.count, kProjectionNodes), launch.parallelism);
  cuda::launch_kernel<projection_kernel<T, Epilogue>>({blocks, Roles::kThreads, sizeof(Shared<T>)},
                                                      launch.stream, params);
}

}  // namespace

void tile_weight(const FusedProblem& problem, const TiledWeight& weight, void* stream) {
  cuda::launch_kernel<tile_weight_kernel>({int64_t{weight.tiles} * weight.slabs, 1024}, stream,
                                          Params{problem, weight});
}

void project_forward(const FusedProblem& problem, const TiledWeight& weight, const NodeRows& rows,
                     const Launch& launch) {
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    launch_projection<T, Normalizers>({problem, weight, rows}, launch);
  });
}

void project_backward(const FusedProblem& problem, const TiledWeight& weight, const NodeRows& rows,
                      const ChunkBuffers& chunk, const WeightSums& sums, const Launch& launch) {
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    launch_projection<T, LogitGradients<T>>({problem, weight, rows, chunk, sums}, launch);
  });
}

}  // namespace fastattn::transducer
