// The GPU kernels' entries in the kernel tables.
#pragma once

#include <cstdint>

#include "attention/cuda/common/bias_copy.h"
#include "attention/cuda/common/unseen_keys.h"
#include "attention/cuda/shapes.h"
#include "attention/problem.h"
#include "core/kernel_table.h"
#include "core/launch.h"

namespace fastattn::attention {

// Each is instantiated for its shapes in the folder of its architecture.
template <class Shape>
struct Sm90Forward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm90ChainedForward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm90Backward {
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm80Forward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm80Backward {
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

// These two are instantiated in wide/.
template <class Shape>
struct WideForward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct WideBackward {
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

uint64_t forward_general_workspace(const ForwardProblem& problem);
void forward_general(const ForwardProblem& problem, const Launch& launch);
uint64_t backward_general_workspace(const BackwardProblem& problem);
void backward_general(const BackwardProblem& problem, const Launch& launch);
void dropout_mask_general(const DropoutMaskProblem& problem, const Launch& launch);

using GeneralForward = WithSeenKeys<ForwardProblem, forward_general_workspace, forward_general>;
using GeneralBackward = WithSeenKeys<BackwardProblem, backward_general_workspace, backward_general>;

// Which problems the tuned kernels take. Each function gives a reason to decline, or null.

// From the plan alone: a kernel for heads of `dim` serves the sizes above the power of two below
// that, or all wide heads.
const char* decline_plan(const ForwardProblem& problem, int dim, int value_dim = kMaxValueDim);

// What a kernel reads and writes through tensor maps.
enum class Tma : uint8_t { kNothing, kQueries, kAll };

bool are_keys_mappable(const ForwardProblem& problem);
const char* decline_tensors(const ForwardProblem& problem, Tma tma);
const char* decline_tensors(const BackwardProblem& problem, Tma tma);

// A tuned kernel's entry in a kernel table.

template <class Problem, Capabilities kNeeds, template <class> class Entry>
struct Tuned {
  // kUnsuited may give a reason to leave a problem that the kernel could take to a later one.
  template <class Shape, auto kUnsuited = nullptr>
  static constexpr Kernel<Problem> kernel(const char* name) {
    const auto decline = [](const Problem& problem) -> const char* {
      const char* reason = decline_plan(problem, Shape::kDim, kValueDimOf<Shape>);
      if (reason == nullptr && !instance_for<Shape>(problem))
        return "the kernel is for other features";
      if (reason == nullptr) reason = decline_tensors(problem, kTmaOf<Shape>);
      if constexpr (!std::is_null_pointer_v<decltype(kUnsuited)>) {
        if (reason == nullptr) reason = kUnsuited(problem);
      }
      return reason;
    };
    using Inner =
        std::conditional_t<kStagesBias<Shape>, WithBiasCopy<Problem, Entry<Shape>>, Entry<Shape>>;
    using Own =
        WithSeenKeys<Problem, Inner::workspace_size, Inner::launch, skips_unseen_keys<Shape>>;
    const auto workspace_size = [](const Problem& problem) -> uint64_t {
      if (decline_plan(problem, Shape::kDim, kValueDimOf<Shape>) != nullptr) return 0;
      return Own::workspace_size(problem);
    };
    return {name, kNeeds, decline, workspace_size, Own::launch};
  }

 private:
  template <class Shape>
  static constexpr Tma kTmaOf = !kNeeds.has(kTma) || Shape::kDim > kNarrowDim ? Tma::kNothing
                                : Shape::kCopiesKeys                          ? Tma::kQueries
                                                                              : Tma::kAll;

  template <class Shape>
  static constexpr bool kStagesBias =
      kTmaOf<Shape> == Tma::kAll && (Shape::kInstances.back() & kChunkedBias) != 0 &&
      (Shape::kDim <= 128 || std::is_same_v<Problem, ForwardProblem>);

  // A tile must lie within one block of keys. The pass that recomputes dS for dbias skips none.
  template <class Shape>
  static bool skips_unseen_keys(const Problem& p) {
    if constexpr (std::is_same_v<Problem, BackwardProblem>) {
      if (p.dbias.data != nullptr) return false;
    }
    return kHasMaps<Shape> && p.block_mask.keys % Shape::kKeys == 0 &&
           has_tile_map(p, {Shape::kQueries, Shape::kKeys});
  }
};

using Sm90Forwards = Tuned<ForwardProblem, kSm90Needs, Sm90Forward>;
using Sm90ChainedForwards = Tuned<ForwardProblem, kSm90Needs, Sm90ChainedForward>;
using Sm80Forwards = Tuned<ForwardProblem, kSm80Needs, Sm80Forward>;
using Sm90Backwards = Tuned<BackwardProblem, kSm90Needs, Sm90Backward>;
using Sm80Backwards = Tuned<BackwardProblem, kSm80Needs, Sm80Backward>;

}  // namespace fastattn::attention
