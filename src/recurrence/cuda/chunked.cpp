// Choosing the chunked kernels, and their segments and workspace.
#include <algorithm>

#include "recurrence/cuda/passes.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

// Four narrow ones on each of an H100's multiprocessors, or two wide ones in turn.
constexpr int kWantedBlocks = 512, kWantedWideBlocks = 256;
constexpr int kShortestSegment = 64;
constexpr int kSmallestErased = 32;   // the smaller a WKV-7 head, the more of its state cancels
constexpr int kMostSerialTokens = 2;  // for each sequence, on average

template <class P>
constexpr bool kIsBackward = std::is_same_v<P, BackwardProblem>;

template <class P>
ChunkedParams lay_out(const P& problem, WorkspaceCutter& cutter) {
  ChunkedParams params{};
  static_cast<P&>(params.problem) = problem;
  params.division = divide(problem, cutter);
  const int width = width_for(problem.size),
            wanted = width == kNarrow ? kWantedBlocks : kWantedWideBlocks;
  const int64_t segments = params.division.most_segments(wanted, kShortestSegment);
  const int64_t blocks = params.division.blocks() + segments;
  params.division.choose_segments(wanted, kChunk, kShortestSegment);
  params.findings = {cutter.take<int32_t>(problem.batch.count),
                     cutter.take<bool>(int64_t{problem.batch.count} * problem.heads)};
  params.summaries.transitions = cutter.take<float>(segments * width * width);
  params.summaries.states = cutter.take<float>(segments * width * width);
  if constexpr (kIsBackward<P>) {
    params.summaries.gradients = cutter.take<float>(segments * width * width);
    if (problem.version == 6) params.parts = cutter.take<float>(blocks * kBatchSums * width);
    if (problem.version == 7) params.mild = cutter.take<bool>(blocks);
  }
  return params;
}

// Takes a copy of the cutter: redo_heads() has the same memory afterwards. Returns the whole size.
template <class P, int kWidth>
uint64_t add_checkpoints(ChunkedParams& params, WorkspaceCutter cutter) {
  if constexpr (kIsBackward<P>) {
    const int64_t count = checkpoint_count(params.problem, kChunk);
    params.checkpoints = cutter.take<RoundedState<kWidth>>(count);
    if (params.problem.version == 7) params.recalled = cutter.take<Recalled<kWidth>>(count);
  }
  return cutter.bytes();
}

template <class P, int kWidth>
void run(const P& problem, decltype(&sweep_back_mildly) mild_sweep, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  ChunkedParams params = lay_out(problem, cutter);
  add_checkpoints<P, kWidth>(params, cutter);
  if (mild_sweep == nullptr) params.mild = nullptr;
  // The sweeps find a positive decay at no cost, but too late to spare a state that they replace.
  const BackwardProblem& p = params.problem;
  if (in_place(p.in, p.out) || in_place(p.dout, p.din))
    params.division.growing_heads = params.findings.growing_heads;
  survey_batch(problem, params.division, params.findings, launch);
  if (params.division.places > 0) {
    sweep<kIsBackward<P> ? Sweep::kSummariesWithGradients : Sweep::kSummaries, kWidth>(params,
                                                                                       launch);
    link_segments({params.division, params.summaries, p.in, p.dout, p.size, p.size, kWidth},
                  launch);
  }
  sweep<kIsBackward<P> ? Sweep::kCheckpoints : Sweep::kOutputs, kWidth>(params, launch);
  if (mild_sweep != nullptr) mild_sweep(params, launch);
  if constexpr (kIsBackward<P>) sweep_back<kWidth>(params, launch);
  redo_heads<P>(params, cutter, &launch);
  if constexpr (kIsBackward<P>) add_batch_sums(problem, params.division, params.parts, launch);
}

}  // namespace

template <class P, int kWidth>
const char* Chunked<P, kWidth>::decline(const P& p) {
  if (p.dtype == FASTATTN_DTYPE_FLOAT32) return "the streams are float32";
  if (p.size == 0 || p.size % 8 != 0) return "N is not a multiple of 8";
  if (width_for(p.size) != kWidth) return kWidth == kNarrow ? "N is above 64" : "N is at most 64";
  if (p.version == 7 && p.size < kSmallestErased)
    return "16-bit products are too coarse for so small a head";
  if (p.batch.total_rows() <= int64_t{kMostSerialTokens} * p.batch.count)
    return "the sequences are too short to gain";
  bool aligned = all_aligned({p.r, p.k, p.v, p.log_decay, p.a, p.b, p.y});
  if constexpr (kIsBackward<P>)
    aligned = aligned && all_aligned({p.dy, p.dr, p.dk, p.dv, p.dlog_decay, p.da, p.db});
  return aligned ? nullptr : "a stream's rows are not contiguous and aligned to 16 bytes";
}

template <class P, int kWidth>
uint64_t Chunked<P, kWidth>::workspace_size(const P& problem) {
  if (problem.dtype == FASTATTN_DTYPE_FLOAT32 || width_for(problem.size) < kWidth) return 0;
  // The size must not shrink for larger heads, which may have no chunked kernel on this card.
  P fitting = problem;
  fitting.size = std::min(problem.size, kWidth);
  WorkspaceCutter cutter(nullptr);
  ChunkedParams params = lay_out(fitting, cutter);
  const uint64_t bytes = add_checkpoints<P, kWidth>(params, cutter);
  redo_heads<P>(params, cutter, nullptr);
  return std::max(bytes, cutter.bytes());
}

template <class P, int kWidth>
void Chunked<P, kWidth>::launch(const P& problem, const Launch& launch) {
  run<P, kWidth>(problem, nullptr, launch);
}

template struct Chunked<Problem, kNarrow>;
template struct Chunked<Problem, kWide>;
template struct Chunked<BackwardProblem, kNarrow>;
#if FASTATTN_HAS_SM90
template struct Chunked<BackwardProblem, kWide>;

const char* MildBackward::decline(const BackwardProblem& p) {
  if (p.version != 7 || p.dtype != FASTATTN_DTYPE_BFLOAT16) return "it is not WKV-7 in bfloat16";
  return Chunked::decline(p);
}

void MildBackward::launch(const BackwardProblem& problem, const Launch& launch) {
  run<BackwardProblem, kNarrow>(problem, sweep_back_mildly, launch);
}
#endif

}  // namespace fastattn::recurrence
