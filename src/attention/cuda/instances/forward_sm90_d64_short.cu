#include "attention/cuda/launch_sm90.cuh"

template struct fastattn::attention::Sm90Forward<fastattn::attention::ForwardSm90Short64>;
