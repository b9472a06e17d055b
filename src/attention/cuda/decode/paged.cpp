// A paged call: the decoding kernel for sequences with few queries, and for the others a forward
// kernel, which finds its keys through the pages. For wide heads that takes them all.
#include "attention/cuda/common/prepare.h"
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/own_lengths.h"
#include "attention/cuda/kernels.h"
#include "attention/cuda/repacked.h"
#include "attention/table.h"

namespace fastattn::attention {
namespace {

const Kernel<ForwardProblem>* find_forward(const ForwardProblem& problem, Capabilities needs) {
  for (const Kernel<ForwardProblem>& kernel : forward_kernels()) {
    if (kernel.needs == needs && !is_repacking(kernel) && kernel.decline(problem) == nullptr)
      return &kernel;
  }
  return nullptr;
}

}  // namespace

const char* decline_decode(const ForwardProblem& problem) {
  if (problem.queries.max_length > most_decoded_queries(problem))
    return "there may be many queries";
  return Prefill<kSm80Needs>::decline(problem);
}

void launch_decode(const ForwardProblem& problem, const Launch& launch) {
  const bool prepared = problem.queries.table != nullptr && prepare_forward(problem, {}, launch);
  decode(problem, prepared && launch.overlaps, launch);
}

template <Capabilities kNeeds>
const char* Prefill<kNeeds>::decline(const ForwardProblem& problem) {
  return find_forward(problem, kNeeds) == nullptr ? "no tuned kernel takes the call" : nullptr;
}

template <Capabilities kNeeds>
const char* Prefill<kNeeds>::decline_narrow(const ForwardProblem& problem) {
  return problem.widest_dim() > kNarrowDim ? decline(problem) : "the heads are not wide";
}

template <Capabilities kNeeds>
uint64_t Prefill<kNeeds>::workspace_size(const ForwardProblem& problem) {
  uint64_t bytes = 0;
  for (const Kernel<ForwardProblem>& kernel : forward_kernels()) {
    if (kernel.needs == kNeeds) bytes = std::max(bytes, kernel.workspace_for(problem));
  }
  return decode_workspace(problem) + bytes;
}

template <Capabilities kNeeds>
void Prefill<kNeeds>::launch(const ForwardProblem& problem, const Launch& launch) {
  ForwardProblem chunks = problem;
  chunks.least_queries = most_decoded_queries(problem) + 1;
  Launch rest = launch;
  rest.workspace = static_cast<char*>(launch.workspace) + decode_workspace(problem);
  find_forward(chunks, kNeeds)->launch(chunks, rest);
  if (is_mixed_batch(chunks)) decode(chunks, launch.overlaps, launch);
  if (wide_reads_own_lengths(problem)) return report_bad_pages_and_lengths(problem, launch);
  report_bad_pages(problem, launch);
}

template struct Prefill<kSm80Needs>;
template struct Prefill<kSm90Needs>;

void paged_general(const ForwardProblem& problem, const Launch& launch) {
  forward_general(problem, launch);
  report_bad_pages(problem, launch);
}

}  // namespace fastattn::attention
