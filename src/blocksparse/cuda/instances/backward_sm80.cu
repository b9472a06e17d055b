#include "kernels/attention/launch/sm80.cuh"

namespace fastattn::attention {

template struct Sm80Backward<Gathered<BackwardSm80Dim64>>;
template struct Sm80Backward<Gathered<BackwardSm80Dim128>>;
template struct Sm80Backward<Gathered<BackwardSm80Dim256>>;

}  // namespace fastattn::attention
