#include "kernels/attention/launch/sm90.cuh"

template struct fastattn::attention::Sm90Backward<fastattn::attention::BackwardSm90Bias64>;
