// Weights as plain numbers of another type, for cuBLAS.
#include "cuda/ptx/chunk.cuh"
#include "cuda/runtime/launch.cuh"
#include "rwkv/cuda.h"
#include "shared/general_product.cuh"

namespace fastattn::rwkv {
namespace {

// A thread takes 8 neighbouring weights of each of kLines lines.
constexpr int kThreads = 128, kLines = 16;

// A line runs along the axis that is contiguous in the destination.
struct Params {
  StridedMatrix source, destination;
  int32_t lines, length;
  StridedMatrix line_scale, line_offset, own_scale, own_offset;
  bool chunked;  // the source is bytes in whole, aligned chunks
};

template <class T>
__global__ void __launch_bounds__(kThreads) expand_kernel(const __grid_constant__ Params p) {
  const uint32_t across = ceil_div(p.length, 8 * kThreads);
  const auto first_line = static_cast<int>(blockIdx.x / across * kLines),
             column = static_cast<int>((blockIdx.x % across * kThreads + threadIdx.x) * 8);
  if (column >= p.length) return;
  const bool quantized = p.source.dtype == FASTATTN_DTYPE_UINT8;
  const auto* bytes = static_cast<const uint8_t*>(p.source.data);
  const auto line_at = [&](int i) { return min(first_line + i, p.lines - 1); };
  const auto column_at = [&](int k) { return min(column + k, p.length - 1); };
  const auto store = [&](int line, const auto& value) {
    cuda::Chunk<T>::of(value).store(static_cast<T*>(p.destination.data) +
                                    p.destination.from(line, column).offset);
  };
  if (!quantized) {
#pragma unroll 1
    for (int line = first_line; line <= line_at(kLines - 1); ++line)
      store(line, [&](int k) { return element(p.source, line, column_at(k)); });
    return;
  }

  cuda::Chunk<uint8_t> chunks[kLines];
  if (p.chunked) {
#pragma unroll
    for (int i = 0; i < kLines; ++i)
      chunks[i].load(bytes + p.source.from(line_at(i), column).offset);
  }
  float scale[8], offset[8];
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    scale[k] = element(p.own_scale, column_at(k), 0);
    offset[k] = element(p.own_offset, column_at(k), 0);
  }
  const auto expand = [&](int line, const auto& byte) {
    const float line_scale = element(p.line_scale, line, 0),
                line_offset = element(p.line_offset, line, 0);
    // The float pattern 0x47000080 | Q << 8 is 32768.5 + Q.
    store(line, [&](int k) {
      return fmaf((__uint_as_float(byte(k) << 8 | 0x47000080) - 32768) * scale[k], line_scale,
                  offset[k] + line_offset);
    });
  };
  if (p.chunked) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      if (first_line + i < p.lines) expand(first_line + i, [&](int k) { return chunks[i].get(k); });
    }
  } else {
#pragma unroll 1
    for (int line = first_line; line <= line_at(kLines - 1); ++line) {
      expand(line,
             [&](int k) -> uint32_t { return bytes[p.source.from(line, column_at(k)).offset]; });
    }
  }
}

}  // namespace

void launch_expand(const Weight& w, const StridedMatrix& destination, void* stream) {
  Params p = is_input_major(w) ? Params{w.matrix.transposed(),
                                        destination.transposed(),
                                        w.outputs,
                                        w.inputs,
                                        w.rx,
                                        w.mx,
                                        w.ry,
                                        w.my,
                                        false}
                               : Params{w.matrix, destination, w.inputs, w.outputs, w.ry,
                                        w.my,     w.rx,        w.mx,     false};
  const auto spread = static_cast<uintptr_t>(p.source.offset | p.source.row_stride | p.length);
  p.chunked =
      p.source.column_stride == 1 && (reinterpret_cast<uintptr_t>(p.source.data) | spread) % 8 == 0;
  const int64_t blocks = int64_t{ceil_div(p.lines, kLines)} * ceil_div(p.length, 8 * kThreads);
  cuda::with_float_type(destination.dtype, [&]<class T>(T) {
    cuda::launch_kernel<expand_kernel<T>>({blocks, kThreads}, stream, p);
  });
}

}  // namespace fastattn::rwkv
