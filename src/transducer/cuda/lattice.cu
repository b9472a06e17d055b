// RNN-T's forward and backward sums over alignments. They are kept in double: in float a long
// lattice loses half a percent of a posterior.
#include <algorithm>

#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

constexpr int kMostThreads = 512, kAhead = 8;
constexpr double kNever = -std::numeric_limits<double>::infinity();

struct Params {
  Lattice lattice;
  NodeTable table;
  int32_t capacity;
};

// The correction is at most log 2, so float is enough for it.
__device__ double log_add(double a, double b) {
  if (a == kNever || b == kNever) return a == kNever ? b : a;
  const auto gap = static_cast<float>(a - b);
  return (gap > 0 ? a : b) + log1pf(__expf(-fabsf(gap)));
}

// A block sweeps one utterance in one direction, a diagonal at a time. Thread j has column j of a
// strip, and is j frames behind thread 0. The reversed sweep starts from the far corner.
__global__ void __launch_bounds__(kMostThreads)
    sweep_kernel(const __grid_constant__ Params params) {
  __shared__ double passed[2][kMostThreads];
  const bool reversed = static_cast<int>(blockIdx.x) >= params.table.count;
  const int b = static_cast<int>(blockIdx.x) - (reversed ? params.table.count : 0);
  const auto thread = static_cast<int>(threadIdx.x), width = static_cast<int>(blockDim.x);
  const Utterance own = params.table.entries[b];
  if (own.frames == 0) {
    if (!reversed && thread == 0)
      params.lattice.loss.costs[b] = own.faulty ? nanf("") : cuda::kInfinity;
    return;
  }
  const NodeRecord* records = params.lattice.loss.saved;
  double* sums = reversed ? params.lattice.beta : params.lattice.alpha;

  for (int strip = 0; strip < own.rows; strip += width) {
    const int column = strip + thread;
    const auto is_inside = [&](int frame) {
      return column < own.rows && frame >= 0 && frame < own.frames;
    };
    const auto node_at = [&](int frame, int at) {
      const int index = frame * own.rows + at;
      return own.first + (reversed ? own.nodes - 1 - index : index);
    };
    // The log-probabilities of the blank and the label, loaded several steps before their use.
    const auto fetch = [&](int frame) {
      if (!is_inside(frame)) return float2{};
      const NodeRecord& record = records[node_at(frame, column)];
      return float2{record.blank, record.emit};
    };
    float2 ahead[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) ahead[k] = fetch(k - thread);

    double carried = column == 0 ? 0 : kNever;
    for (int step = 0; step < own.frames + min(width, own.rows - strip) - 1; step += kAhead) {
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        const int frame = step + k - thread;
        const double blank = ahead[k].x, emit = ahead[k].y;
        ahead[k] = fetch(frame + kAhead);
        if (is_inside(frame)) {
          double beside = thread > 0 ? passed[k % 2][thread - 1] : kNever;
          if (thread == 0 && strip > 0) {
            const int neighbour = node_at(frame, column - 1);
            beside = sums[neighbour] + (reversed ? 0.0F : records[neighbour].emit);
          }
          // Forward adds a node's own terms on the way out of it, and the reverse on the way in.
          const double sum =
              reversed ? log_add(carried + blank, beside + emit) : log_add(carried, beside);
          passed[1 - k % 2][thread] = reversed ? sum : sum + emit;
          carried = reversed ? sum : sum + blank;
          sums[node_at(frame, column)] = sum;
        }
        __syncthreads();
      }
    }
    if (!reversed && column == own.rows - 1) {
      params.lattice.totals[b] = carried;
      params.lattice.loss.costs[b] = static_cast<float>(-carried);
    }
  }
}

// Whether the sums are so large that alpha + beta - total is lost in their rounding, as when a
// label has a logit of -1e29.
__device__ bool is_swamped(double total) { return fabs(total) > 0x1p24 && total != kNever; }

// The log-probabilities of reaching the end from where a node's blank and its label lead.
__device__ double2 sums_after(const double* beta, const Utterance& own, int t, int u) {
  const int index = own.first + t * own.rows + u;
  const bool last_row = u + 1 == own.rows, last_frame = t + 1 == own.frames;
  return {last_frame ? (last_row ? 0 : kNever) : beta[index + own.rows],
          last_row ? kNever : beta[index + 1]};
}

__global__ void posterior_kernel(const __grid_constant__ Params params) {
  const Lattice& lattice = params.lattice;
  NodeRecord* records = lattice.loss.saved;
  const Node node =
      NodeRows{params.table, true, params.capacity}.node(static_cast<int32_t>(cuda::grid_thread()));
  if (node.state != Node::kLive) return;
  const double2 after = sums_after(lattice.beta, params.table.entries[node.b], node.t, node.u);
  const double total = lattice.totals[node.b];
  if (is_swamped(total)) return;
  const auto posterior = [&](float step, double rest) {
    return total == kNever
               ? 0.0F
               : expf(static_cast<float>(lattice.alpha[node.index] + step + rest - total));
  };
  NodeRecord record = records[node.index];
  record.blank = posterior(record.blank, after.x);
  record.emit = posterior(record.emit, after.y);
  records[node.index] = record;
}

struct Outflow {
  double blank, emit;
};

// `by_blank` and `by_label` are the log-probabilities of going on to the end in each way. Both are
// -inf only at a node that nothing reaches.
__device__ Outflow divide_flow(double inflow, double by_blank, double by_label) {
  if (inflow == 0) return {0, 0};
  const double odds = exp(-fabs(by_blank - by_label));
  const double more = inflow / (1 + odds), less = more * odds;
  return by_blank > by_label ? Outflow{more, less} : Outflow{less, more};
}

// The posteriors that the last kernel leaves, as a flow: 1 enters at the first node, and each node
// divides what reaches it between its two ways out. Whatever the rounding of the sums, the
// alignments' probabilities then add up to 1. A block takes an utterance, a diagonal at a time.
__global__ void __launch_bounds__(kMostThreads) flow_kernel(const __grid_constant__ Params params) {
  const Utterance own = params.table.entries[blockIdx.x];
  if (own.frames == 0 || !is_swamped(params.lattice.totals[blockIdx.x])) return;
  NodeRecord* records = params.lattice.loss.saved + own.first;
  for (int diagonal = 0; diagonal < own.frames + own.rows - 1; ++diagonal) {
    for (int u = max(diagonal - own.frames + 1, 0) + static_cast<int>(threadIdx.x);
         u < min(diagonal + 1, own.rows); u += static_cast<int>(blockDim.x)) {
      const int t = diagonal - u, n = t * own.rows + u;
      double inflow = diagonal == 0 ? 1 : 0;
      if (t > 0) inflow += records[n - own.rows].blank;
      if (u > 0) inflow += records[n - 1].emit;
      const double2 after = sums_after(params.lattice.beta, own, t, u);
      const Outflow out =
          divide_flow(inflow, records[n].blank + after.x, records[n].emit + after.y);
      records[n].blank = static_cast<float>(out.blank);
      records[n].emit = static_cast<float>(out.emit);
    }
    __syncthreads();
  }
}

}  // namespace

Lattice take_lattice(const Utterances& batch, const Loss& loss, bool log_probabilities,
                     WorkspaceCutter& cutter) {
  Lattice lattice{loss, loss.saved != nullptr, log_probabilities, {}, {}, {}, {}, {}};
  const int64_t nodes = batch.capacity;
  // A size must not depend on a pointer, so there is always room for what `saved` would hold.
  auto* const records = cutter.take<NodeRecord>(nodes);
  auto* const durations = cutter.take<float>(nodes * loss.durations.count);
  if (!lattice.for_backward) lattice.loss.saved = records, lattice.loss.saved_durations = durations;
  lattice.totals = cutter.take<double>(batch.count);
  if (loss.durations.count > 0) {
    take_tdt_lattice(batch, lattice, cutter);
  } else {
    lattice.alpha = cutter.take<double>(nodes);
    lattice.beta = reinterpret_cast<double*>(records);  // only a call with `saved` needs it
  }
  return lattice;
}

void launch_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                    void* stream) {
  if (lattice.loss.durations.count > 0) return launch_tdt_lattice(lattice, batch, table, stream);
  constexpr int kThreads = 256;
  const Params params{lattice, table, batch.capacity};
  const int64_t sweeps = int64_t{batch.count} * (lattice.for_backward ? 2 : 1);
  const int width = std::min(round_up(batch.rows, 32), kMostThreads);
  cuda::launch_kernel<sweep_kernel>({sweeps, width}, stream, params);
  if (!lattice.for_backward) return;
  cuda::launch_kernel<posterior_kernel>({ceil_div(batch.capacity, kThreads), kThreads}, stream,
                                        params);
  cuda::launch_kernel<flow_kernel>({batch.count, width}, stream, params);
}

}  // namespace fastattn::transducer
