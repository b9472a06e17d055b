// Backward's instances with gathered tiles.
#include "attention/cuda/sm80/launch.cuh"

namespace fastattn::attention {

template struct Sm80Backward<Gathered<BackwardSm80Dim64>>;
template struct Sm80Backward<Gathered<BackwardSm80Dim128>>;
template struct Sm80Backward<Gathered<BackwardSm80Dim256>>;

}  // namespace fastattn::attention
