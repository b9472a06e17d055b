// The loss's passes over the logits. A team of threads takes a node.
#include "cuda/runtime/launch.cuh"
#include "shared/row_access.cuh"
#include "transducer/cuda/kernels.h"
#include "transducer/cuda/records.cuh"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

using cuda::kInfinity;

constexpr int kThreads = 256;
template <class T>
constexpr int kChunks = sizeof(T) == 2 ? 4 : 2;

struct Params {
  LossProblem problem;
  NodeRows rows;
  int team_size;
};

__device__ int32_t team_row(const Team& team) {
  return static_cast<int32_t>(blockIdx.x) * team.count() + team.index();
}

template <bool kBiased, class T>
__device__ __forceinline__ RowView<T> view_of(const NodeTensor& tensor, const Team& team,
                                              const Node& node) {
  if constexpr (kBiased)
    return {static_cast<T*>(tensor.data) + team_row(team) * tensor.node_stride, 1};
  return {row_of<T>(tensor, node), tensor.step};
}

// Gives a function from a slot of the share to its logit.
template <bool kBiased, class T, class Share>
__device__ __forceinline__ auto load_logits(const LossProblem& p, const Share& share,
                                            const RowView<const T>& z, int count) {
  const auto loaded = share.load(z, count);
  if constexpr (kBiased) {
    const auto bias = share.load(RowView<const T>{static_cast<const T*>(p.bias), 1}, count);
    return [=](int slot) { return loaded.get(slot) + bias.get(slot); };
  } else {
    return [=](int slot) { return loaded.get(slot); };
  }
}

template <class T, bool kBiased>
__global__ void __launch_bounds__(kThreads, kBiased ? 3 : 4)
    normalizer_kernel(const __grid_constant__ Params params) {
  using Share = RowShare<kChunks<T>>;
  const LossProblem& p = params.problem;
  const Team team(params.team_size);
  if (kBiased && static_cast<int32_t>(blockIdx.x) * team.count() >= params.rows.used()) return;
  const Node node = params.rows.node(team_row(team));
  const bool live = node.state == Node::kLive, reports = live && team.rank() == 0;
  const auto z = view_of<kBiased, const T>(p.logits, team, node);
  const int label = reports ? label_of(p.batch, params.rows.table, node) : -1;

  float peak = 0, total = 1;
  if (!p.log_probabilities) {
    const auto weight = [&](float value) {
      return weight_below(peak == -kInfinity ? 0.0F : peak, value);
    };
    const auto raise = [&](float top) {
      const float old = peak;
      peak = top;
      total *= weight(old);
    };
    peak = -kInfinity, total = 0;
    const int classes = live ? p.loss.classes : 0;
    for (int segment = 0; segment < Share::segments(team, classes); ++segment) {
      const Share share(team, classes, z.lead(), segment);
      const auto logit = load_logits<kBiased>(p, share, z, classes);
      float top = peak;
      share.for_each([&](int slot) { top = fmaxf(top, logit(slot)); });
      raise(top);
      float sum = 0;
      share.for_each([&](int slot) { sum += weight(logit(slot)); });
      total += sum;
    }
    raise(team.max(peak));
    total = team.sum(total);
  }
  if (!live) return;
  const auto logit_of = [&](int v) {
    const float value = *z.at(v);
    return kBiased ? value + static_cast<float>(static_cast<const T*>(p.bias)[v]) : value;
  };
  for (int j = team.rank(); j < p.loss.durations.count; j += team.size())
    p.loss.durations_of(node.index)[j] = logit_of(p.loss.classes + j);
  if (!reports) return;
  p.loss.saved[node.index] =
      make_record(peak, total, logit_of(p.loss.blank), logit_of(max(label, 0)), label);
}

template <class T, bool kBiased>
__global__ void __launch_bounds__(kThreads, kBiased ? 2 : 3)
    gradient_kernel(const __grid_constant__ Params params) {
  using Share = RowShare<kChunks<T>>;
  const LossProblem& p = params.problem;
  const Team team(params.team_size);
  if (team_row(team) >= (kBiased ? params.rows.covered() : params.rows.count)) return;
  const Node node = params.rows.node(team_row(team));
  const auto z = view_of<kBiased, const T>(p.logits, team, node);
  const auto dz = view_of<kBiased, T>(p.dlogits, team, node);
  const NodeGradient own = NodeGradient::of(p.loss, p.batch, params.rows.table, node);
  const bool reads = node.state == Node::kLive && !p.log_probabilities;
  float spread = reads ? own.spread : 0.0F;
  if (node.state == Node::kFaulty || isnan(own.spread)) spread = nanf("");
  const float peak = reads ? own.peak : 0.0F;
  for (int j = team.rank(); j < p.loss.durations.count; j += team.size())
    *dz.at(p.loss.classes + j) = isnan(spread) ? spread : own.clip(own.of_duration(p.loss, j));

  for (int segment = 0; segment < Share::segments(team, p.loss.classes); ++segment) {
    const Share share(team, p.loss.classes, dz.lead(), segment);
    const auto logit = load_logits<kBiased>(p, share, z, reads ? p.loss.classes : 0);
    float values[Share::kSlots];
#pragma unroll
    for (int slot = 0; slot < Share::kSlots; ++slot) {
      values[slot] = spread * weight_below(peak, logit(slot));
    }
    share.at_position(p.loss.blank, [&](int slot) { values[slot] -= own.blank; });
    share.at_position(own.label, [&](int slot) { values[slot] -= own.emit; });
    if (p.loss.clamp != kInfinity) {
#pragma unroll
      for (float& value : values) value = own.clip(value);
    }
    share.write(dz, [&](int slot) { return values[slot]; });
  }
}

template <auto kKernel, int kThreadChunks>
void launch_teams(const LossProblem& problem, const NodeRows& rows, int length, void* stream) {
  const int team = Team::size_for(length, kThreadChunks, kThreads);
  cuda::launch_kernel<kKernel>({ceil_div(rows.count, kThreads / team), kThreads}, stream,
                               Params{problem, rows, team});
}

// Calls body(T{}, whether there is a bias).
template <class Body>
void with_logits(const LossProblem& problem, const Body& body) {
  cuda::with_float_type(problem.dtype, [&](auto type) {
    if (problem.bias != nullptr) return body(type, std::true_type());
    body(type, std::false_type());
  });
}

}  // namespace

void launch_normalizers(const LossProblem& problem, const NodeRows& rows, void* stream) {
  const int length = problem.log_probabilities ? 0 : problem.loss.classes;
  with_logits(problem, [&]<class T, class Biased>(T, Biased) {
    launch_teams<normalizer_kernel<T, Biased::value>, kChunks<T>>(problem, rows, length, stream);
  });
}

void launch_logit_gradient(const LossProblem& problem, const NodeRows& rows, void* stream) {
  with_logits(problem, [&]<class T, class Biased>(T, Biased) {
    launch_teams<gradient_kernel<T, Biased::value>, kChunks<T>>(problem, rows, problem.loss.classes,
                                                                stream);
  });
}

uint64_t loss_forward_workspace(const LossProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_table(problem.batch, cutter);
  take_lattice(problem.batch, problem.loss, problem.log_probabilities, cutter);
  return cutter.bytes();
}

void loss_forward_gpu(const LossProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const NodeTable table = take_table(problem.batch, cutter);
  const Lattice lattice =
      take_lattice(problem.batch, problem.loss, problem.log_probabilities, cutter);
  LossProblem recording = problem;
  recording.loss = lattice.loss;
  place_utterances(problem.batch, table, launch);
  launch_normalizers(recording, {table, true, problem.batch.capacity}, launch.stream);
  launch_lattice(lattice, problem.batch, table, launch.stream);
}

uint64_t loss_backward_workspace(const LossProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_table(problem.batch, cutter);
  return cutter.bytes();
}

void loss_backward_gpu(const LossProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const NodeTable table = take_table(problem.batch, cutter);
  place_utterances(problem.batch, table, launch);
  launch_logit_gradient(problem, all_rows(table, problem.dlogits), launch.stream);
}

}  // namespace fastattn::transducer
