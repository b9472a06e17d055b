// The joint. A thread holds some features of two neighbouring frames, which share their Philox
// calls, and walks a stretch of the predictor rows. The last blocks fill the other rows.
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/joint.cuh"
#include "transducer/cuda/kernels.h"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = 128, kStretch = 16;

struct Params {
  JointForwardProblem problem;
  NodeRows rows;
  int64_t live_blocks;
};

// A grid of [B][frame pairs][stretches][packets] threads.
struct Extents {
  int pairs, stretches, packets;

  __host__ __device__ Extents(const Params& params, int width)
      : pairs(ceil_div(params.rows.table.frames, 2)),
        stretches(ceil_div(params.rows.table.rows, kStretch)),
        packets(params.problem.joint.features / width) {}
};

template <class T, int kWidth>
__device__ __forceinline__ void write_live_rows(const Params& params) {
  using Values = Packet<T, kWidth>;
  const JointForwardProblem& p = params.problem;
  const Joint& joint = p.joint;
  const Extents extents(params, kWidth);
  const auto unit = static_cast<uint32_t>(cuda::grid_thread() / extents.packets);
  const int feature =
      static_cast<int>(cuda::grid_thread() - int64_t{unit} * extents.packets) * kWidth;
  const auto first_row = static_cast<int>(unit % extents.stretches * kStretch);
  const auto t = static_cast<int>(unit / extents.stretches % extents.pairs * 2),
             b = static_cast<int>(unit / extents.stretches / extents.pairs);
  if (b >= params.rows.table.count) return;
  const Utterance own = params.rows.table.entries[b];
  if (t >= own.frames || first_row >= own.rows) return;

  bool live[2];
  Values f[2] = {};
  T* out[2];
  const auto node = [&](int k, int u) {
    return Node{Node::kLive, b, t + k, u, own.first + (t + k) * own.rows + u};
  };
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    live[k] = t + k < own.frames;
    if (live[k])
      f[k].load(at<kWidth>(joint.f.row<T>(b, t + k, 0), joint.f.feature_stride, feature));
    out[k] = at<kWidth>(row_of<T>(p.out, node(k, first_row)), p.out.step, feature);
  }

  const PhiloxKey key = joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{};
  const T* source = at<kWidth>(joint.g.row<T>(b, first_row, 0), joint.g.feature_stride, feature);
  const int64_t next_row = p.out.packed ? p.out.node_stride : p.out.row_stride;
  const int end = min(first_row + kStretch, own.rows);
  Values next;
  next.load(source);
#pragma unroll 1
  for (int u = first_row; u < end; ++u, out[0] += next_row, out[1] += next_row) {
    const Values g = next;
    source += joint.g.token_stride;
    if (u + 1 < end) next.load(source);
    const FramePairMask mask(joint.dropout, key, b, t, u, feature);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (!live[k]) continue;
      joint_values<T, kWidth>(joint, f[k], g, mask.frame(k)).store(out[k]);
      if (p.mask.data == nullptr) continue;
      const bool relu = joint.activation == FASTATTN_ACTIVATION_RELU;
      const auto passes = [&](int i) {
        return mask.frame(k).keeps(i) && !(relu && f[k].get(i) + g.get(i) <= 0);
      };
      Packet<uint8_t, kWidth>::of(passes).store(
          at<kWidth>(row_of<uint8_t>(p.mask, node(k, u)), p.mask.step, feature));
    }
  }
}

// Each lane looks up a row, and the warp fills those that are not live.
template <class T, int kWidth>
__device__ __forceinline__ void fill_other_rows(const Params& params, int32_t row) {
  const JointForwardProblem& p = params.problem;
  const Node own = params.rows.node(row);
  uint32_t pending =
      __ballot_sync(cuda::kAllLanes, row < params.rows.count && own.state != Node::kLive);
  for (; pending != 0; pending &= pending - 1) {
    const Node node = node_of_lane(own, __ffs(static_cast<int>(pending)) - 1);
    const auto value = static_cast<Wide<T>>(node.state == Node::kFaulty ? nan("") : p.fill);
    for (int feature = cuda::lane_index() * kWidth; feature < p.joint.features;
         feature += 32 * kWidth) {
      Packet<T, kWidth>::of([&](int) {
        return value;
      }).store(at<kWidth>(row_of<T>(p.out, node), p.out.step, feature));
      if (p.mask.data == nullptr) continue;
      Packet<uint8_t, kWidth>{}.store(
          at<kWidth>(row_of<uint8_t>(p.mask, node), p.mask.step, feature));
    }
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) joint_kernel(const __grid_constant__ Params params) {
  cuda::wait_for_previous_kernel();
  const int64_t row = cuda::grid_thread() - params.live_blocks * kThreads;
  if (row < 0) return write_live_rows<T, kWidth>(params);
  fill_other_rows<T, kWidth>(params, static_cast<int32_t>(row));
}

void launch_joint(const JointForwardProblem& problem, const NodeRows& rows, const Launch& launch) {
  const Joint& joint = problem.joint;
  if (joint.features == 0) return;
  const bool chunked = joint.features % 8 == 0 && has_chunks(joint.f) && has_chunks(joint.g) &&
                       has_chunks(problem.out) && has_chunks(problem.mask);
  Params params{problem, rows, 0};
  with_packet(problem.dtype, chunked, [&]<class T, class Width>(T, Width) {
    const Extents extents(params, Width::value);
    const int64_t threads =
        int64_t{rows.table.count} * extents.pairs * extents.stretches * extents.packets;
    params.live_blocks = ceil_div<int64_t>(threads, kThreads);
    cuda::launch_kernel<joint_kernel<T, Width::value>>(
        {params.live_blocks + ceil_div(rows.count, kThreads), kThreads, 0, launch.overlaps},
        launch.stream, params);
  });
}

}  // namespace

uint64_t joint_forward_workspace(const JointForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_table(problem.batch, cutter);
  return cutter.bytes();
}

void joint_forward_gpu(const JointForwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const NodeTable table = take_table(problem.batch, cutter);
  place_utterances(problem.batch, table, launch);
  launch_joint(problem, all_rows(table, problem.out), launch);
}

}  // namespace fastattn::transducer
