// Forward's instances for heads of 128 and 256.
#include "attention/cuda/sm90/forward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Forward<ForwardSm90Long128>;
template struct Sm90Forward<ForwardSm90Short128>;
template struct Sm90Forward<ForwardSm90Long256>;

}  // namespace fastattn::attention
