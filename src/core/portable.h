// Helpers that host and device code share.
#pragma once

#ifdef __CUDACC__
#define FASTATTN_PORTABLE __host__ __device__ __forceinline__
#else
#define FASTATTN_PORTABLE inline
#endif

namespace fastattn {

template <class T>
FASTATTN_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
FASTATTN_PORTABLE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace fastattn
