// Hopper's instances with gathered tiles.
#include "attention/cuda/sm90/backward_launch.cuh"
#include "attention/cuda/sm90/forward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Forward<Gathered<ForwardSm90Medium64>>;
template struct Sm90Forward<Gathered<ForwardSm90Short64>>;
template struct Sm90Forward<Gathered<ForwardSm90Long128>>;
template struct Sm90Backward<Gathered<BackwardSm90Long64>>;
template struct Sm90Backward<Gathered<BackwardSm90Short64>>;
template struct Sm90Backward<Gathered<BackwardSm90Long128>>;

}  // namespace fastattn::attention
