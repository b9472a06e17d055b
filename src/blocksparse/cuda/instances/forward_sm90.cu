#include "kernels/attention/launch/sm90.cuh"

namespace fastattn::attention {

template struct Sm90Forward<Gathered<ForwardSm90Twin64>>;

template struct Sm90Forward<Gathered<ForwardSm90Short64>>;
template struct Sm90Forward<Gathered<ForwardSm90Long128>>;

}  // namespace fastattn::attention
