#include "kernels/attention/launch/sm80.cuh"

template struct fastattn::attention::Sm80Forward<fastattn::attention::ForwardSm80Dim256>;
