// The joint of a chunk's nodes, and its gradients. A lane takes eight features at a time.
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/images.cuh"
#include "transducer/cuda/joint.cuh"
#include "transducer/cuda/records.cuh"

namespace fastattn::transducer {
namespace {

using cuda::Chunk;
using cuda::lane_index;

constexpr int kThreads = 128, kWarps = kThreads / 32, kWarpFeatures = 32 * 8;
// Chunks of each tensor that a lane has under way.
template <class T>
constexpr int kBatch = 8 / sizeof(T);
// Blocks on a multiprocessor.
template <class T, bool kChunked>
constexpr int kResident = kChunked ? (sizeof(T) == 2 ? 6 : 4) : 3;

static_assert(sizeof(NodeGradient) == kNodeGradientBytes);

struct Params {
  FusedProblem problem;
  NodeRows rows;
  Buffer buffer = {};
  NodeGradient* gradients = nullptr;
  Carries carries = {};
};

// Eight features from `feature` on, with zeros past the last.
template <class T, bool kChunked>
__device__ __forceinline__ Chunk<T> load_features(const Joint& joint, const Rows& side, int b,
                                                  int token, int feature) {
  const T* row = side.row<T>(b, token, 0);
  if constexpr (kChunked) {
    Chunk<T> values;
    values.load(row + feature);
    return values;
  } else {
    return Chunk<T>::of([&](int i) {
      return feature + i < joint.features ? cuda::widen(row[(feature + i) * side.feature_stride])
                                          : 0.0F;
    });
  }
}

__device__ __forceinline__ FrameMask mask_of(const Joint& joint, PhiloxKey key, int b, int t, int u,
                                             int feature) {
  return FramePairMask(joint.dropout, key, b, t, u, feature).frame(t % 2);
}

// Eight lanes share a node.
template <class T, bool kChunked>
__global__ void __launch_bounds__(kThreads, kResident<T, kChunked>)
    gather_kernel(const __grid_constant__ Params params) {
  cuda::wait_for_previous_kernel();
  cuda::release_next_kernel();
  const FusedProblem& p = params.problem;
  const Joint& joint = p.joint;
  const Buffer& h = params.buffer;
  const int rows = params.rows.covered();
  const PhiloxKey key = joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{};
  for (auto row = static_cast<int>(cuda::grid_thread() / 8); row < rows;
       row += static_cast<int>(cuda::grid_threads() / 8)) {
    const Node node = params.rows.node(row);
    const int features = node.state == Node::kLive ? joint.features : 0;
    for (int first = lane_index() % 8 * 8; first < h.pitch; first += kBatch<T> * kImageSide) {
      Chunk<T> f[kBatch<T>], g[kBatch<T>];
#pragma unroll
      for (int k = 0; k < kBatch<T>; ++k) {
        const int feature = first + k * kImageSide;
        if (feature >= features) continue;
        f[k] = load_features<T, kChunked>(joint, joint.f, node.b, node.t, feature);
        g[k] = load_features<T, kChunked>(joint, joint.g, node.b, node.u, feature);
      }
#pragma unroll
      for (int k = 0; k < kBatch<T>; ++k) {
        const int feature = first + k * kImageSide;
        if (feature >= h.pitch) continue;
        const float filler = !h.tiled && feature + 8 == h.pitch ? 1.0F : 0.0F;
        Chunk<T> values = Chunk<T>::of([&](int) { return filler; });
        if (feature < features) {
          values = joint_values<T, 8>(joint, f[k], g[k],
                                      mask_of(joint, key, node.b, node.t, node.u, feature));
        }
        values.store(place_in<T>(h, row, feature));
      }
    }
    if (params.gradients != nullptr && lane_index() % 8 == 0)
      params.gradients[row] = NodeGradient::of(p.loss, p.batch, params.rows.table, node);
  }
}

// The nodes that add to one row of df or of dg: those of a frame, or of a predictor row.
struct Line {
  bool is_frame;
  int b, index;       // t or u
  int first, stride;  // the packed rows of its nodes
  int length;
  int first_slot, end_slot;  // of the frame, or of the whole utterance

  __device__ __forceinline__ Line(const NodeRows& rows, int utterance, bool frame, int position)
      : is_frame(frame), b(utterance), index(position) {
    const Utterance own = rows.table.entries[b];
    const bool exists = index < (is_frame ? own.frames : own.rows);
    first = own.first + (exists ? index : 0) * (is_frame ? own.rows : 1);
    stride = is_frame ? 1 : own.rows;
    length = is_frame ? own.rows : own.frames;
    first_slot = rows.list.slots_before(is_frame ? first : own.first);
    end_slot = exists ? rows.list.slots_before(is_frame ? first + own.rows : own.first + own.nodes)
                      : first_slot;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_empty() const { return first_slot == end_slot; }

  template <class T>
  [[nodiscard]] __device__ __forceinline__ T& gradient(const FusedProblem& p, int feature) const {
    const Rows& side = is_frame ? p.df : p.dg;
    return side.row<T>(b, index, 0)[feature * side.feature_stride];
  }
};

// Some of a line's nodes: every `step`th from `begin`, before `end`.
struct Positions {
  int begin, end, step;
};

// Adds the terms of those nodes that are among the chunk's `used` rows. Each lane looks a node up,
// and starts its dh on the way. The warp then takes those in turn.
template <class T, bool kChunked, bool kPlain>
__device__ __forceinline__ void add_terms(const Params& params, const Line& line,
                                          Positions positions, int used, int feature,
                                          float (&sums)[8]) {
  const Joint& joint = params.problem.joint;
  const PhiloxKey key = !kPlain && joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{};
  const auto look_up = [&](int start) {
    const int position = start + lane_index() * positions.step;
    return position < positions.end ? params.rows.list.ranks[line.first + position * line.stride]
                                    : 0U;
  };
  // Lanes past the last feature repeat the first, so that no load needs a condition.
  const int first_feature = feature / kWarpFeatures * kWarpFeatures;
  if (feature >= joint.features) feature = first_feature;
  const Rows others = line.is_frame ? joint.g : joint.f;
  const Chunk<T> own = load_features<T, kChunked>(joint, line.is_frame ? joint.f : joint.g, line.b,
                                                  line.index, feature);

  uint32_t next = look_up(positions.begin);
  for (int start = positions.begin; start < positions.end; start += 32 * positions.step) {
    const int row = static_cast<int>(next / 2) - params.rows.begin;
    const bool found = next % 2 != 0 && row >= 0 && row < used;
    next = look_up(start + 32 * positions.step);
#pragma unroll
    for (int offset = 0; offset < kWarpFeatures; offset += 128 / sizeof(T)) {
      if (found && first_feature + offset < joint.features)
        cuda::prefetch_to_l2(plain_place<T>(params.buffer, row, first_feature + offset));
    }
#pragma unroll 1
    for (uint32_t pending = __ballot_sync(cuda::kAllLanes, found); pending != 0;) {
      // Likewise, a short batch repeats its last node.
      const int count = __popc(pending);
      int at[kBatch<T>], lane = 0;
      Chunk<T> dh[kBatch<T>], other[kBatch<T>];
#pragma unroll
      for (int k = 0; k < kBatch<T>; ++k, pending &= pending - 1) {
        if (pending != 0) lane = __ffs(static_cast<int>(pending)) - 1;
        at[k] = start + lane * positions.step;
        dh[k].load(plain_place<T>(params.buffer, __shfl_sync(cuda::kAllLanes, row, lane), feature));
        other[k] = load_features<T, kChunked>(joint, others, line.b, at[k], feature);
      }
#pragma unroll
      for (int k = 0; k < kBatch<T>; ++k) {
        const uint32_t all = k < count ? ~0U : 0;
        FrameMask mask{{all, all}};
        if (!kPlain && k < count) {
          mask = mask_of(joint, key, line.b, line.is_frame ? line.index : at[k],
                         line.is_frame ? at[k] : line.index, feature);
        }
        float terms[8];
        chain_rule<T, 8, kPlain>(joint.activation, false, own, other[k], dh[k], mask, {}, terms);
        each_feature<8>([&](int i) { sums[i] += terms[i]; });
      }
    }
  }
}

// Adds what earlier chunks have summed, and leaves the result to later ones or writes it.
template <class T, bool kChunked>
__device__ __forceinline__ void finish_line(const Params& params, const Line& line, int used,
                                            int feature, float (&sums)[8]) {
  const NodeRows& rows = params.rows;
  const Joint& joint = params.problem.joint;
  const auto each_own = [&](const auto& body) {
    each_feature<8>([&](int i) {
      if (kChunked || feature + i < joint.features) body(i);
    });
  };
  const int64_t carried =
      int64_t{line.is_frame ? rows.table.rows : line.index} * joint.features + feature;
  if (line.first_slot < rows.begin)
    each_own([&](int i) { sums[i] += params.carries.in[carried + i]; });
  if (line.end_slot > rows.begin + used)
    return each_own([&](int i) { params.carries.out[carried + i] = sums[i]; });
  const auto result = [&](int i) { return sums[i] * joint.dropout.keep_scale; };
  if constexpr (kChunked) {
    Chunk<T>::of(result).store(&line.gradient<T>(params.problem, feature));
  } else {
    each_own([&](int i) { line.gradient<T>(params.problem, feature + i) = result(i); });
  }
}

// An item is 256 features of a line, and its sum has one order. A predictor row may have hundreds
// of nodes, which a block's warps share. A frame has few, and one warp.
template <class T, bool kChunked, bool kPlain>
__global__ void __launch_bounds__(kThreads, kResident<T, kChunked>)
    sum_lines_kernel(const __grid_constant__ Params params) {
  __shared__ float partial[kWarps][8][32];
  cuda::wait_for_previous_kernel();
  cuda::release_next_kernel();
  const NodeRows& rows = params.rows;
  const NodeTable& table = rows.table;
  const int used = rows.used(), features = params.problem.joint.features, warp = cuda::warp_index();
  if (used == 0) return;
  const Node first = rows.node(0), last = rows.node(used - 1);

  // Calls visit(line, this lane's first feature) for every `step`th item, of the lines between two
  // numbers in the batch.
  const auto for_items = [&](bool is_frame, uint32_t begin, uint32_t end, uint32_t item,
                             uint32_t step, const auto& visit) {
    const uint32_t stretches = ceil_div(features, kWarpFeatures),
                   extent = is_frame ? table.frames : table.rows;
    for (uint32_t number = begin + item / stretches, stretch = item % stretches; number < end;
         number += (stretch + step) / stretches, stretch = (stretch + step) % stretches) {
      const Line line(rows, static_cast<int>(number / extent), is_frame,
                      static_cast<int>(number % extent));
      if (!line.is_empty())
        visit(line, static_cast<int>(stretch) * kWarpFeatures + lane_index() * 8);
    }
  };
  const auto sum_row = [&](const Line& line, int feature) {
    const Positions own{(line.b == first.b ? first.t : 0) + warp,
                        line.b == last.b ? last.t + 1 : line.length, kWarps};
    float sums[8] = {};
    add_terms<T, kChunked, kPlain>(params, line, own, used, feature, sums);
    __syncthreads();
    each_feature<8>([&](int i) { partial[warp][i][lane_index()] = sums[i]; });
    __syncthreads();
    if (warp != 0 || feature >= features) return;
#pragma unroll
    for (int other = 1; other < kWarps; ++other)
      each_feature<8>([&](int i) { sums[i] += partial[other][i][lane_index()]; });
    finish_line<T, kChunked>(params, line, used, feature, sums);
  };
  const auto sum_frame = [&](const Line& line, int feature) {
    float sums[8] = {};
    add_terms<T, kChunked, kPlain>(params, line, {0, line.length, 1}, used, feature, sums);
    if (feature < features) finish_line<T, kChunked>(params, line, used, feature, sums);
  };
  for_items(false, first.b * table.rows, (last.b + 1) * table.rows, blockIdx.x, gridDim.x, sum_row);
  // The blocks that had the fewest rows come first.
  for_items(true, first.b * table.frames + first.t, last.b * table.frames + last.t + 1,
            (gridDim.x - 1 - blockIdx.x) * kWarps + warp, gridDim.x * kWarps, sum_frame);
}

// A warp takes a line.
template <class T>
__global__ void __launch_bounds__(kThreads) clear_kernel(const __grid_constant__ Params params) {
  const NodeTable& table = params.rows.table;
  const int64_t number = cuda::grid_thread() / 32, lines = table.frames + table.rows;
  if (number >= table.count * lines) return;
  const auto b = static_cast<int>(number / lines), index = static_cast<int>(number % lines);
  const bool is_frame = index < table.frames;
  const Line line(params.rows, b, is_frame, is_frame ? index : index - table.frames);
  if (!line.is_empty()) return;
  const T value = table.entries[b].faulty ? nanf("") : 0.0F;
  for (int feature = lane_index(); feature < params.problem.joint.features; feature += 32)
    line.gradient<T>(params.problem, feature) = value;
}

// Calls body(T{}, whether the sides can be accessed a Chunk at a time, a grid that fills the card).
template <class Body>
void with_sides(const FusedProblem& problem, const Launch& launch, const Body& body) {
  const Joint& joint = problem.joint;
  cuda::with_float_type(problem.dtype, [&]<class T>(T type) {
    const auto run = [&]<bool kChunked>(std::bool_constant<kChunked> chunked) {
      const int64_t blocks = int64_t{kResident<T, kChunked>} * launch.parallelism;
      body(type, chunked, cuda::Grid{blocks, kThreads, 0, launch.overlaps});
    };
    if (joint.features % 8 == 0 && has_chunks(joint.f) && has_chunks(joint.g) &&
        has_chunks(problem.df) && has_chunks(problem.dg))
      return run(std::true_type());
    run(std::false_type());
  });
}

}  // namespace

void gather_joint(const FusedProblem& problem, const NodeRows& rows, const Buffer& h,
                  NodeGradient* gradients, const Launch& launch) {
  with_sides(problem, launch, [&]<class T, class Chunked>(T, Chunked, const cuda::Grid& grid) {
    cuda::launch_kernel<gather_kernel<T, Chunked::value>>(grid, launch.stream,
                                                          Params{problem, rows, h, gradients});
  });
}

void sum_joint_gradient(const FusedProblem& problem, const NodeRows& rows, const Buffer& dh,
                        Carries carries, const Launch& launch) {
  if (problem.joint.features == 0) return;
  with_sides(problem, launch, [&]<class T, class Chunked>(T, Chunked, const cuda::Grid& grid) {
    const Params params{problem, rows, dh, nullptr, carries};
    if constexpr (sizeof(T) == 2 && Chunked::value) {
      if (is_plain(problem.joint))
        return cuda::launch_kernel<sum_lines_kernel<T, true, true>>(grid, launch.stream, params);
    }
    cuda::launch_kernel<sum_lines_kernel<T, Chunked::value, false>>(grid, launch.stream, params);
  });
}

void clear_joint_gradient(const FusedProblem& problem, const NodeTable& table, const NodeList& list,
                          void* stream) {
  if (problem.joint.features == 0) return;
  const int64_t lines = int64_t{table.count} * (table.frames + table.rows);
  cuda::with_float_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<clear_kernel<T>>({ceil_div<int64_t>(lines, kWarps), kThreads}, stream,
                                         Params{problem, {table, true, 0, 0, list}});
  });
}

}  // namespace fastattn::transducer
