// Backward's instances for heads of 128 and 256.
#include "attention/cuda/sm90/backward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Backward<PerSequence<BackwardSm90Long128>>;
template struct Sm90Backward<BackwardSm90Long128>;
template struct Sm90Backward<BackwardSm90Long256>;

}  // namespace fastattn::attention
