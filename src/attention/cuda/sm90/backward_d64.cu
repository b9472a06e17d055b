// Backward's instances for heads of up to 64.
#include "attention/cuda/sm90/backward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Backward<BackwardSm90Short64>;
template struct Sm90Backward<PerSequence<BackwardSm90Long64>>;
template struct Sm90Backward<SelfContained<BackwardSm90Long64>>;
template struct Sm90Backward<BackwardSm90Long64>;
template struct Sm90Backward<BackwardSm90Bias64>;

}  // namespace fastattn::attention
