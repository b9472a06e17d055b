// Choosing the chunked kernels, and their segments and workspace.
#include <algorithm>

#include "recurrence/cuda/passes.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

constexpr int kWantedBlocks = 512;  // four on each of an H100's multiprocessors
constexpr int kShortestSegment = 64;
constexpr int kSmallestErased = 32;   // the smaller a WKV-7 head, the more of its state cancels
constexpr int kMostSerialTokens = 2;  // for each sequence, on average

template <class P>
constexpr bool kIsBackward = std::is_same_v<P, BackwardProblem>;

void choose_segments(Division& division) {
  const int64_t rows = division.batch.total_rows();
  division.segment = static_cast<int32_t>(std::max<int64_t>(
      round_up<int64_t>(ceil_div<int64_t>(rows * division.heads, kWantedBlocks), kChunk),
      kShortestSegment));
  if (division.heads > 0 &&
      division.batch.axis.extent > Division::kLeastSegments * division.segment) {
    division.places = division.first_place(static_cast<int32_t>(rows));
  }
}

// A bound on places * H that never falls as extents grow.
int64_t most_segments(const Problem& problem) {
  if (problem.batch.axis.extent <= Division::kLeastSegments * kShortestSegment) return 0;
  const int64_t whole = std::min<int64_t>(
      problem.batch.total_rows() * problem.heads / kShortestSegment, kWantedBlocks);
  return whole + whole / Division::kLeastSegments;
}

template <class P>
ChunkedParams lay_out(const P& problem, WorkspaceCutter& cutter) {
  ChunkedParams params{};
  static_cast<P&>(params.problem) = problem;
  params.division = divide(problem, cutter);
  const int64_t segments = most_segments(problem), blocks = params.division.blocks() + segments;
  choose_segments(params.division);
  params.findings = {cutter.take<int32_t>(problem.batch.count),
                     cutter.take<bool>(int64_t{problem.batch.count} * problem.heads)};
  params.summaries.transitions = cutter.take<float>(segments * kWidth * kWidth);
  params.summaries.states = cutter.take<float>(segments * kWidth * kWidth);
  if constexpr (kIsBackward<P>) {
    params.summaries.gradients = cutter.take<float>(segments * kWidth * kWidth);
    if (problem.version == 6) params.parts = cutter.take<float>(blocks * kBatchSums * kWidth);
  }
  return params;
}

// Takes a copy of the cutter: redo_heads() has the same memory afterwards. Returns the whole size.
template <class P>
uint64_t add_checkpoints(ChunkedParams& params, WorkspaceCutter cutter) {
  if constexpr (kIsBackward<P>) {
    const int64_t count = checkpoint_count(params.problem, kChunk);
    params.checkpoints = cutter.take<RoundedState>(count);
    if (params.problem.version == 7) params.recalled = cutter.take<Recalled>(count);
  }
  return cutter.bytes();
}

bool in_place(const States& from, const States& to) {
  return from.data != nullptr && from.data == to.data;
}

bool all_aligned(std::initializer_list<Rows> streams) {
  return std::ranges::all_of(
      streams, [](const Rows& rows) { return rows.data == nullptr || has_aligned_rows(rows); });
}

}  // namespace

template <class P>
const char* Chunked<P>::decline(const P& p) {
  if (p.dtype == FASTATTN_DTYPE_FLOAT32) return "the streams are float32";
  if (p.size == 0 || p.size > kWidth || p.size % 8 != 0) return "N is not a multiple of 8 up to 64";
  if (p.version == 7 && p.size < kSmallestErased)
    return "16-bit products are too coarse for so small a head";
  if (p.batch.total_rows() <= int64_t{kMostSerialTokens} * p.batch.count)
    return "the sequences are too short to gain";
  bool aligned = all_aligned({p.r, p.k, p.v, p.log_decay, p.a, p.b, p.y});
  if constexpr (kIsBackward<P>)
    aligned = aligned && all_aligned({p.dy, p.dr, p.dk, p.dv, p.dlog_decay, p.da, p.db});
  return aligned ? nullptr : "a stream's rows are not contiguous and aligned to 16 bytes";
}

template <class P>
uint64_t Chunked<P>::workspace_size(const P& problem) {
  if (problem.dtype == FASTATTN_DTYPE_FLOAT32) return 0;
  WorkspaceCutter cutter(nullptr);
  ChunkedParams params = lay_out(problem, cutter);
  const uint64_t bytes = add_checkpoints<P>(params, cutter);
  redo_heads<P>(params, cutter, nullptr);
  return std::max(bytes, cutter.bytes());
}

template <class P>
void Chunked<P>::launch(const P& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  ChunkedParams params = lay_out(problem, cutter);
  add_checkpoints<P>(params, cutter);
  // The sweeps find a positive decay at no cost, but too late to spare a state that they replace.
  const BackwardProblem& p = params.problem;
  if (in_place(p.in, p.out) || in_place(p.dout, p.din))
    params.division.growing_heads = params.findings.growing_heads;
  survey_batch(problem, params.division, params.findings, launch);
  if (params.division.places > 0) {
    sweep<kIsBackward<P> ? Sweep::kSummariesWithGradients : Sweep::kSummaries>(params, launch);
    link_segments(params, launch);
  }
  sweep<kIsBackward<P> ? Sweep::kCheckpoints : Sweep::kOutputs>(params, launch);
  if constexpr (kIsBackward<P>) sweep_back(params, launch);
  redo_heads<P>(params, cutter, &launch);
  if constexpr (kIsBackward<P>) add_batch_sums(problem, params.division, params.parts, launch);
}

template struct Chunked<Problem>;
template struct Chunked<BackwardProblem>;

}  // namespace fastattn::recurrence
