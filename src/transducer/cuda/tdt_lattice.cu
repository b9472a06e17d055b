// TDT's sums over paths, in double as RNN-T's are.
//
// A block sweeps an utterance backward, a diagonal at a time, and finds the share of each arc in
// the paths from its node to the end. It then sweeps forward: 1 enters at the first node, and each
// node divides what reaches it by those shares. Whatever the rounding of the sums, the alignments'
// probabilities then add up to 1.
//
// The sweeps are a long chain of steps, so all that can be done for every node at once is done
// before and after them, on a copy in which a diagonal's nodes lie together. Diagonal t + u is in
// place (t + u) % T_b, so that the copy has no more entries than there are nodes. An entry holds:
//
//   before the sweeps   for each duration, the weights of its blank and of its label
//   between them        their shares
//   after them          the posteriors of the blank, of the label, and of each duration
#include <algorithm>
#include <bit>
#include <climits>

#include "cuda/ptx/chunk.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

using cuda::kInfinity;

constexpr int kThreads = 256, kAhead = 8, kSharedSums = 4096;
constexpr double kNever = -std::numeric_limits<double>::infinity();

// The sweeps are built for these counts of durations.
constexpr int padded_count(int count) { return count <= 5 ? 5 : count <= 8 ? 8 : Durations::kMost; }
constexpr int entry_size(int padded) { return round_up(2 * padded, 4); }
constexpr int most_threads(int padded) { return padded <= 8 ? 512 : 256; }

// A power of two: the frames that a row's arcs and its neighbour's span.
int window_of(const Durations& durations) {
  return static_cast<int>(
      std::bit_ceil(*std::max_element(durations.frames, durations.frames + durations.count) + 2U));
}

struct Params {
  Lattice lattice;
  NodeRows all;
  int32_t frames[Durations::kMost];  // after the durations, more than any utterance has
  int32_t window, entry_size;
};

// Calls visit(node, its entry) for the node of this thread's entry.
template <class Visit>
__device__ void for_own_node(const Params& params, const Visit& visit) {
  Node node = params.all.node(static_cast<int32_t>(cuda::grid_thread()));
  if (node.state != Node::kLive) return;
  const Utterance own = params.all.table.entries[node.b];
  node.t = (node.t + own.frames - node.u % own.frames) % own.frames;
  node.index = own.first + node.t * own.rows + node.u;
  visit(node, params.lattice.arcs + cuda::grid_thread() * params.entry_size);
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

// An arc that leaves the lattice has weight -inf. If any score is NaN or +inf, the first is NaN.
__global__ void __launch_bounds__(kThreads) weigh_kernel(const __grid_constant__ Params params) {
  const Loss& loss = params.lattice.loss;
  for_own_node(params, [&](const Node& node, float* entry) {
    const Utterance own = params.all.table.entries[node.b];
    const NodeRecord record = loss.saved[node.index];
    const DurationScores durations(params.lattice, node.index);
    const int left = own.frames - node.t;
    const bool last_row = node.u + 1 == own.rows;
    bool sound = record.blank < kInfinity && record.emit < kInfinity;
    const auto weigh = [&](int j) {
      const int frames = params.frames[j];
      const float rest = j < loss.durations.count ? durations[j] - loss.durations.sigma : 0.0F;
      sound &= rest < kInfinity;
      const bool blanks = frames > 0 && (frames < left || (frames == left && last_row));
      return float2{blanks ? record.blank + rest : -kInfinity,
                    frames < left && !last_row ? record.emit + rest : -kInfinity};
    };
    for (int j = params.entry_size / 2 - 2; j >= 0; j -= 2) {
      const float2 first = weigh(j), second = weigh(j + 1);
      reinterpret_cast<float4*>(entry)[j / 2] = {sound ? first.x : nanf(""), first.y, second.x,
                                                 second.y};
    }
  });
}

__global__ void __launch_bounds__(kThreads) save_kernel(const __grid_constant__ Params params) {
  const Loss& loss = params.lattice.loss;
  for_own_node(params, [&](const Node& node, const float* entry) {
    const float spoiled = isnan(params.lattice.totals[node.b]) ? nanf("") : 0.0F;
    const float blank = entry[0] + spoiled, emit = entry[1] + spoiled;
    const DurationScores durations(params.lattice, node.index);
    for (int j = 0; j < loss.durations.count; ++j) {
      const float probability = params.lattice.log_probabilities ? 0.0F : expf(durations[j]);
      loss.durations_of(node.index)[j] = probability * (blank + emit) - entry[2 + j];
    }
    loss.saved[node.index].blank = blank;
    loss.saved[node.index].emit = emit;
  });
}

template <int kCount>
struct alignas(16) Entry {
  float x[entry_size(kCount)];
};

// One block's two sweeps. With kNarrow, each predictor row has a thread of its own.
template <int kCount, bool kNarrow>
class Sweeps {
 public:
  // `ring` has a number for each row in the latest `window` frames, and one more.
  __device__ __forceinline__ Sweeps(const Params& params, const Utterance& own, double* ring,
                                    int window)
      : params_(params), own_(own), ring_(ring), mask_(window - 1) {}

  // Returns the log of the summed weight of all paths, or NaN. The ring holds such sums from each
  // node on. It starts as zeros, one of which is the end's.
  [[nodiscard]] __device__ __forceinline__ double sum_backward() const {
    bool sound = true;
    sweep(true, [&](int t, int u, const Entry<kCount>& weights) {
      sound &= !isnan(weights.x[0]);
      double terms[2 * kCount], peak = kNever;
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        const double* after = ring_ + place(t, params_.frames[j], u);
        const double by_blank = weights.x[2 * j] + after[0],
                     by_label = weights.x[2 * j + 1] + after[1];
        const double larger = by_blank > by_label ? by_blank : by_label;
        terms[2 * j] = by_blank, terms[2 * j + 1] = by_label;
        peak = j == 0 || larger > peak ? larger : peak;
      }
      if (peak == kNever) peak = 0;
      Entry<kCount> shares{};
      float totals[2] = {};
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        shares.x[i] = cuda::fast_exp2(cuda::kLog2E * static_cast<float>(terms[i] - peak));
        totals[i % 2] += shares.x[i];
      }
      const float total = totals[0] + totals[1];
      ring_[place(t, 0, u)] = peak + __logf(total);
      // One step of Newton's method, or the error would add up along a path.
      const float rough = total > 0 ? cuda::fast_reciprocal(total) : 0.0F;
      const float scale = fmaf(fmaf(-total, rough, 1), rough, rough);
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) shares.x[i] *= scale;
      return shares;
    });
    const double total = ring_[0];
    return __syncthreads_and(sound ? 1 : 0) != 0 ? total : nan("");
  }

  // The ring holds what has left each row for each frame: by blanks in x, and by labels, which is
  // for the next row, in y. A node clears what it takes.
  __device__ __forceinline__ void flow_forward() const {
    auto* const arrivals = reinterpret_cast<float2*>(ring_);
    sweep(false, [&](int t, int u, const Entry<kCount>& shares) {
      const auto lands = [&](int j) { return params_.frames[j] < own_.frames - t; };
      float2* const here = arrivals + place(t, 0, u);
      const float start = t == 0 ? 1.0F : 0.0F, inflow = here->x + (u > 0 ? here[-1].y : start);
      float2 sums[kCount];
#pragma unroll
      for (int j = 0; j < kCount; ++j) sums[j] = arrivals[place(t, params_.frames[j], u)];
      Entry<kCount> posteriors{};
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        const float by_blank = inflow * shares.x[2 * j], by_label = inflow * shares.x[2 * j + 1];
        if (lands(j))
          arrivals[place(t, params_.frames[j], u)] = {sums[j].x + by_blank, sums[j].y + by_label};
        posteriors.x[0] += by_blank, posteriors.x[1] += by_label;
        posteriors.x[2 + j] = by_blank + by_label;
      }
      here->x = 0;
      if (u > 0) here[-1].y = 0;
      return posteriors;
    });
  }

 private:
  // An arc that leaves the lattice reads some other node's number, to no effect.
  [[nodiscard]] __device__ __forceinline__ uint32_t place(uint32_t t, uint32_t frames,
                                                          int u) const {
    return ((t + frames) & mask_) * own_.rows + u;
  }

  // Zeros the ring, and then replaces every node's entry with visit(t, u, entry).
  //
  //   diagonal n   start to bring n + 8 into L2   load n + 1   visit n   barrier
  template <class Visit>
  __device__ __forceinline__ void sweep(bool reversed, const Visit& visit) const {
    const auto thread = static_cast<int>(threadIdx.x), width = static_cast<int>(blockDim.x);
    for (uint32_t i = thread; i <= (mask_ + 1) * own_.rows; i += width) ring_[i] = 0;
    __syncthreads();

    const int diagonals = own_.frames + own_.rows - 1;
    // From the first entry of a diagonal to that of the next.
    const auto after = [&](int first) {
      if (reversed) return (first == 0 ? own_.nodes : first) - own_.rows;
      return first + own_.rows == own_.nodes ? 0 : first + own_.rows;
    };
    auto* const entries = reinterpret_cast<Entry<kCount>*>(params_.lattice.arcs) + own_.first;
    const Entry<kCount>* const own_row = entries + min(thread, own_.rows - 1);
    int first = reversed ? (diagonals - 1) % own_.frames * own_.rows : 0, ahead = first;
    for (int k = 0; k < kAhead; ++k) ahead = after(ahead);
    Entry<kCount> next = own_row[first];
#pragma unroll 2
    for (int step = 0; step < diagonals; ++step, first = after(first), ahead = after(ahead)) {
      const int diagonal = reversed ? diagonals - 1 - step : step;
      if constexpr (kNarrow) {
        const Entry<kCount> entry = next;
        const int t = diagonal - thread;
        cuda::prefetch_to_l2(own_row + ahead);
        next = own_row[after(first)];
        if (thread < own_.rows && t >= 0 && t < own_.frames)
          entries[first + thread] = visit(t, thread, entry);
      } else {
#pragma unroll 1
        for (int u = max(diagonal - own_.frames + 1, 0) + thread; u < min(diagonal + 1, own_.rows);
             u += width)
          entries[first + u] = visit(diagonal - u, u, Entry<kCount>(entries[first + u]));
      }
      __syncthreads();
    }
  }

  const Params& params_;
  Utterance own_;
  double* ring_;
  uint32_t mask_;
};

template <int kCount>
__global__ void __launch_bounds__(most_threads(kCount), 1)
    tdt_sweep_kernel(const __grid_constant__ Params params) {
  __shared__ double nearby[kSharedSums + 1];
  const Lattice& lattice = params.lattice;
  const auto b = static_cast<int>(blockIdx.x);
  const Utterance own = params.all.table.entries[b];
  if (own.frames == 0) {
    if (threadIdx.x == 0) lattice.loss.costs[b] = own.faulty ? nanf("") : kInfinity;
    return;
  }
  const auto run = [&](const auto& sweeps) {
    const double total = sweeps.sum_backward();
    if (threadIdx.x == 0) {
      lattice.totals[b] = total;
      lattice.loss.costs[b] = static_cast<float>(-total);
    }
    if (lattice.for_backward) sweeps.flow_forward();
  };
  int window = params.window;
  while (window / 2 > own.frames) window /= 2;  // which leaves at most 2 T_b
  const bool fits = own.rows <= kSharedSums / window;
  if (fits && own.rows <= static_cast<int>(blockDim.x))
    return run(Sweeps<kCount, true>(params, own, nearby, window));
  double* const ring = fits ? nearby : lattice.rings + 2 * int64_t{own.first} + b;
  run(Sweeps<kCount, false>(params, own, ring, window));
}

template <int kCount>
void launch_sweeps(const Params& params, void* stream) {
  const NodeTable& table = params.all.table;
  cuda::launch_kernel<tdt_sweep_kernel<kCount>>(
      {table.count, std::min(round_up(table.rows, 32), most_threads(kCount))}, stream, params);
}

}  // namespace

void take_tdt_lattice(const Utterances& batch, Lattice& lattice, WorkspaceCutter& cutter) {
  const Durations& durations = lattice.loss.durations;
  const int64_t nodes = batch.capacity;
  lattice.arcs = cutter.take<float>(nodes * entry_size(padded_count(durations.count)));
  if (batch.rows > kSharedSums / window_of(durations))
    lattice.rings = cutter.take<double>(2 * nodes + batch.count);
}

void launch_tdt_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                        void* stream) {
  const Durations& durations = lattice.loss.durations;
  const int count = padded_count(durations.count);
  Params params{
      lattice, {table, true, batch.capacity}, {}, window_of(durations), entry_size(count)};
  for (int j = 0; j < Durations::kMost; ++j)
    params.frames[j] = j < durations.count ? durations.frames[j] : INT_MAX;
  const cuda::Grid nodes{ceil_div(batch.capacity, kThreads), kThreads};
  cuda::launch_kernel<weigh_kernel>(nodes, stream, params);
  (count == 5   ? launch_sweeps<5>
   : count == 8 ? launch_sweeps<8>
                : launch_sweeps<Durations::kMost>)(params, stream);
  if (lattice.for_backward) cuda::launch_kernel<save_kernel>(nodes, stream, params);
}

}  // namespace fastattn::transducer
