#include "kernels/attention/launch/sm80.cuh"

template struct fastattn::attention::Sm80Backward<fastattn::attention::BackwardSm80Dim128>;
