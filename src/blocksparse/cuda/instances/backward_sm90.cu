#include "kernels/attention/launch/sm90.cuh"

namespace fastattn::attention {

template struct Sm90Backward<Gathered<BackwardSm90Long64>>;
template struct Sm90Backward<Gathered<BackwardSm90Short64>>;
template struct Sm90Backward<Gathered<BackwardSm90Long128>>;

}  // namespace fastattn::attention
