// The instances for heads of 192.
#include "attention/cuda/sm90/backward_launch.cuh"
#include "attention/cuda/sm90/forward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Forward<ForwardSm90Long192By128>;
template struct Sm90Forward<ForwardSm90Long192>;
template struct Sm90Backward<BackwardSm90Long192By128>;
template struct Sm90Backward<BackwardSm90Long192>;

}  // namespace fastattn::attention
