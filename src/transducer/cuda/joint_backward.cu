// The joint's gradients, from one pass over dh.
//
// A block owns 32 frames and a few packets of features, and its warps take the predictor rows in
// turn. A lane sums df for its frames in registers; dg is summed across the lanes, and then across
// the tiles.
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/joint.cuh"
#include "transducer/cuda/kernels.h"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / 32;
constexpr int kTileFrames = 32;

// Lanes across the features, and so also frames for each lane. Eight read whole cache lines, but
// only the plain form has the registers.
template <bool kPlain>
constexpr int kLanes = kPlain ? 8 : 4;

struct Params {
  JointBackwardProblem problem;
  NodeTable table;
  void* sums;  // of dg on their way: [B][tiles][G][H], float or for FLOAT64 double
};

__host__ __device__ int count_tiles(int frames) { return ceil_div(frames, kTileFrames); }

template <class T>
__device__ Wide<T>* sums_row(const Params& params, int b, int tile, int u) {
  const int64_t matrix = int64_t{b} * count_tiles(params.table.frames) + tile;
  return static_cast<Wide<T>*>(params.sums) +
         (matrix * params.table.rows + u) * params.problem.joint.features;
}

// A lane's features of its frames, from one predictor row to the warp's next.
template <class T, int kWidth>
class FrameReader {
 public:
  __device__ __forceinline__ FrameReader(const NodeTensor& tensor, const Node& first, int rows,
                                         int feature) {
    const int64_t next_row = tensor.packed ? tensor.node_stride : tensor.row_stride;
    next_frame_ = tensor.packed ? rows * next_row : tensor.frame_stride;
    advance_ = kWarps * next_row;
    source_ = at<kWidth>(row_of<const T>(tensor, first), tensor.step, feature);
  }
  template <int kLaneFrames>
  __device__ __forceinline__ void read(Packet<T, kWidth> (&packets)[kLaneFrames], uint32_t live,
                                       bool more) {
    const T* source = source_;
#pragma unroll
    for (int k = 0; k < kLaneFrames; ++k, source += next_frame_) {
      if ((live >> k & 1) == 0) continue;
      packets[k].load(source);
      if (more) cuda::prefetch_to_l2(source + advance_);
    }
    source_ += advance_;
  }

 private:
  const T* source_;
  int64_t next_frame_, advance_;
};

template <class T, int kWidth, bool kPlain>
__global__ void __launch_bounds__(kThreads, 2)
    gradient_kernel(const __grid_constant__ Params params) {
  using Values = Packet<T, kWidth>;
  constexpr int kFeatureLanes = kLanes<kPlain>, kLaneFrames = kLanes<kPlain>;
  constexpr int kDealt = kWidth == 8 ? kFeatureLanes / 4 : 1;  // sums of dg that a lane ends with
  const JointBackwardProblem& p = params.problem;
  const Joint& joint = p.joint;
  const uint32_t slices = ceil_div(joint.features, kFeatureLanes * kWidth),
                 tiles = count_tiles(params.table.frames);
  const auto b = static_cast<int>(blockIdx.x / slices / tiles),
             tile = static_cast<int>(blockIdx.x / slices % tiles);
  const int warp = cuda::warp_index(), lane = cuda::lane_index(), group = lane / kFeatureLanes;
  const int first_frame = tile * kTileFrames + group * kLaneFrames;
  const int feature =
      (static_cast<int>(blockIdx.x % slices) * kFeatureLanes + lane % kFeatureLanes) * kWidth;
  const Utterance own = params.table.entries[b];

  uint32_t live = 0;
  Values f[kLaneFrames] = {};
#pragma unroll
  for (int k = 0; k < kLaneFrames; ++k) {
    const int t = first_frame + k;
    if (feature >= joint.features || t >= own.frames || own.rows == 0) continue;
    live |= 1 << k;
    if (joint.f.data != nullptr)
      f[k].load(at<kWidth>(joint.f.row<T>(b, t, 0), joint.f.feature_stride, feature));
  }
  if (!__any_sync(cuda::kAllLanes, live != 0)) return;

  // Frames that are not live keep zeros in their packets.
  struct Step {
    Values g, dout[kLaneFrames];
    Packet<uint8_t, kWidth> mask[kLaneFrames];
  };
  const Node first{Node::kLive, b, first_frame, warp,
                   live != 0 ? own.first + first_frame * own.rows + warp : 0};
  FrameReader<T, kWidth> dout(p.dout, first, own.rows, feature);
  FrameReader<uint8_t, kWidth> mask(p.mask, first, own.rows, feature);
  const T* g = at<kWidth>(joint.g.row<T>(b, warp, 0), joint.g.feature_stride, feature);
  const auto load = [&](Step& step, bool more) {
    dout.read(step.dout, live, more);
    if (!kPlain && p.mask.data != nullptr) mask.read(step.mask, live, more);
    if (live != 0 && joint.g.data != nullptr) step.g.load(g);
    g += kWarps * joint.g.token_stride;
  };

  const PhiloxKey key = joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{};
  Wide<T> df[kLaneFrames][kWidth] = {};
  Wide<T>* sums = sums_row<T>(params, b, tile, 0) + feature + (kWidth == 8 ? kDealt * group : 0);
  const auto add = [&]<bool kDraws>(const Step& step, int u, std::bool_constant<kDraws>) {
    Wide<T> dg[kWidth];
    FramePairMask drawn;
#pragma unroll
    for (int k = 0; k < kLaneFrames; ++k) {
      if (kDraws && k % 2 == 0) drawn = {joint.dropout, key, b, first_frame + k, u, feature};
      Wide<T> ds[kWidth];
      chain_rule<T, kWidth, kPlain>(joint.activation, p.mask.data != nullptr, f[k], step.g,
                                    step.dout[k], drawn.frame(k % 2), step.mask[k], ds);
      each_feature<kWidth>(
          [&](int i) { df[k][i] += ds[i], dg[i] = k == 0 ? ds[i] : dg[i] + ds[i]; });
    }
    cuda::deal_sums<kWidth, kFeatureLanes>(dg);
    if (feature >= joint.features || (kWidth == 1 && group != 0)) return;
    each_feature<kDealt>([&](int i) { sums[int64_t{u} * joint.features + i] = dg[i]; });
  };

  Step step{};
#pragma unroll 1
  for (int u = warp; u < own.rows; u += kWarps) {
    load(step, u + kWarps < own.rows);
    if (joint.dropout.enabled && p.mask.data == nullptr) {
      add(step, u, std::true_type());
    } else {
      add(step, u, std::false_type());
    }
  }

  // The warps take the lanes' frames in turn, and gather their sums.
  __shared__ Wide<T> partial[kWarps][kLaneFrames][kWidth][32];
#pragma unroll
  for (int k = 0; k < kLaneFrames; ++k)
    each_feature<kWidth>([&](int i) { partial[warp][k][i][lane] = df[k][i]; });
  __syncthreads();
  for (int k = warp; k < kLaneFrames; k += kWarps) {
    if ((live >> k & 1) == 0) continue;
    const auto total = [&](int i) {
      Wide<T> sum = 0;
#pragma unroll
      for (const auto& part : partial) sum += part[k][i][lane];
      return sum * keep_scale<T>(joint.dropout);
    };
    Values::of(total).store(
        at<kWidth>(p.df.row<T>(b, first_frame + k, 0), p.df.feature_stride, feature));
  }
}

// A block takes one row of dg, or one frame of df.
template <class T>
__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Params params) {
  const JointBackwardProblem& p = params.problem;
  const NodeTable& table = params.table;
  const int lines = table.rows + table.frames;
  const auto b = static_cast<int>(blockIdx.x / lines), line = static_cast<int>(blockIdx.x % lines);
  const Utterance own = table.entries[b];
  const bool is_row = line < table.rows;
  const int index = is_row ? line : line - table.rows;
  if (!is_row && index < own.frames && own.rows > 0) return;

  const int tiles = !is_row || index >= own.rows ? 0 : count_tiles(own.frames);
  const Rows& output = is_row ? p.dg : p.df;
  const int features = p.joint.features;
  for (auto first = static_cast<int>(threadIdx.x); first < features; first += 4 * kThreads) {
    Wide<T> sums[4] = {};
#pragma unroll 4
    for (int tile = 0; tile < tiles; ++tile) {
      const Wide<T>* row = sums_row<T>(params, b, tile, index) + first;
      each_feature<4>(
          [&](int i) { sums[i] += first + i * kThreads < features ? row[i * kThreads] : 0; });
    }
    each_feature<4>([&](int i) {
      const int feature = first + i * kThreads;
      if (feature >= features) return;
      output.row<T>(b, index, 0)[feature * output.feature_stride] =
          static_cast<T>(own.faulty ? nanf("") : sums[i] * keep_scale<T>(p.joint.dropout));
    });
  }
}

void* take_row_sums(const JointBackwardProblem& problem, WorkspaceCutter& cutter) {
  const Utterances& batch = problem.batch;
  const int64_t count =
      int64_t{batch.count} * count_tiles(batch.frames) * batch.rows * problem.joint.features;
  if (problem.dtype == FASTATTN_DTYPE_FLOAT64) return cutter.take<double>(count);
  return cutter.take<float>(count);
}

// Writes df for the frames that have nodes, and the tiles' sums.
void launch_joint_gradient(const JointBackwardProblem& problem, const NodeTable& table, void* sums,
                           void* stream) {
  const Joint& joint = problem.joint;
  const bool chunked = joint.features % 8 == 0 && has_chunks(joint.f) && has_chunks(joint.g) &&
                       has_chunks(problem.dout) && has_chunks(problem.mask) &&
                       has_chunks(problem.df);
  with_packet(problem.dtype, chunked, [&]<class T, class Width>(T, Width) {
    const auto launch = [&]<bool kPlain>(std::bool_constant<kPlain>) {
      const int64_t blocks = int64_t{table.count} * count_tiles(table.frames) *
                             ceil_div(joint.features, kLanes<kPlain> * Width::value);
      cuda::launch_kernel<gradient_kernel<T, Width::value, kPlain>>({blocks, kThreads}, stream,
                                                                    Params{problem, table, sums});
    };
    if constexpr (sizeof(T) == 2 && Width::value == 8) {
      if (problem.mask.data == nullptr && joint.activation <= FASTATTN_ACTIVATION_RELU)
        return launch(std::true_type());
    }
    launch(std::false_type());
  });
}

// Writes dg, and the rest of df.
void finish_joint_gradient(const JointBackwardProblem& problem, const NodeTable& table, void* sums,
                           void* stream) {
  if (problem.joint.features == 0) return;
  const int64_t blocks = int64_t{table.count} * (table.rows + table.frames);
  with_packet(problem.dtype, false, [&]<class T>(T, auto) {
    cuda::launch_kernel<finish_kernel<T>>({blocks, kThreads}, stream, Params{problem, table, sums});
  });
}

}  // namespace

uint64_t joint_backward_workspace(const JointBackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_table(problem.batch, cutter);
  take_row_sums(problem, cutter);
  return cutter.bytes();
}

void joint_backward_gpu(const JointBackwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const NodeTable table = take_table(problem.batch, cutter);
  void* const sums = take_row_sums(problem, cutter);
  place_utterances(problem.batch, table, launch);
  launch_joint_gradient(problem, table, sums, launch.stream);
  finish_joint_gradient(problem, table, sums, launch.stream);
}

}  // namespace fastattn::transducer
