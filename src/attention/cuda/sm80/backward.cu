// Backward's instances.
#include "attention/cuda/sm80/launch.cuh"

namespace fastattn::attention {

template struct Sm80Backward<BackwardSm80Dim64>;
template struct Sm80Backward<BackwardSm80Dim128>;
template struct Sm80Backward<BackwardSm80Dim256>;

}  // namespace fastattn::attention
