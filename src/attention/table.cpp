// Every attention kernel, in order of preference.
#include "attention/table.h"

#include "attention/cpu/kernels.h"
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/fp32/kernels.h"
#include "attention/cuda/kernels.h"
#include "attention/cuda/wide/latent.h"

#if FASTATTN_HAS_CUDA
#include "attention/cuda/repacked.h"
#endif

namespace fastattn::attention {
namespace {

// The host knows only the extents, so it judges the lengths by their mean.
template <int kMeanLength>
const char* longer_than(const ForwardProblem& problem) {
  const auto is_longer = [&](const SequenceAxis& axis) {
    return axis.max_length > kMeanLength &&
           axis.total_rows(problem.batch) > int64_t{kMeanLength} * problem.batch;
  };
  return is_longer(problem.queries) || is_longer(problem.keys) ? "the sequences are long" : nullptr;
}

template <class Shape>
const char* has_many_short_sequences(const ForwardProblem& problem) {
  return suits_per_sequence<Shape>(problem) ? nullptr : "the sequences are long or few";
}

[[maybe_unused]] const char* decline_self_contained(const BackwardProblem& p) {
  if (p.band.bounded() || p.group > 1 || p.dlse.data != nullptr || p.dsinks.data != nullptr)
    return "the kernel is for other features";
  // With few, a pass is quicker than each block's first loads of out.
  if (int64_t{p.batch} * p.heads < int64_t{2} * p.multiprocessors) return "the sequences are few";
  return has_many_short_sequences<PerSequence<BackwardSm90Long64>>(p);
}

// Not so if many sequences would leave three quarters of a tile of 128 empty.
[[maybe_unused]] const char* fills_large_tiles(const ForwardProblem& problem) {
  const bool many = int64_t{problem.batch} * problem.heads >= 1024;
  return many && longer_than<32>(problem) == nullptr ? "the sequences are short" : nullptr;
}

// Whether tiles of 64 cover so many fewer scores than tiles of 128 that they are faster.
[[maybe_unused]] const char* gains_from_small_tiles(const ForwardProblem& problem) {
  const auto covered = [&](int32_t tile) {
    return double{1} * round_up(problem.queries.max_length, tile) *
           round_up(problem.keys.max_length, tile);
  };
  return covered(64) <= 0.75 * covered(128) ? nullptr : "large tiles waste little";
}

// Smaller tiles waste less at a sequence's end, and on the diagonal of a band.
[[maybe_unused]] const char* suits_large_tiles(const ForwardProblem& problem) {
  return problem.band.bounded() ? longer_than<2048>(problem) : longer_than<512>(problem);
}

[[maybe_unused]] const char* has_pages(const ForwardProblem& problem) {
  return problem.pages.page_size > 0 ? nullptr : "the keys are not paged";
}

// A chain sums all of a row's keys in one part.
[[maybe_unused]] const char* decline_chain(const ForwardProblem& problem) {
  if (problem.pages.page_size > 0 || problem.sinks.data != nullptr)
    return "the kernel is for other features";
  return problem.keys.max_length > kKeysInPart ? "the sequences are long" : nullptr;
}

[[maybe_unused]] const char* decline_medium_chain(const ForwardProblem& problem) {
  if (const char* reason = decline_chain(problem)) return reason;
  if (longer_than<64>(problem) == nullptr) return "the sequences are short";
  return problem.band.bounded() ? longer_than<4096>(problem) : longer_than<1024>(problem);
}

// Its tiles also suit dropout, and a call whose larger ones would leave half of the card idle.
[[maybe_unused]] const char* decline_short_chain(const ForwardProblem& problem) {
  if (const char* reason = decline_chain(problem)) return reason;
  if (problem.keys.max_length <= 32) return "half tiles of keys are faster";
  if (longer_than<64>(problem) == nullptr || problem.has(kDropout)) return nullptr;
  const int64_t tiles =
      int64_t{problem.batch} * problem.heads * ceil_div(problem.queries.max_length, 64);
  return tiles <= problem.multiprocessors ? longer_than<512>(problem) : "the tiles fill the card";
}

}  // namespace

KernelTable<ForwardProblem> forward_kernels() {
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"sm80_decode", kSm80Needs, SplitDecode::decline_unpaged, SplitDecode::workspace_size,
       SplitDecode::launch},
#endif
#if FASTATTN_HAS_SM90
      Sm90ChainedForwards::kernel<ChainedShort64, decline_short_chain>("sm90_d64_short_chain"),
      Sm90ChainedForwards::kernel<ChainedMedium64, decline_medium_chain>("sm90_d64_medium_chain"),
      Sm90Forwards::kernel<ForwardSm90Short64, longer_than<64>>("sm90_d64_short"),
      Sm90Forwards::kernel<ForwardSm90Medium64, suits_large_tiles>("sm90_d64_medium"),
      Sm90Forwards::kernel<ForwardSm90Long64>("sm90_d64"),
      Sm90Forwards::kernel<ForwardSm90Bias64>("sm90_d64_bias"),
      Sm90Forwards::kernel<ForwardSm90Full64>("sm90_d64_full"),
      Sm90Forwards::kernel<ForwardSm90Short128, gains_from_small_tiles>("sm90_d128_short"),
      Sm90Forwards::kernel<ForwardSm90Long128>("sm90_d128"),
      Sm90Forwards::kernel<ForwardSm90Long192By128, fills_large_tiles>("sm90_d192_v128"),
      Sm90Forwards::kernel<ForwardSm90Long192, fills_large_tiles>("sm90_d192"),
      Sm90Forwards::kernel<ForwardSm90Long256, fills_large_tiles>("sm90_d256"),
      Sm90Forwards::kernel<Copied<ForwardSm90Full64>, has_pages>("sm90_d64_paged"),
      Sm90Forwards::kernel<Copied<ForwardSm90Long128>, has_pages>("sm90_d128_paged"),
      Sm90Forwards::kernel<Copied<ForwardSm90Long256>, has_pages>("sm90_d256_paged"),
      Tuned<ForwardProblem, kSm90Needs, WideForward>::kernel<ForwardSm90Latent, decline_latent>(
          "sm90_latent"),
      Tuned<ForwardProblem, kSm90Needs, WideForward>::kernel<ForwardSm90Wide>("sm90_wide"),
#endif
#if FASTATTN_HAS_CUDA
      Sm80Forwards::kernel<ForwardSm80Dim64>("sm80_d64"),
      Sm80Forwards::kernel<ForwardSm80Dim128>("sm80_d128"),
      Sm80Forwards::kernel<ForwardSm80Dim256>("sm80_d256"),
      Tuned<ForwardProblem, kSm80Needs, WideForward>::kernel<ForwardSm80Wide>("sm80_wide"),
      fp32::kernel<fp32::Forward<64>>("sm80_fp32_d64"),
      fp32::kernel<fp32::Forward<128>>("sm80_fp32_d128"),
      fp32::kernel<fp32::Forward<256>>("sm80_fp32_d256"),
#if FASTATTN_HAS_SM90
      repacked<ForwardProblem, forward_kernels, kSm90Needs>(),
#endif
      repacked<ForwardProblem, forward_kernels, kSm80Needs>(),
      GeneralForward::kernel("general", kGeneralNeeds),
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<ForwardProblem> paged_kernels() {
#if FASTATTN_HAS_CUDA
  using Sm90 = Prefill<kSm90Needs>;
  using Sm80 = Prefill<kSm80Needs>;
#endif
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      // First, or the next ones would take the float32 forward kernels for their own.
      {"sm80_fp32_paged", kSm80Needs, fp32::Paged::decline, fp32::Paged::workspace_size,
       fp32::Paged::launch},
      {"sm90_wide", kSm90Needs, Sm90::decline_narrow, Sm90::workspace_size, Sm90::launch},
      {"sm80_wide", kSm80Needs, Sm80::decline_narrow, Sm80::workspace_size, Sm80::launch},
      {"sm80_decode", kSm80Needs, SplitDecode::decline_paged, SplitDecode::workspace_size,
       SplitDecode::launch},
      {"sm80_decode", kSm80Needs, decline_decode, decode_workspace, launch_decode},
      {"sm90_prefill", kSm90Needs, Sm90::decline, Sm90::workspace_size, Sm90::launch},
      {"sm80_prefill", kSm80Needs, Sm80::decline, Sm80::workspace_size, Sm80::launch},
#if FASTATTN_HAS_SM90
      repacked<ForwardProblem, paged_kernels, kSm90Needs>(),
#endif
      repacked<ForwardProblem, paged_kernels, kSm80Needs>(),
      {"general", kGeneralNeeds, nullptr, forward_general_workspace, paged_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  static constexpr Kernel<BackwardProblem> kTable[] = {
#if FASTATTN_HAS_SM90
      Sm90Backwards::kernel<BackwardSm90Short64, longer_than<64>>("sm90_d64_short"),
      Sm90Backwards::kernel<SelfContained<BackwardSm90Long64>, decline_self_contained>(
          "sm90_d64_self_contained"),
      Sm90Backwards::kernel<PerSequence<BackwardSm90Long64>,
                            has_many_short_sequences<PerSequence<BackwardSm90Long64>>>(
          "sm90_d64_per_sequence"),
      Sm90Backwards::kernel<BackwardSm90Short64, gains_from_small_tiles>("sm90_d64_short"),
      Sm90Backwards::kernel<BackwardSm90Long64>("sm90_d64"),
      Sm90Backwards::kernel<BackwardSm90Bias64>("sm90_d64_bias"),
      Sm90Backwards::kernel<BackwardSm90Short64>("sm90_d64_short"),
      Sm90Backwards::kernel<PerSequence<BackwardSm90Long128>,
                            has_many_short_sequences<PerSequence<BackwardSm90Long128>>>(
          "sm90_d128_per_sequence"),
      Sm90Backwards::kernel<BackwardSm90Long128>("sm90_d128"),
      Sm90Backwards::kernel<BackwardSm90Long192By128>("sm90_d192_v128"),
      Sm90Backwards::kernel<BackwardSm90Long192>("sm90_d192"),
      Sm90Backwards::kernel<BackwardSm90Long256>("sm90_d256"),
      Tuned<BackwardProblem, kSm90Needs, WideBackward>::kernel<BackwardSm90Wide>("sm90_wide"),
#endif
#if FASTATTN_HAS_CUDA
      Sm80Backwards::kernel<BackwardSm80Dim64>("sm80_d64"),
      Sm80Backwards::kernel<BackwardSm80Dim128>("sm80_d128"),
      Sm80Backwards::kernel<BackwardSm80Dim256>("sm80_d256"),
      Tuned<BackwardProblem, kSm80Needs, WideBackward>::kernel<BackwardSm80Wide>("sm80_wide"),
      fp32::kernel<fp32::Backward<64>>("sm80_fp32_d64"),
      fp32::kernel<fp32::Backward<128>>("sm80_fp32_d128"),
#if FASTATTN_HAS_SM90
      fp32::kernel<fp32::Backward<256, true>>("sm90_fp32_d256", kSm90Needs),
#endif
      fp32::kernel<fp32::Backward<256>>("sm80_fp32_d256"),
#if FASTATTN_HAS_SM90
      repacked<BackwardProblem, backward_kernels, kSm90Needs>(),
#endif
      repacked<BackwardProblem, backward_kernels, kSm80Needs>(),
      GeneralBackward::kernel("general", kGeneralNeeds),
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

KernelTable<DropoutMaskProblem> dropout_mask_kernels() {
  static constexpr Kernel<DropoutMaskProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"general", kGeneralNeeds, nullptr, nullptr, dropout_mask_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, dropout_mask_cpu},
  };
  return kTable;
}

}  // namespace fastattn::attention
