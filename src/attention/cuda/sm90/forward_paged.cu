// Forward's instances that copy a cache's rows themselves.
#include "attention/cuda/sm90/forward_launch.cuh"

namespace fastattn::attention {

template struct Sm90Forward<Copied<ForwardSm90Full64>>;
template struct Sm90Forward<Copied<ForwardSm90Long128>>;
template struct Sm90Forward<Copied<ForwardSm90Long256>>;

}  // namespace fastattn::attention
