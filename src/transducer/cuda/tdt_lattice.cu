// TDT's sums over paths, in double as RNN-T's are.
//
// A block sweeps an utterance backward, a diagonal at a time, and finds the share of each arc in
// the paths from its node to the end. It then sweeps forward: 1 enters at the first node, and each
// node divides what reaches it by those shares. Whatever the rounding of the sums, the alignments'
// probabilities then add up to 1.
//
// A node has a few numbers, and a diagonal's lie together, as `planes` of one number for each
// predictor row. Diagonal t + u is in place (t + u) % T_b, so that they take no more room than the
// nodes. The planes hold in turn:
//
//   before the sweeps   the log-probabilities of the blank, of the label, and of each duration
//   between them        for each duration, the shares of its blank and of its label
//   after them          the posteriors of the blank, of the label, and of each duration
#include <algorithm>
#include <climits>

#include "cuda/ptx/chunk.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

using cuda::kInfinity;

constexpr int kThreads = 256, kAhead = 8, kSharedSums = 4096;
constexpr double kNever = -std::numeric_limits<double>::infinity();

struct Params {
  Lattice lattice;
  NodeRows all;
  int32_t frames[Durations::kMost];  // after the durations, more than any utterance has
  int32_t window;  // a power of two: the frames that a row's arcs and its neighbour's span
};

// The first plane of the diagonal in this place.
__device__ float* planes_of(const Params& params, const Utterance& own, int place) {
  return params.lattice.planes +
         int64_t{own.first + place * own.rows} * count_planes(params.lattice.loss.durations);
}

// Calls visit(b, packed row, the node's number in its first plane, the planes' stride) for the node
// of this thread. Neighbouring threads have neighbours on a diagonal.
template <class Visit>
__device__ void for_own_node(const Params& params, const Visit& visit) {
  const Node place = params.all.node(static_cast<int32_t>(cuda::grid_thread()));
  if (place.state != Node::kLive) return;
  const Utterance own = params.all.table.entries[place.b];
  const int t = (place.t + own.frames - place.u % own.frames) % own.frames;
  visit(place.b, own.first + t * own.rows + place.u, planes_of(params, own, place.t) + place.u,
        int64_t{own.rows});
}

// The log-softmax of a node's durations. If all are -inf, so is it.
class DurationScores {
 public:
  __device__ DurationScores(const Lattice& lattice, int node)
      : scores_(lattice.loss.durations_of(node)) {
    if (lattice.log_probabilities) return;
    const int count = lattice.loss.durations.count;
    float peak = -kInfinity, total = 0;
    for (int j = 0; j < count; ++j) peak = fmaxf(peak, scores_[j]);
    peak_ = peak == -kInfinity ? 0.0F : peak;
    for (int j = 0; j < count; ++j) total += expf(scores_[j] - peak_);
    rest_ = total == 0 ? 0.0F : logf(total);
  }
  __device__ float operator[](int j) const { return scores_[j] - peak_ - rest_; }

 private:
  const float* scores_;
  float peak_ = 0, rest_ = 0;
};

__global__ void __launch_bounds__(kThreads) skew_kernel(const __grid_constant__ Params params) {
  const Loss& loss = params.lattice.loss;
  for_own_node(params, [&](int, int node, float* planes, int64_t stride) {
    const NodeRecord record = loss.saved[node];
    const DurationScores durations(params.lattice, node);
    planes[0] = record.blank - loss.durations.sigma;
    planes[stride] = record.emit - loss.durations.sigma;
    for (int j = 0; j < loss.durations.count; ++j) planes[(2 + j) * stride] = durations[j];
  });
}

__global__ void __launch_bounds__(kThreads) unskew_kernel(const __grid_constant__ Params params) {
  const Loss& loss = params.lattice.loss;
  for_own_node(params, [&](int b, int node, const float* planes, int64_t stride) {
    const float spoiled = isnan(params.lattice.totals[b]) ? nanf("") : 0.0F;
    const float blank = planes[0] + spoiled, emit = planes[stride] + spoiled;
    const DurationScores durations(params.lattice, node);
    for (int j = 0; j < loss.durations.count; ++j) {
      const float probability = params.lattice.log_probabilities ? 0.0F : expf(durations[j]);
      loss.durations_of(node)[j] = probability * (blank + emit) - planes[(2 + j) * stride];
    }
    loss.saved[node].blank = blank;
    loss.saved[node].emit = emit;
  });
}

template <int kCount>
struct Numbers {
  float x[kCount];
};

// The block calls visit(t, u, the node's numbers in the first `count` planes, where the first of
// those is) for every node, with a barrier after each diagonal.
//
//   diagonal n   start to bring n + 8 into L2   load n + 1   visit n   barrier
template <int kCount, class Visit>
__device__ __forceinline__ void sweep(const Params& params, const Utterance& own, bool reversed,
                                      int count, const Visit& visit) {
  const auto thread = static_cast<int>(threadIdx.x), width = static_cast<int>(blockDim.x);
  const int diagonals = own.frames + own.rows - 1;
  const auto after = [&](int place) {
    if (reversed) return (place == 0 ? own.frames : place) - 1;
    return place + 1 == own.frames ? 0 : place + 1;
  };
  const auto load = [&](const float* planes) {
    Numbers<kCount> numbers{};
#pragma unroll
    for (int i = 0; i < kCount; ++i, planes += own.rows) {
      if (i < count) numbers.x[i] = *planes;
    }
    return numbers;
  };
  int place = reversed ? (diagonals - 1) % own.frames : 0, ahead = place;
  for (int k = 0; k < kAhead; ++k) ahead = after(ahead);
  const int first_row = min(thread, own.rows - 1);
  Numbers<kCount> next = load(planes_of(params, own, place) + first_row);
#pragma unroll 1
  for (int step = 0; step < diagonals; ++step) {
    float* const planes = planes_of(params, own, place);
    Numbers<kCount> numbers = next;
    place = after(place), ahead = after(ahead);
    if (32 * thread < int64_t{count} * own.rows)
      cuda::prefetch_to_l2(planes_of(params, own, ahead) + 32 * thread);
    next = load(planes_of(params, own, place) + first_row);
#pragma unroll 1
    for (int u = thread; u < own.rows; u += width) {
      const int t = (reversed ? diagonals - 1 - step : step) - u;
      if (t < 0 || t >= own.frames) continue;
      if (u != thread) numbers = load(planes + u);
      visit(t, u, numbers.x, planes + u);
    }
    __syncthreads();
  }
}

// Returns the log of the summed weight of all paths, or NaN if any score is NaN or +inf. `beta`
// holds such sums for the last `window` frames of each predictor row.
template <int kMost>
__device__ __forceinline__ double sum_backward(const Params& params, const Utterance& own,
                                               double* beta) {
  const int count = params.lattice.loss.durations.count, mask = params.window - 1;
  bool sound = true;
  const auto visit = [&](int t, int u, const float (&scores)[kMost + 2], float* planes) {
    const int left = own.frames - t;
    const bool last_row = u + 1 == own.rows;
    double terms[2 * kMost], peak = kNever;
#pragma unroll
    for (const float score : scores) sound &= score < kInfinity;
#pragma unroll
    for (int j = 0; j < kMost; ++j) {
      const int frames = params.frames[j];
      const bool inside = frames < left;
      const double* after = beta + ((t + (inside ? frames : 0)) & mask) * own.rows + u;
      double by_blank = frames == left && last_row ? 0 : kNever, by_label = kNever;
      if (inside && frames > 0) by_blank = after[0];
      if (inside && !last_row) by_label = after[1];
      by_blank += scores[0] + scores[2 + j], by_label += scores[1] + scores[2 + j];
      terms[2 * j] = by_blank, terms[2 * j + 1] = by_label;
      const double larger = by_blank > by_label ? by_blank : by_label;
      peak = larger > peak ? larger : peak;
    }
    if (peak == kNever) peak = 0;
    float weights[2 * kMost], total = 0;
#pragma unroll
    for (int i = 0; i < 2 * kMost; ++i) {
      weights[i] = cuda::fast_exp2(cuda::kLog2E * static_cast<float>(terms[i] - peak));
      total += weights[i];
    }
    beta[(t & mask) * own.rows + u] = peak + logf(total);
    const float scale = total > 0 ? 1 / total : 0.0F;
#pragma unroll
    for (int i = 0; i < 2 * kMost; ++i, planes += own.rows) {
      if (i < 2 * count) *planes = scale * weights[i];
    }
  };
  sweep<kMost + 2>(params, own, true, count + 2, visit);
  const double total = beta[0];
  return __syncthreads_and(sound ? 1 : 0) != 0 ? total : nan("");
}

// `arrivals` holds what has left each predictor row for each of the next `window` frames: by blanks
// in x, and by labels, which is for the next row, in y. A node clears what it takes.
template <int kMost>
__device__ __forceinline__ void flow_forward(const Params& params, const Utterance& own,
                                             float2* arrivals) {
  const int count = params.lattice.loss.durations.count, mask = params.window - 1;
  const auto visit = [&](int t, int u, const float (&shares)[2 * kMost], float* planes) {
    const auto at = [&](int frames) { return arrivals + ((t + frames) & mask) * own.rows + u; };
    const int left = own.frames - t;
    float2* const here = at(0);
    const float inflow = here->x + (u > 0 ? here[-1].y : t == 0 ? 1.0F : 0.0F);
    float2 sums[kMost];
#pragma unroll
    for (int j = 0; j < kMost; ++j)
      sums[j] = params.frames[j] < left ? *at(params.frames[j]) : float2{};
    float blank = 0, emit = 0;
#pragma unroll
    for (int j = 0; j < kMost; ++j) {
      const float by_blank = inflow * shares[2 * j], by_label = inflow * shares[2 * j + 1];
      if (params.frames[j] < left)
        *at(params.frames[j]) = {sums[j].x + by_blank, sums[j].y + by_label};
      if (j < count) planes[int64_t{2 + j} * own.rows] = by_blank + by_label;
      blank += by_blank, emit += by_label;
    }
    here->x = 0;
    if (u > 0) here[-1].y = 0;
    planes[0] = blank, planes[own.rows] = emit;
  };
  sweep<2 * kMost>(params, own, false, 2 * count, visit);
}

template <int kMost>
__global__ void __launch_bounds__(kThreads, 1)
    tdt_sweep_kernel(const __grid_constant__ Params params) {
  __shared__ double nearby[kSharedSums];
  const Lattice& lattice = params.lattice;
  const auto b = static_cast<int>(blockIdx.x);
  const Utterance own = params.all.table.entries[b];
  if (own.frames == 0) {
    if (threadIdx.x == 0) lattice.loss.costs[b] = own.faulty ? nanf("") : kInfinity;
    return;
  }
  const int kept = min(params.window, own.frames) * own.rows;
  double* const sums = kept <= kSharedSums ? nearby : lattice.beta + own.first;
  const double total = sum_backward<kMost>(params, own, sums);
  if (threadIdx.x == 0) {
    lattice.totals[b] = total;
    lattice.loss.costs[b] = static_cast<float>(-total);
  }
  if (!lattice.for_backward) return;
  auto* const arrivals = reinterpret_cast<float2*>(sums);
  for (auto i = static_cast<int>(threadIdx.x); i < kept; i += static_cast<int>(blockDim.x))
    arrivals[i] = {};
  __syncthreads();
  flow_forward<kMost>(params, own, arrivals);
}

}  // namespace

void launch_tdt_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                        void* stream) {
  const Durations& durations = lattice.loss.durations;
  Params params{lattice, {table, true, batch.capacity}, {}, 1};
  for (int j = 0; j < Durations::kMost; ++j) {
    params.frames[j] = j < durations.count ? durations.frames[j] : INT_MAX;
    while (j < durations.count && params.window < params.frames[j] + 2) params.window *= 2;
  }
  const cuda::Grid nodes{ceil_div(batch.capacity, kThreads), kThreads},
      utterances{batch.count, std::min(round_up(batch.rows, 32), kThreads)};
  cuda::launch_kernel<skew_kernel>(nodes, stream, params);
  if (durations.count <= 5) {
    cuda::launch_kernel<tdt_sweep_kernel<5>>(utterances, stream, params);
  } else if (durations.count <= 8) {
    cuda::launch_kernel<tdt_sweep_kernel<8>>(utterances, stream, params);
  } else {
    cuda::launch_kernel<tdt_sweep_kernel<Durations::kMost>>(utterances, stream, params);
  }
  if (lattice.for_backward) cuda::launch_kernel<unskew_kernel>(nodes, stream, params);
}

}  // namespace fastattn::transducer
