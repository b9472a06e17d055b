#include <bit>
#include <span>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/repack.h"

namespace fastattn::cuda {
namespace {

// A thread takes one piece of a packed row, for this many neighbouring tokens.
constexpr int kThreads = 256, kTokens = 4;

struct Job {
  Rows given;  // with strides in bytes, and the last from one access to the next
  uint4* packed;
  int32_t batch, tokens, heads, pieces;
  int32_t access_bytes, accesses;  // of a given row
  int64_t end_block;
};

struct Params {
  Job jobs[Copies::kMost];
};

template <class Access>
struct alignas(kPieceBytes) Piece {
  static constexpr int kCount = kPieceBytes / sizeof(Access);
  Access parts[kCount];
};

template <bool kPacks, class Access>
__device__ __forceinline__ void copy_pieces(const Job& job, uint64_t index) {
  constexpr int kCount = Piece<Access>::kCount;
  const auto take = [&](uint32_t extent) {
    const uint64_t value = index % extent;
    index /= extent;
    return static_cast<int>(value);
  };
  const int piece = take(job.pieces), head = take(job.heads);
  const int token = take(ceil_div(job.tokens, kTokens)) * kTokens;
  if (index >= static_cast<uint64_t>(job.batch)) return;
  const auto batch = static_cast<int>(index);
  const int tokens = job.tokens - token, accesses = job.accesses - piece * kCount;
  const int64_t across = int64_t{job.heads} * job.pieces;
  auto* const packed = reinterpret_cast<Piece<Access>*>(job.packed) +
                       (int64_t{batch} * job.tokens + token) * across + int64_t{head} * job.pieces +
                       piece;
  char* const first =
      job.given.row<char>(batch, token, head) + job.given.feature_stride * piece * kCount;
  const auto given = [&](int t, int i) -> Access& {
    return *reinterpret_cast<Access*>(first + t * job.given.token_stride +
                                      i * job.given.feature_stride);
  };

  Piece<Access> pieces[kTokens] = {};
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (!kPacks && t < tokens) pieces[t] = packed[t * across];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (kPacks && t < tokens && i < accesses) pieces[t].parts[i] = given(t, i);
    }
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (kPacks && t < tokens) packed[t * across] = pieces[t];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (!kPacks && t < tokens && i < accesses) given(t, i) = pieces[t].parts[i];
    }
  }
}

template <bool kPacks>
__global__ void __launch_bounds__(kThreads) repack_kernel(const __grid_constant__ Params params) {
  int own = 0;
  int64_t first_block = 0;
  while (blockIdx.x >= params.jobs[own].end_block) first_block = params.jobs[own++].end_block;
  const Job& job = params.jobs[own];
  const uint64_t index = grid_thread() - first_block * kThreads;
  if (job.access_bytes == 8) return copy_pieces<kPacks, uint2>(job, index);
  if (job.access_bytes == 4) return copy_pieces<kPacks, uint32_t>(job, index);
  copy_pieces<kPacks, uint16_t>(job, index);
}

// The most bytes, up to a piece, that every access to the rows can take at once.
int32_t access_bytes(const Rows& rows, const RowsShape& shape) {
  const int32_t bytes = element_bytes(shape.dtype);
  if (rows.feature_stride != 1) return bytes;
  const int64_t counts = rows.batch_stride | rows.token_stride | rows.head_stride | shape.features;
  const uint64_t bits = reinterpret_cast<uintptr_t>(rows.data) | (counts * bytes) | kPieceBytes;
  return 1 << std::countr_zero(bits);
}

template <bool kPacks>
void repack(std::span<const Copies::Copy> copies, void* stream) {
  Params params{};
  Job* job = params.jobs;
  int64_t blocks = 0;
  for (const auto& [rows, shape, packed] : copies) {
    const int32_t bytes = element_bytes(shape.dtype), access = access_bytes(rows, shape);
    const int32_t pieces = ceil_div(shape.features * bytes, kPieceBytes);
    blocks += ceil_div<int64_t>(
        int64_t{shape.batch} * ceil_div(shape.tokens, kTokens) * shape.heads * pieces, kThreads);
    *job++ = {{rows.data, rows.batch_stride * bytes, rows.token_stride * bytes,
               rows.head_stride * bytes, rows.feature_stride * access},
              static_cast<uint4*>(packed),
              shape.batch,
              shape.tokens,
              shape.heads,
              pieces,
              access,
              shape.features * bytes / access,
              blocks};
  }
  launch_kernel<repack_kernel<kPacks>>({blocks, kThreads}, stream, params);
}

}  // namespace

void Copies::replace(Rows& rows, const RowsShape& shape, bool is_output) {
  if (access_bytes(rows, shape) == kPieceBytes) return;
  const int64_t head = padded_features(shape.features, shape.dtype), token = head * shape.heads;
  const int64_t sequence = token * shape.tokens;
  void* const packed = cutter_.take<char>(sequence * shape.batch * element_bytes(shape.dtype));
  List& list = is_output ? outputs_ : inputs_;
  list.copies.at(list.count++) = {rows, shape, packed};
  rows = {packed, shape.batch > 1 ? sequence : 0, shape.tokens > 1 ? token : 0,
          shape.heads > 1 ? head : 0, 1};
}

void Copies::pack(void* stream) const {
  repack<true>({inputs_.copies.data(), inputs_.count}, stream);
}

void Copies::unpack(void* stream) const {
  repack<false>({outputs_.copies.data(), outputs_.count}, stream);
}

}  // namespace fastattn::cuda
