// Forward's instances with gathered tiles.
#include "attention/cuda/sm80/launch.cuh"

namespace fastattn::attention {

template struct Sm80Forward<Gathered<ForwardSm80Dim64>>;
template struct Sm80Forward<Gathered<ForwardSm80Dim128>>;
template struct Sm80Forward<Gathered<ForwardSm80Dim256>>;

}  // namespace fastattn::attention
