// Choosing the delta rule's chunked kernels, and their segments and workspace.
#include <algorithm>
#include <cmath>

#include "recurrence/delta/chunked/passes.h"
#include "recurrence/delta/cuda/rest.h"
#include "recurrence/delta/kernels.h"

namespace fastattn::recurrence {
namespace delta {
namespace {

constexpr int kLeastTokens = 8;     // for each sequence, on average
constexpr int kSmallestKey = 32;    // the fewer the keys, the more of the state cancels
constexpr int kWantedBlocks = 128;  // one on each of an H100's multiprocessors

// Segments are linked one after another, each in the time that the sweeps take for a chunk. So one
// has at least the root of kTokens times the extent, which in a split sequence is more than this.
constexpr int kShortestSegment = Division::kLeastSegments * kTokens;

// On average. Sequences so long have room for summaries.
constexpr int kLeastChunksForLead = 64;
static_assert(kLeastChunksForLead * kTokens > Division::kLeastSegments * kShortestSegment);

template <class P>
constexpr bool kIsBackward = std::is_same_v<P, DeltaBackwardProblem>;

const char* decline_shape(const DeltaProblem& p) {
  if (p.dtype == FASTATTN_DTYPE_FLOAT32) return "the streams are float32";
  if (p.batch.count == 0 || p.batch.axis.extent < kLeastTokens)
    return "the sequences are too short to gain";
  return nullptr;
}

void lay_out_segments(Params& params, bool backward, WorkspaceCutter& cutter) {
  Division& division = params.division;
  const int64_t area = division.most_segments(kWantedBlocks, kShortestSegment) * params.width;
  const auto root = static_cast<int64_t>(std::sqrt(double{kTokens} * division.batch.axis.extent));
  division.choose_segments(kWantedBlocks / ceil_div(params.problem.value_size, kSlice), kTokens,
                           std::max<int64_t>(root, kShortestSegment));
  params.summaries.transitions = cutter.take<float>(area * params.width);
  params.summaries.states = cutter.take<float>(area * 16 * params.value_blocks());
  if (backward) params.summaries.gradients = cutter.take<float>(area * 16 * params.value_blocks());
}

// Of the batches with these extents that the kernels take.
int64_t most_sequences(const Batch& batch) {
  return std::min<int64_t>(batch.count, batch.total_rows() / kLeastTokens);
}

// What finish_serially() needs too.
template <class P>
Params lay_out_batch(const P& problem, WorkspaceCutter& cutter) {
  Params params{};
  static_cast<P&>(params.problem) = problem;
  params.width = width_for(problem.key_size);
  params.division = divide(problem.decays(), cutter);
  params.division.growing_heads = params.growing_heads = cutter.take<int32_t>(problem.batch.count);
  if (problem.dtype == FASTATTN_DTYPE_FLOAT16) {
    params.overflows = cutter.take<bool>(int64_t{problem.batch.count} * problem.heads);
    const int64_t area = int64_t{problem.value_size} * problem.key_size;
    float* kept = cutter.take<float>(most_sequences(problem.batch) * problem.heads * area);
    const DeltaBackwardProblem& p = params.problem;
    if (in_place(p.in, p.out) || in_place(p.dout, p.din))
      params.kept = {kept, problem.heads * area, area, problem.key_size, 1};
  }
  return params;
}

// Takes a copy of the cutter: finish_serially() has the same memory afterwards. Returns the whole
// size.
uint64_t lay_out_chunks(Params& params, bool backward, WorkspaceCutter cutter) {
  const DeltaProblem& p = params.problem;
  lay_out_segments(params, backward, cutter);
  params.units = p.batch.total_rows() / kTokens + most_sequences(p.batch);
  const int64_t chunks = params.units * p.heads;
  params.prepared = cutter.take<Prepared>(chunks);
  if (p.decay == Decay::kPerChannel)
    params.decayed = cutter.take<StoredBlock>(chunks * 2 * kDecayedTiles * params.tile_blocks());
  if (backward) params.saved = cutter.take<StoredBlock>(chunks * params.saved_stride());
  return cutter.bytes();
}

// The chunks whose sweep takes as long as the idle multiprocessors take to prepare the rest, or 0
// if a lead would not pay.
int32_t choose_lead(const Params& params, const Launch& launch) {
  const DeltaProblem& p = params.problem;
  const int64_t heads = int64_t{p.batch.count} * p.heads,
                chunks = p.batch.total_rows() / p.batch.count / kTokens,
                idle = launch.parallelism - heads * ceil_div(p.value_size, kSlice / 2);
  if (!launch.overlaps || params.division.places > 0 || chunks < kLeastChunksForLead ||
      heads > kWantedBlocks || 3 * idle < launch.parallelism)
    return 0;
  // The time to prepare a chunk, in steps of a sweep.
  const double cost = p.decay == Decay::kPerChannel ? 2 : 1.2;
  const double work = cost * static_cast<double>(heads);
  return static_cast<int32_t>(static_cast<double>(chunks) * work /
                              (work + static_cast<double>(idle)));
}

template <class P>
void run(const P& problem, Sweeper sweep, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  Params params = lay_out_batch(problem, cutter);
  const Division whole = params.division;
  lay_out_chunks(params, kIsBackward<P>, cutter);

  params.lead = kIsBackward<P> ? 0 : choose_lead(params, launch);

  // prepare() finds the positive decays, before any state changes.
  Params unjudged = params;
  unjudged.division.growing_heads = nullptr;
  survey_batch(problem.decays(), unjudged.division, {params.growing_heads, params.overflows},
               launch);
  if (params.lead > 0) {
    unjudged.stretch = Stretch::kLead;
    prepare(unjudged, launch);
    sweep(unjudged, false, launch);
    unjudged.stretch = params.stretch = Stretch::kRest;
  }
  prepare(unjudged, launch);
  if (params.division.places > 0) {
    const DeltaBackwardProblem& p = params.problem;
    sweep(params, true, launch);
    link_segments({params.division, params.summaries, p.in, p.dout, p.value_size, p.key_size,
                   16 * params.value_blocks()},
                  launch);
  }
  sweep(params, false, launch);
  if (kIsBackward<P>) find_gradients(params, launch);
  finish_serially(problem, whole, {true, params.overflows, params.kept}, cutter, &launch);
}

}  // namespace
}  // namespace delta

template <class P>
const char* ChunkedDelta<P>::decline(const P& p) {
  if (const char* reason = delta::decline_shape(p)) return reason;
  if (delta::most_sequences(p.batch) < p.batch.count) return "the sequences are too short to gain";
  if (p.key_size > kWide || p.key_size < delta::kSmallestKey || p.key_size % 8 != 0)
    return "K is not a multiple of 8 from 32 to 128";
  if (p.value_size % 8 != 0) return "V is not a multiple of 8";
  const bool per_channel = p.decay == Decay::kPerChannel;
  bool aligned = all_aligned({p.q, p.k, p.v, p.y, per_channel ? p.log_decay : Rows{}});
  if constexpr (delta::kIsBackward<P>)
    aligned = aligned && all_aligned({p.dy, p.dq, p.dk, p.dv, per_channel ? p.dlog_decay : Rows{}});
  return aligned ? nullptr : "a stream's rows are not contiguous and aligned to 16 bytes";
}

template <class P>
uint64_t ChunkedDelta<P>::workspace_size(const P& problem) {
  if (delta::decline_shape(problem) != nullptr) return 0;
  WorkspaceCutter cutter(nullptr);
  delta::Params params = delta::lay_out_batch(problem, cutter);
  const Division whole = params.division;
  const uint64_t bytes = delta::lay_out_chunks(params, delta::kIsBackward<P>, cutter);
  finish_serially(problem, whole, {true, params.overflows, params.kept}, cutter, nullptr);
  return std::max(bytes, cutter.bytes());
}

template <class P>
void ChunkedDelta<P>::launch_sm80(const P& problem, const Launch& launch) {
  delta::run(problem, delta::sweep_sm80, launch);
}

#if FASTATTN_HAS_SM90
template <class P>
void ChunkedDelta<P>::launch_sm90(const P& problem, const Launch& launch) {
  delta::run(problem, delta::sweep_sm90, launch);
}
#endif

template struct ChunkedDelta<DeltaProblem>;
template struct ChunkedDelta<DeltaBackwardProblem>;

}  // namespace fastattn::recurrence
