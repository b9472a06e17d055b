#include "kernels/attention/launch/sm90.cuh"

template struct fastattn::attention::Sm90Forward<fastattn::attention::ForwardSm90Bias64>;
