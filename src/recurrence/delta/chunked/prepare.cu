// The part of each chunk that does not depend on the state: Z, P and the factors, and under a decay
// per channel the tiles. See passes.h for the names.
#include "recurrence/delta/chunked/chunk.cuh"

namespace fastattn::recurrence::delta {
namespace {

constexpr int kThreads = 32 * kSide;

// Operands are divided by the norms of q and k. Beyond this, float16 would lose their digits.
constexpr float kMostHalfNorm = 128;
constexpr float kLeastLog2 = -150;  // its power is 0 in float32

// The likeness of a chunk's keys is the sum of the squares of L . diag(beta). Up to these limits,
// single pieces give errors of about 6e-3 at most in bfloat16. With one key they give 4e-2, and
// 1e-1 with beta = 1.9.
//
// A given state or gradient may be far larger than what tokens write. The few tokens next to it
// then outweigh all others in dbeta and dlog_decay, and their errors have nothing to average with.
__device__ __forceinline__ bool is_fine(const Params& params, const Place& place, float likeness) {
  constexpr float kMostForward = 6, kMostBackward = 3;
  constexpr int kFew = 8;
  const DeltaBackwardProblem& p = params.problem;
  if (params.saved == nullptr) return likeness > kMostForward;
  return likeness > kMostBackward || (place.before == 0 && p.in.data != nullptr) ||
         (place.left < kTokens + kFew && p.dout.data != nullptr);
}

// A warp's row of blocks, by their distance from the diagonal.
using BlockRow = Square[kSide];

struct Products {
  BlockRow keys, queries;  // L and P
  float query_squares[2], key_squares[2];
};

template <class T, bool kPerChannel>
struct Shared {
  struct Given {
    cuda::Tile<T, kTokens, kWide> q, k;
  };
  // What each warp shows the others of 16 channels, in turn in two places.
  struct Shown {
    uint4 writers[2][2][kSide][32];  // also by piece
    float4 totals[2][kSide][4];
  };
  struct Solving {
    Triangle system[2];  // -beta L, and on the diagonal -beta Z, by piece
    alignas(16) float diagonals[kSide][16][20];
  };

  union {
    std::conditional_t<kPerChannel, Shown, Given> front;
    Solving back;
  };
  Gauges gauges;
  alignas(16) float beta[kTokens];
  float likeness[kSide];
};

struct Task {
  const Params& params;
  Place place;
  int head, key_head;
  int row;  // the warp's
  int64_t chunk;

  __device__ __forceinline__ void report_growth() const {
    atomicMin(&params.growing_heads[place.sequence], head);
  }
};

// One warp does it, with two tokens a lane.
template <class T, bool kPerChannel>
__device__ __forceinline__ void read_gates(Shared<T, kPerChannel>& shared, const Task& task) {
  const DeltaProblem& p = task.params.problem;
  cuda::AnyElement beta[2], log_decay[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = 2 * cuda::lane_index() + i;
    const bool exists = token < task.place.length;
    beta[i] = {p.beta.data, p.beta_dtype, task.place.offset(p.beta, token, task.head), exists};
    log_decay[i] = {p.log_decay.data, p.decay_dtype,
                    task.place.offset(p.log_decay, token, task.head),
                    exists && p.decay == Decay::kPerHead};
  }
  float whole[2], fraction[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    shared.beta[2 * cuda::lane_index() + i] = beta[i].get(p.beta_dtype);
    const float given = log_decay[i].get(p.decay_dtype);
    if (given > 0) task.report_growth();
    const float log2 = given * cuda::kLog2E < kLeastLog2 ? kLeastLog2 : given * cuda::kLog2E;
    whole[i] = rintf(log2), fraction[i] = log2 - whole[i];
  }
  const auto add_up = [](float* sums, const float (&own)[2]) {
    const float first = cuda::lanes_before_sum(own[0] + own[1]) + own[0];
    reinterpret_cast<float2*>(sums)[cuda::lane_index()] = {first, first + own[1]};
  };
  add_up(shared.gauges.whole, whole);
  add_up(shared.gauges.fraction, fraction);
}

// Under a decay per head these are plain products of the inputs.
template <class T>
__device__ __forceinline__ Products head_products(Shared<T, false>& shared, const Task& task) {
  const DeltaProblem& p = task.params.problem;
  auto& [q, k] = shared.front;
  const auto given = [&](const Rows& rows) {
    return cuda::GlobalTile<const T>{task.place.row<T>(rows, 0, task.key_head), rows.token_stride,
                                     task.place.length, p.key_size};
  };
  cuda::load_tile_async<kThreads>(q, given(p.q));
  cuda::load_tile_async<kThreads>(k, given(p.k));
  if (task.row == 0) read_gates(shared, task);
  cuda::finish_copies();

  constexpr cuda::Sum kAlong = cuda::Sum::kAlongRows;
  Products products{};
  Square query_squares{};
  // Each row has its own loop, without a branch for each block.
#pragma unroll
  for (int row = 0; row < kSide; ++row) {
#pragma unroll 1
    for (int key = 0; row == task.row && key < task.params.width; key += 16) {
      const Block queries = cuda::load_left<kAlong>(shared.front.q, 16 * row, key);
      const Block keys = cuda::load_left<kAlong>(shared.front.k, 16 * row, key);
      add_product<T>(query_squares.x, queries, queries);
#pragma unroll
      for (int apart = 0; apart <= row; ++apart) {
        const Block earlier = cuda::load_right<kAlong>(shared.front.k, 16 * (row - apart), key);
        add_pieces<T>(products.keys[apart].x, keys, earlier);
        add_pieces<T>(products.queries[apart].x, queries, earlier);
      }
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    products.query_squares[half] = diagonal_entry(query_squares, half);
    products.key_squares[half] = diagonal_entry(products.keys[0], half);
  }
  return products;
}

// The products among a warp's own tokens under a decay per channel.
struct OwnProducts {
  // Of each level, 8 x 8 entries of L and of P: for the first eight tokens and the last eight, or
  // at the last level between them.
  float levels[kLevels][2][4];
  float query_squares[2], key_squares[2], diagonal[2];

  // Takes the groups through all levels.
  template <class T, bool kFine>
  __device__ __forceinline__ void add(const Square& q, const Square& k, Groups& groups) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = cuda::half_of(i);
      query_squares[half] = fmaf(q.x[i], q.x[i], query_squares[half]);
      key_squares[half] = fmaf(k.x[i], k.x[i], key_squares[half]);
      diagonal[half] = fmaf(q.x[i], k.x[i], diagonal[half]);
    }
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const Square to_middle = groups.join(level);
      Block queries[2], keys[2];
      put_pieces(rounded_to<T, kFine>(times(q, to_middle)),
                 [&](int piece, const Block& block) { queries[piece] = block; });
      put_pieces(rounded_to<T, kFine>(times(k, to_middle)),
                 [&](int piece, const Block& block) { keys[piece] = block; });
#pragma unroll
      for (int n = 0; n < (kFine ? 6 : 2); ++n) {
        const int half = n % 2, term = n / 2;  // high . high, high . low, low . high
        if (level == 3 && half == 0) continue;
        const uint32_t *a = &keys[term / 2].x[half], *b = &queries[term / 2].x[half];
        const uint32_t* earlier = &keys[term % 2].x[level == 3 ? 0 : half];
        const uint32_t right[2] = {earlier[0], earlier[2]};
        cuda::mma<T>(levels[level][half], {{a[0], b[0], a[2], b[2]}}, right);
      }
    }
  }

  __device__ __forceinline__ void collect(Products& products) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      products.query_squares[half] = cuda::lanes_sum<4>(query_squares[half]);
      products.key_squares[half] = cuda::lanes_sum<4>(key_squares[half]);
      const float own = cuda::lanes_sum<4>(diagonal[half]);
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        float key = 0, query = own;
#pragma unroll
        for (int level = 0; level < kLevels - 1; ++level) {
          if ((cuda::lane_row() ^ (cuda::lane_column() + e)) >> level == 1)
            key = levels[level][half][e], query = levels[level][half][2 + e];
        }
        products.keys[0].x[6 * half + e] = key, products.queries[0].x[6 * half + e] = query;
      }
    }
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      products.keys[0].x[2 + e] = levels[3][1][e];
      products.queries[0].x[2 + e] = levels[3][1][2 + e];
    }
  }
};

// A warp's 16 channels from `key`, on their way from global memory.
template <class T>
struct Channels {
  uint2 q[2]{}, k[2]{};
  LogDecays<T> log_decays;

  __device__ __forceinline__ Channels(const Task& task, int key)
      : log_decays(task.params.problem, task.place, task.head, task.row,
                   key + 2 * cuda::lane_column()) {
    const DeltaProblem& p = task.params.problem;
    const int channel = key + 2 * cuda::lane_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = row_token(task.row, 2 * half);
      if (token >= task.place.length || channel >= p.key_size) continue;
      q[half] =
          *reinterpret_cast<const uint2*>(task.place.row<T>(p.q, token, task.key_head) + channel);
      k[half] =
          *reinterpret_cast<const uint2*>(task.place.row<T>(p.k, token, task.key_head) + channel);
    }
  }
};

// With the channels back in their order.
template <class T, bool kFine>
__device__ __forceinline__ void store_decayed(const Task& task, Decayed tile, int key,
                                              const Square& square) {
  const int quad = cuda::lane_index() % 4, index = (task.row * task.params.width + key) / 16;
  put_pieces(rounded_to<T, kFine>(square), [&](int piece, const Block& block) {
    StoredBlock& to = task.params.decayed_of(task.chunk, piece, tile)[index];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t* row = &to.words[quad / 2 * 2 + half][4 * cuda::lane_row()];
      reinterpret_cast<uint2*>(row)[quad % 2] = {block.x[half], block.x[2 + half]};
    }
  });
}

// For each 16 channels:
//
//   load (n + 1)   own tokens   show keys and total   wait: all warps   earlier tokens   store
//   tiles
//
// A warp shows its keys decayed to its last token. Another meets them with its own rows decayed
// from there, and so goes back block by block to the chunk's start.
template <class T, bool kFine>
__device__ __forceinline__ Products channel_products(Shared<T, true>& shared, const Task& task) {
  const int lane = cuda::lane_index();
  Products products{};
  OwnProducts own{};
  float highest = 0;
  Channels<T> next(task, 0);
  if (!kFine && task.row == 0) read_gates(shared, task);
#pragma unroll 1
  for (int key = 0; key < task.params.width; key += 16) {
    const Square q = widened<T>(of_rows(next.q[0], next.q[1]));
    const Square k = widened<T>(of_rows(next.k[0], next.k[1]));
    const Square log_decays = next.log_decays.get(task.params.problem);
    next = Channels<T>(task, key + 16);
#pragma unroll
    for (const float x : log_decays.x) highest = fmaxf(highest, x);
    Groups groups(log_decays);
    own.add<T, kFine>(q, k, groups);

    Square queries = times(q, groups.before), keys = times(k, groups.before);
    Square written = times(k, groups.after), total = groups.total;
    auto& writers = shared.front.writers[key / 16 % 2];
    auto& totals = shared.front.totals[key / 16 % 2];
    put_pieces(rounded_to<T, kFine>(written), [&](int piece, const Block& block) {
      writers[piece][task.row][lane] = words_of(cuda::across_first(block));
    });
    if (lane < 4) totals[task.row][lane] = row_of_four(total, 0);
    __syncthreads();
#pragma unroll
    for (int apart = 1; apart < kSide; ++apart) {
      const int other = apart <= task.row ? task.row - apart : apart;
      const Square theirs = in_every_row(totals[other][lane % 4]);
      total = times(total, theirs);
      if (apart <= task.row) {
        const auto earlier =
            pieces<kFine>([&](int piece) { return block_of(writers[piece][other][lane]); });
        add_pieces<T>(products.keys[apart].x, rounded_to<T, kFine>(keys), earlier);
        add_pieces<T>(products.queries[apart].x, rounded_to<T, kFine>(queries), earlier);
        keys = times(keys, theirs), queries = times(queries, theirs);
      } else {
        written = times(written, theirs);
      }
    }
    store_decayed<T, kFine>(task, kQueries, key, queries);
    store_decayed<T, kFine>(task, kKeys, key, keys);
    store_decayed<T, kFine>(task, kWritten, key, written);
    auto* to = reinterpret_cast<float4*>(&task.params.prepared[task.chunk].factors.total[key]);
    if (task.row == 0 && lane < 4) to[lane] = row_of_four(total, 0);
  }
  if (highest > 0) task.report_growth();
  own.collect(products);
  return products;
}

// Makes L and P of the raw products, and gives the keys' likeness. The block calls it. After
// it, nothing reads shared.front.
template <class T, bool kPerChannel>
__device__ __forceinline__ float weigh(Products& products, Shared<T, kPerChannel>& shared,
                                       const Task& task) {
  const DeltaProblem& p = task.params.problem;
  float query[2], key[2], likeness = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    query[half] = p.normalize ? rsqrtf(products.query_squares[half] + kNormEpsilon) : 1;
    key[half] = p.normalize ? rsqrtf(products.key_squares[half] + kNormEpsilon) : 1;
    const int token = row_token(task.row, 2 * half);
    if (cuda::lane_column() == 0)
      shared.gauges.query[token] = query[half], shared.gauges.key[token] = key[half];
    if (std::is_same_v<T, cuda::Half> && fminf(query[half], key[half]) < 1 / kMostHalfNorm)
      task.params.overflows[task.place.sequence * p.heads + task.head] = true;
    query[half] *= p.scale;
  }
  __syncthreads();
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > task.row) break;
    const Square weights = pair_weights<kPerChannel>(shared.gauges, task.row, apart);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& entry = products.keys[apart].x[i];
      entry = apart == 0 && is_diagonal(i) ? 0 : entry * weights.x[i] * key[cuda::half_of(i)];
      products.queries[apart].x[i] *= weights.x[i] * query[cuda::half_of(i)];
      const float erased = entry * shared.beta[column_token(task.row - apart, i)];
      likeness = fmaf(erased, erased, likeness);
    }
  }
  likeness = cuda::lanes_sum(likeness);
  if (cuda::lane_index() == 0) shared.likeness[task.row] = likeness;
  __syncthreads();
  const auto& all = shared.likeness;
  return all[0] + all[1] + all[2] + all[3];
}

template <class T, bool kPerChannel>
__device__ __forceinline__ void store_factors(const Shared<T, kPerChannel>& shared,
                                              const Task& task, bool fine) {
  Prepared& prepared = task.params.prepared[task.chunk];
  const Gauges& gauges = shared.gauges;
  const float whole = gauges.whole[kTokens - 1], fraction = gauges.fraction[kTokens - 1];
  const int t = thread_index();
  if (!kPerChannel) prepared.factors.total[t] = cuda::fast_exp2(whole + fraction);
  if (t == 0) prepared.factors.fine = fine ? 1 : 0;
  if (t < kTokens) {
    const float before = cuda::fast_exp2(gauges.whole[t] + gauges.fraction[t]);
    const float after =
        cuda::fast_exp2((whole - gauges.whole[t]) + (fraction - gauges.fraction[t]));
    prepared.factors.query[t] = task.params.problem.scale * gauges.query[t] * before;
    prepared.factors.key[t] = gauges.key[t] * before;
    prepared.factors.written[t] = gauges.key[t] * after;
    prepared.factors.beta[t] = shared.beta[t];
  } else if (task.params.saved != nullptr) {
    static_assert(sizeof(Gauges) == 16 * (kThreads - kTokens));
    reinterpret_cast<float4*>(&prepared.gauges)[t - kTokens] =
        reinterpret_cast<const float4*>(&gauges)[t - kTokens];
  }
}

// Z of a block on the diagonal, by forward substitution in float32 with a lane for each column.
__device__ __forceinline__ Square solve_block(const Square& block, const float* beta,
                                              float (&scratch)[16][20]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) scratch[row_token(0, i)][column_token(0, i)] = block.x[i];
  __syncwarp();
  const int column = cuda::lane_index() % 16;
  float z[16], erased[16];
#pragma unroll
  for (int t = 0; t < 16; ++t) {
    z[t] = scratch[t][column];
#pragma unroll
    for (int first = 0; first < t; first += 4) {
      const float4 four = *reinterpret_cast<const float4*>(&scratch[t][first]);
      const float row[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int j = first; j < first + 4; ++j) {
        if (j > 0 && j < t) z[t] = fmaf(row[j - first], erased[j], z[t]);
      }
    }
    erased[t] = -beta[t] * z[t];
  }
  __syncwarp();
#pragma unroll
  for (int t = 0; t < 16; ++t) {
    if (cuda::lane_index() < 16) scratch[t][column] = z[t];
  }
  __syncwarp();
  Square result;
#pragma unroll
  for (int i = 0; i < 8; ++i) result.x[i] = scratch[row_token(0, i)][column_token(0, i)];
  return result;
}

// Turns L into Z, which is L - Z . (beta L). So a warp's blocks follow from its own nearer the
// diagonal, and from the others' L and diagonal blocks. The products always have two pieces.
template <class T, bool kPerChannel>
__device__ __forceinline__ void solve(BlockRow& blocks, Shared<T, kPerChannel>& shared,
                                      const Task& task, bool fine) {
  auto& [system, diagonals] = shared.back;
  const int row = task.row;
  blocks[0] = solve_block(blocks[0], &shared.beta[16 * row], diagonals[row]);
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > row) break;
    Square erased = blocks[apart];
    erased.scale_rows({-shared.beta[row_token(row, 0)], -shared.beta[row_token(row, 2)]});
    store_entries<T>(system, row, row - apart, erased, true);
  }
  __syncthreads();
  const auto right = [&](int from, int to) {
    const int index = Triangle::index(row - from, row - to);
    return pieces<true>(
        [&](int piece) { return as_right(shared.back.system[piece].blocks[index]); });
  };
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > row) break;
    Square& block = blocks[apart];
    if (apart > 0) add_pieces<T>(block.x, finely_rounded<T>(block), right(apart, apart));
    const FineBlock solved = finely_rounded<T>(block);
    put_pieces(solved, [&](int piece, const Block& part) {
      Triangle& z = task.params.prepared[task.chunk].z[piece];
      if (piece == 0 || fine) store_block(z.blocks[Triangle::index(row, row - apart)], part);
    });
#pragma unroll
    for (int further = apart + 1; further < kSide; ++further) {
      if (further <= row) add_pieces<T>(blocks[further].x, solved, right(apart, further));
    }
  }
}

template <class T, bool kPerChannel>
__global__ void __launch_bounds__(kThreads, kPerChannel ? 3 : 5)
    delta_prepare_kernel(const __grid_constant__ Params params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kPerChannel>>();
  const DeltaProblem& p = params.problem;
  const int block = static_cast<int>(blockIdx.x), head = block % p.heads, unit = block / p.heads;
  const Place place = params.stretch == Stretch::kLead
                          ? chunk_at(params.division, unit / params.lead, unit % params.lead)
                          : find_chunk(params.division, unit);
  const bool is_rest = params.stretch == Stretch::kRest;
  // So that this kernel's end implies the end of the lead's sweep.
  if (is_rest && blockIdx.x + 1 == gridDim.x) cuda::wait_for_previous_kernel();
  if (place.length <= 0 || (is_rest && place.before < params.lead * kTokens)) return;
  const int chunk =
      (first_unit(params.division, place.sequence) + place.before / kTokens) * p.heads + head;
  // Later rows have more blocks, so the rows go round the multiprocessor's schedulers.
  const Task task{
      params, place, head, head / p.group(), (cuda::warp_index() + block + block / kSide) % kSide,
      chunk};

  Products products;
  if constexpr (kPerChannel) {
    prefetch_rows(p.q, 2, p.key_size, task.place, task.key_head);
    prefetch_rows(p.k, 2, p.key_size, task.place, task.key_head);
    prefetch_decays(p, task.place, head);
    products = channel_products<T, false>(shared, task);
  } else {
    products = head_products(shared, task);
  }
  const float likeness = weigh(products, shared, task);
  const bool fine = is_fine(params, task.place, likeness);
  if constexpr (kPerChannel) {
    if (fine) {
      products = channel_products<T, true>(shared, task);
      weigh(products, shared, task);
    }
  }
  store_factors(shared, task, fine);
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > task.row) break;
    store_entries<T>(params.prepared[chunk].p, task.row, task.row - apart, products.queries[apart],
                     fine);
  }
  solve(products.keys, shared, task, fine);
}

}  // namespace

void prepare(const Params& params, const Launch& launch) {
  const int64_t units = params.stretch == Stretch::kLead
                            ? int64_t{params.lead} * params.problem.batch.count
                            : params.units;
  with_chunk_kind(params.problem, [&](auto type, auto per_channel) {
    using T = decltype(type);
    constexpr bool kPerChannel = decltype(per_channel)::value;
    cuda::launch_kernel<delta_prepare_kernel<T, kPerChannel>>(
        {units * params.problem.heads, kThreads, sizeof(Shared<T, kPerChannel>),
         params.stretch == Stretch::kRest},
        launch.stream, params);
  });
}

}  // namespace fastattn::recurrence::delta
