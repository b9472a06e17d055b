// Forward's instances for heads of up to 64.
#include "attention/cuda/sm90/forward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Forward<ForwardSm90Short64>;
template struct Sm90Forward<ForwardSm90Medium64>;
template struct Sm90Forward<ForwardSm90Long64>;
template struct Sm90Forward<ForwardSm90Bias64>;
template struct Sm90Forward<ForwardSm90Full64>;

}  // namespace fastattn::attention
