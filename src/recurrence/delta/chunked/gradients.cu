// The second half of a chunk's gradients: back through P, L, the decays and the normalisation.
//
// Each term of a result passes the decays from some token j, or from the state, to some reader t,
// or to the next state. So the gradient of ln d at token s is that of the state's terms, plus what
// the tokens before s wrote, less what they read. A term that is added and taken away again is made
// of the same rounded operands both times. And one that passes no decay never enters, since its
// rounding would swamp the gradient of a strong decay.
#include "recurrence/delta/chunked/value_sums.cuh"

namespace fastattn::recurrence::delta {
namespace {

// What each warp shows the others of its tokens, as [token, key].
struct HeadOperands {
  StoredBlock q[kSide][kTeams][kSquares], k[kSide][kTeams][kSquares];
};
// Likewise for one square, by piece: decayed from the warp's first token, and to its last.
struct ChannelOperands {
  StoredBlock blocks[2][kSide][kTeams][kDecayedTiles];
};

// One number for each channel of a square.
using Fours = float4[kSide][kTeams][4];

// Of a team's keys.
struct TokenSums {
  float query[kTokens], key[kTokens];  // q . dq and k . dk
  float state[kTokens], net[kTokens];  // the terms read from the state; all written less all read
};

struct Shared {
  union {
    Slab slabs[kSlabs];
    struct {
      Triangle dp[2], dl[2];  // without the diagonal, by piece, for the raw q and k
      union {
        HeadOperands head;
        ChannelOperands channel;
      };
    } late;
  };
  uint4 given[2][kSquares][kGradientThreads];  // each thread's q and k, by for_each_eight()
  Factors factors;
  Gauges gauges;
  float dp_diagonal[kTokens];
  Fours overlaps;  // by square
  Fours totals[2], state_terms, net_terms;
  TokenSums sums[kTeams];
};
static_assert(sizeof(Shared) <= kPortableSharedBytes);

// 0 for q, and 1 for k.
__device__ __forceinline__ Block given_block(const Shared& shared, int input, int square) {
  const auto row = [&](int half) {
    const uint4& both = shared.given[input][square / 2 * 2 + half][thread_index()];
    return reinterpret_cast<const uint2*>(&both)[square % 2];
  };
  return of_rows(row(0), row(1));
}

// Calls body(n, address, exists) for the thread's pieces n of eight keys: two squares of one row.
template <class T, class Body>
__device__ __forceinline__ void for_each_eight(const Share& share, const Rows& rows, int key_head,
                                               const Body& body) {
  const int token = row_token(share.row, 0), channel = share.channel(0);
  T* first = share.place.row<T>(rows, token, key_head) + channel;
#pragma unroll
  for (int n = 0; n < kSquares; ++n) {
    const int down = n % 2 * 8, across = n / 2 * 64;
    body(n, first + down * rows.token_stride + across,
         token + down < share.place.length && channel + across < share.params.problem.key_size);
  }
}

// Applies the factors, writes dbeta, and leaves the matrices and overlaps in shared memory.
template <class T, bool kPerChannel>
__device__ __forceinline__ void weigh(ValueSums& sums, Shared& shared, const Share& share) {
  const DeltaBackwardProblem& p = share.params.problem;
  const Factors& factors = shared.factors;
  const Gauges& gauges = shared.gauges;
  float query[2], key[2], written[2], own[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int t = row_token(share.row, 2 * half);
    const float beta = factors.beta[t], diagonal = diagonal_entry(sums.matrix[0], half);
    const float overlap = diagonal_entry(sums.overlap, half);
    query[half] = factors.query[t];
    key[half] = -beta * factors.key[t];
    written[half] = beta * factors.written[t];
    own[half] = share.team == 0 ? p.scale * gauges.query[t] : -beta * gauges.key[t];
    if (cuda::lane_column() != 0) continue;
    auto* four =
        reinterpret_cast<float*>(&shared.overlaps[share.row][share.team][cuda::lane_row() / 2]);
    four[2 * half + cuda::lane_row() % 2] = overlap;
    if (share.team == 0) {
      shared.dp_diagonal[t] = diagonal * own[half] * beta * gauges.key[t];
    } else if (t < share.place.length) {
      store_element(p.dbeta, p.beta_dtype, share.place.sequence, share.place.start + t, share.head,
                    0, diagonal);
    }
  }
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    sums.queries[square].scale_rows(query);
    sums.keys[square].scale_rows(key);
    sums.written[square].scale_rows(written);
  }
  __syncthreads();  // the slabs are free
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > share.row) break;
    const int column = share.row - apart;
    Square entries = pair_weights<kPerChannel>(gauges, share.row, apart);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int j = column_token(column, i);
      const float entry = sums.matrix[apart].x[i] * own[cuda::half_of(i)] * factors.beta[j];
      entries.x[i] = apart > 0 || j < row_token(share.row, i) ? entries.x[i] * entry : 0;
    }
    store_entries<T>(share.team == 0 ? shared.late.dp : shared.late.dl, share.row, column, entries,
                     share.fine);
  }
}

// Adds to the sums of the thread's two rows.
__device__ __forceinline__ void add_dots(float (&sums)[2], const Square& left, const Square& right,
                                         float sign = 1) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    sums[cuda::half_of(i)] = fmaf(sign * left.x[i], right.x[i], sums[cuda::half_of(i)]);
}

__device__ __forceinline__ void show_sums(float (&to)[kTokens], const float (&sums)[2], int row) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = cuda::lanes_sum<4>(sums[half]);
    if (cuda::lane_column() == 0) to[row_token(row, 2 * half)] = sum;
  }
}

// These two leave dq and dk in sums.queries and sums.keys, but for P's diagonal and the norms.

// A decay per head is in the matrices already.
template <class T>
__device__ __forceinline__ void meet_by_head(KeySums& sums, Shared& shared, const Share& share) {
  auto& [q, k] = shared.late.head;
  const int row = share.row, team = share.team;
  float state[2]{}, net[2]{};
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    const Block queries = given_block(shared, 0, square), keys = given_block(shared, 1, square);
    store_block(q[row][team][square], queries);
    store_block(k[row][team][square], keys);
    add_dots(state, widened<T>(queries), sums.queries[square]);
    add_dots(state, widened<T>(keys), sums.keys[square]);
  }
  __syncthreads();
#pragma unroll 1
  for (int piece = 0; piece < (share.fine ? 2 : 1); ++piece) {
    const Triangle &dp = shared.late.dp[piece], &dl = shared.late.dl[piece];
#pragma unroll 1
    for (int earlier = 0; earlier <= row; ++earlier) {
      const int index = Triangle::index(row, earlier);
      const Block of_p = as_left(dp.blocks[index]), of_l = as_left(dl.blocks[index]);
#pragma unroll
      for (int square = 0; square < kSquares; ++square) {
        const Block keys = as_right(k[earlier][team][square]);
        add_pieces<T>(sums.queries[square].x, of_p, keys);
        add_pieces<T>(sums.keys[square].x, of_l, keys);
      }
    }
#pragma unroll 1
    for (int later = row; later < kSide; ++later) {
      const int index = Triangle::index(later, row);
      const Block of_p = load_transposed(dp.blocks[index]),
                  of_l = load_transposed(dl.blocks[index]);
#pragma unroll
      for (int square = 0; square < kSquares; ++square) {
        add_pieces<T>(sums.written[square].x, of_p, as_right(q[later][team][square]));
        add_pieces<T>(sums.written[square].x, of_l, as_right(k[later][team][square]));
      }
    }
  }
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    const Square keys = widened<T>(given_block(shared, 1, square));
    add_dots(net, widened<T>(given_block(shared, 0, square)), sums.queries[square], -1);
    add_dots(net, keys, sums.keys[square], -1);
    add_dots(net, keys, sums.written[square]);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.keys[square].x[i] += sums.written[square].x[i];
  }
  show_sums(shared.sums[team].state, state, row);
  show_sums(shared.sums[team].net, net, row);
}

// One warp does it, after a barrier, with two tokens a lane.
__device__ __forceinline__ void store_head_decays(const Shared& shared, const Share& share) {
  const DeltaBackwardProblem& p = share.params.problem;
  const int lane = cuda::lane_index(), t = 2 * lane;
  const auto& [first, second] = shared.sums;
  const float4 four = (&shared.overlaps[0][0][0])[lane];
  const float state =
      cuda::lanes_sum(shared.factors.total[0] * (four.x + four.y + four.z + four.w) +
                      first.state[t] + second.state[t] + first.state[t + 1] + second.state[t + 1]);
  const float odd = t > 0 ? first.net[t - 1] + second.net[t - 1] : state;
  const float even = t + 1 < share.place.length ? first.net[t] + second.net[t] : 0;
  const float before = cuda::lanes_before_sum(t < share.place.length ? odd + even : 0) + odd;
  for (int i = 0; i < 2 && t + i < share.place.length; ++i) {
    store_element(p.dlog_decay, p.decay_dtype, share.place.sequence, share.place.start + t + i,
                  share.head, 0, i == 0 ? before : before + even);
  }
}

// A decayed operand, and the values that the products take it for.
template <class T, bool kFine>
struct Operand {
  std::conditional_t<kFine, FineBlock, Block> blocks;
  Square values;

  __device__ __forceinline__ explicit Operand(const Square& exact)
      : blocks(rounded_to<T, kFine>(exact)),
        values(kFine ? exact : widened<T>(high_piece(blocks))) {}

  [[nodiscard]] __device__ __forceinline__ auto right() const {
    return each_piece(blocks, [](Block block) {
#pragma unroll
      for (uint32_t& word : block.x) word = cuda::transposed(word);
      return block;
    });
  }
};

// What the warp's tokens give each other in one square.
struct OwnTerms {
  Square dq, dk, net;
};

// Takes the groups through all levels. At each, the later tokens read and the earlier ones write.
template <class T, bool kFine>
__device__ __forceinline__ OwnTerms meet_own_tokens(const Square& q, const Square& k,
                                                    Groups& groups, const Shared& shared, int row) {
  const int index = Triangle::index(row, row);
  const auto &dp = shared.late.dp, &dl = shared.late.dl;
  const auto reads = pieces<kFine>([&](int piece) { return as_left(dp[piece].blocks[index]); });
  const auto writes =
      pieces<kFine>([&](int piece) { return load_transposed(dp[piece].blocks[index]); });
  const auto both = pieces<kFine>([&](int piece) {
    Block lower = as_left(dl[piece].blocks[index]);
    const Block upper = load_transposed(dl[piece].blocks[index]);
#pragma unroll
    for (int i = 0; i < 4; ++i) lower.x[i] = cuda::pair_sum<T>(lower.x[i], upper.x[i]);
    return lower;
  });
  OwnTerms terms{};
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
    const Square to_middle = groups.join(level);
    const Operand<T, kFine> queries(times(q, to_middle)), keys(times(k, to_middle));
    const auto right = keys.right();
    Square dq{}, dk{};
    add_pieces<T>(dq.x, level_entries(reads, level), right);
    add_pieces<T>(dk.x, level_entries(both, level), right);
    add_pieces<T>(dk.x, level_entries(writes, level), queries.right());
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      terms.dq.x[i] = fmaf(to_middle.x[i], dq.x[i], terms.dq.x[i]);
      terms.dk.x[i] = fmaf(to_middle.x[i], dk.x[i], terms.dk.x[i]);
      const float term = fmaf(queries.values.x[i], dq.x[i], keys.values.x[i] * dk.x[i]);
      terms.net.x[i] = fmaf(Groups::is_later(level, i) ? -1.0F : 1.0F, term, terms.net.x[i]);
    }
  }
  return terms;
}

// Replaces each token's terms by the sum of those before it in the warp, and gives the sum of all.
__device__ __forceinline__ float4 sum_before(Square& terms) {
  Square group = terms;
  terms = {};
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
    const Square own = group;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float theirs = Groups::other(own, level, i);
      if (Groups::is_later(level, i)) terms.x[i] += theirs;
      group.x[i] += theirs;
    }
  }
  return row_of_four(group, 0);
}

__device__ __forceinline__ float4 sum_of_rows(Square terms) {
#pragma unroll
  for (int level = kLevels - 1; level >= 0; --level) {
#pragma unroll
    for (const int i : {0, 1, 4, 5}) terms.x[i] += Groups::other(terms, level, i);
  }
  return row_of_four(terms, 0);
}

// After a barrier. `net` is the sum over the warp's earlier tokens.
template <class T>
__device__ __forceinline__ void store_channel_decays(const Square& net, const Shared& shared,
                                                     const Share& share, int square) {
  const DeltaBackwardProblem& p = share.params.problem;
  const auto of = [&](const Fours& fours, int row) {
    return in_every_row(fours[row][share.team][cuda::lane_index() % 4]);
  };
  Square sum = of(shared.overlaps, square), earlier{};
#pragma unroll
  for (int row = kSide - 1; row >= 0; --row) {
    const Square total = of(shared.totals[square % 2], row), state = of(shared.state_terms, row);
    const Square theirs = of(shared.net_terms, row);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sum.x[i] = fmaf(sum.x[i], total.x[i], state.x[i]);
      if (row < share.row) earlier.x[i] += theirs.x[i];
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.x[i] = sum.x[i] + earlier.x[i] + net.x[i];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = row_token(share.row, 2 * half), channel = share.channel(square);
    if (token >= share.place.length || channel >= p.key_size) continue;
    const float4 four = row_of_four(sum, half);
    if (p.decay_dtype == FASTATTN_DTYPE_FLOAT32) {
      *reinterpret_cast<float4*>(share.place.row<float>(p.dlog_decay, token, share.head) +
                                 channel) = four;
    } else {
      *reinterpret_cast<uint2*>(share.place.row<T>(p.dlog_decay, token, share.head) + channel) = {
          cuda::pack_pair<T>(four.x, four.y), cuda::pack_pair<T>(four.z, four.w)};
    }
  }
}

// One square under a decay per channel:
//
//   own tokens   show operands   wait: all warps   others' tokens   show terms   wait   dlog_decay
//
// The operands are decayed only within their warp's tokens. The decays of the warps between a pair
// go on the sums, one after another.
template <class T, bool kFine>
__device__ __forceinline__ void meet_in_square(Square& dq, Square& dk, Square& dw,
                                               LogDecays<T>& log_decays, Shared& shared,
                                               const Share& share, int square) {
  const DeltaProblem& p = share.params.problem;
  const int row = share.row, team = share.team, lane = cuda::lane_index();
  const Square q = widened<T>(given_block(shared, 0, square));
  const Square k = widened<T>(given_block(shared, 1, square));
  Groups groups(log_decays.get(p));
  OwnTerms own = meet_own_tokens<T, kFine>(q, k, groups, shared, row);

  auto& shown = shared.late.channel.blocks;
  const auto show = [&](Decayed tile, const Square& exact) {
    const Operand<T, kFine> operand(exact);
    put_pieces(operand.blocks, [&](int piece, const Block& block) {
      store_block(shown[piece][row][team][tile], block);
    });
    return operand.values;
  };
  const Square queries = show(kQueries, times(q, groups.before));
  const Square keys = show(kKeys, times(k, groups.before));
  const Square written = show(kWritten, times(k, groups.after));
  Fours& totals = shared.totals[square % 2];
  if (lane < 4) totals[row][team][lane] = row_of_four(groups.total, 0);
  Square state = times(queries, dq);
#pragma unroll
  for (int i = 0; i < 8; ++i) state.x[i] = fmaf(keys.x[i], dk.x[i], state.x[i]);
  const float4 state_terms = sum_of_rows(state);
  __syncthreads();

  const auto right = [&](int other, Decayed tile) {
    return pieces<kFine>([&](int piece) { return as_right(shown[piece][other][team][tile]); });
  };
#pragma unroll 1
  for (int earlier = 0; earlier < row; ++earlier) {
    const auto left = [&](const Triangle(&matrix)[2]) {
      return pieces<kFine>(
          [&](int piece) { return as_left(matrix[piece].blocks[Triangle::index(row, earlier)]); });
    };
    const Square total = in_every_row(totals[earlier][team][lane % 4]);
    const auto theirs = right(earlier, kWritten);
    dq = times(dq, total), dk = times(dk, total);
    add_pieces<T>(dq.x, left(shared.late.dp), theirs);
    add_pieces<T>(dk.x, left(shared.late.dl), theirs);
  }
#pragma unroll 1
  for (int later = kSide - 1; later > row; --later) {
    const auto left = [&](const Triangle(&matrix)[2]) {
      return pieces<kFine>([&](int piece) {
        return load_transposed(matrix[piece].blocks[Triangle::index(later, row)]);
      });
    };
    dw = times(dw, in_every_row(totals[later][team][lane % 4]));
    add_pieces<T>(dw.x, left(shared.late.dp), right(later, kQueries));
    add_pieces<T>(dw.x, left(shared.late.dl), right(later, kKeys));
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    own.net.x[i] += written.x[i] * dw.x[i] - queries.x[i] * dq.x[i] - keys.x[i] * dk.x[i];
    dq.x[i] = fmaf(groups.before.x[i], dq.x[i], own.dq.x[i]);
    dk.x[i] = fmaf(groups.before.x[i], dk.x[i], fmaf(groups.after.x[i], dw.x[i], own.dk.x[i]));
  }
  log_decays = {p, share.place, share.head, row, share.channel(square + 1)};
  const float4 net_terms = sum_before(own.net);
  if (lane < 4)
    shared.state_terms[row][team][lane] = state_terms,
    shared.net_terms[row][team][lane] = net_terms;
  __syncthreads();
  store_channel_decays<T>(own.net, shared, share, square);
}

// The squares queue up in registers, so that one copy of the code serves them all.
template <class T>
__device__ __forceinline__ void meet_by_channel(KeySums& sums, Shared& shared, const Share& share) {
  LogDecays<T> log_decays(share.params.problem, share.place, share.head, share.row,
                          share.channel(0));
  __syncthreads();
#pragma unroll 1
  for (int square = 0; square < kSquares; ++square) {
    Square dq = sums.queries[0], dk = sums.keys[0], dw = sums.written[0];
    if (share.has(square) && share.fine) {
      meet_in_square<T, true>(dq, dk, dw, log_decays, shared, share, square);
    } else if (share.has(square)) {
      meet_in_square<T, false>(dq, dk, dw, log_decays, shared, share, square);
    }
#pragma unroll
    for (int i = 1; i < kSquares; ++i) {
      sums.queries[i - 1] = sums.queries[i];
      sums.keys[i - 1] = sums.keys[i];
      sums.written[i - 1] = sums.written[i];
    }
    sums.queries[kSquares - 1] = dq, sums.keys[kSquares - 1] = dk;
  }
}

// Adds P's diagonal, and takes away the parts along q and k that their norms undo. It has a
// barrier.
template <class T>
__device__ __forceinline__ void finish_keys(KeySums& sums, Shared& shared, const Share& share) {
  float along_q[2]{}, along_k[2]{};
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    const Square q = widened<T>(given_block(shared, 0, square));
    const Square k = widened<T>(given_block(shared, 1, square));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float own = shared.dp_diagonal[row_token(share.row, i)];
      sums.queries[square].x[i] = fmaf(own, k.x[i], sums.queries[square].x[i]);
      sums.keys[square].x[i] = fmaf(own, q.x[i], sums.keys[square].x[i]);
    }
    add_dots(along_q, q, sums.queries[square]);
    add_dots(along_k, k, sums.keys[square]);
  }
  show_sums(shared.sums[share.team].query, along_q, share.row);
  show_sums(shared.sums[share.team].key, along_k, share.row);
  __syncthreads();
  if (!share.params.problem.normalize) return;
  const auto& [first, second] = shared.sums;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int t = row_token(share.row, 2 * half);
    const float query = shared.gauges.query[t], key = shared.gauges.key[t];
    along_q[half] = (first.query[t] + second.query[t]) * query * query;
    along_k[half] = (first.key[t] + second.key[t]) * key * key;
  }
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    const Square q = widened<T>(given_block(shared, 0, square));
    const Square k = widened<T>(given_block(shared, 1, square));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums.queries[square].x[i] -= along_q[cuda::half_of(i)] * q.x[i];
      sums.keys[square].x[i] -= along_k[cuda::half_of(i)] * k.x[i];
    }
  }
}

// Adds a value head's gradients to those of its group so far, and after the last writes the sums.
template <class T>
__device__ __forceinline__ void store_keys(KeySums& sums, const Share& share, int key_head,
                                           int member) {
  const DeltaBackwardProblem& p = share.params.problem;
  bool overflows = false;
#pragma unroll
  for (int square = 0; square < kSquares; ++square)
    overflows |= overflowed<T>(sums.queries[square]) || overflowed<T>(sums.keys[square]);
  if (overflows) share.params.overflows[share.place.sequence * p.heads + share.head] = true;

  auto* so_far = reinterpret_cast<float4*>(&share.params.saved_of(share.chunk - member, 0, 0)) +
                 thread_index();
  const auto each_four = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < 4 * kSquares; ++i) {
      Square& square = i % 4 < 2 ? sums.queries[i / 4] : sums.keys[i / 4];
      if (share.has(i / 4)) body(&square.x[i % 2 * 4], so_far[i * kGradientThreads]);
    }
  };
  if (member > 0) {
    each_four([](float* x, float4 four) {
      x[0] += four.x, x[1] += four.y, x[2] += four.z, x[3] += four.w;
    });
  }
  if (member + 1 < p.group())
    return each_four([](const float* x, float4& four) { four = {x[0], x[1], x[2], x[3]}; });

  const auto store = [&](const Rows& rows, const Square(&gradient)[kSquares]) {
    for_each_eight<T>(share, rows, key_head, [&](int n, T* to, bool exists) {
      const Block a = rounded<T>(gradient[n / 2 * 2]), b = rounded<T>(gradient[n / 2 * 2 + 1]);
      const uint4 eight{a.x[n % 2], a.x[2 + n % 2], b.x[n % 2], b.x[2 + n % 2]};
      if (exists) cuda::store_global(reinterpret_cast<uint4*>(to), eight);
    });
  };
  store(p.dq, sums.queries);
  store(p.dk, sums.keys);
}

// The block brings what it will read of a value head to L2.
template <bool kPerChannel>
__device__ __forceinline__ void prefetch_head(const Share& share) {
  const Params& params = share.params;
  const DeltaBackwardProblem& p = params.problem;
  prefetch_rows(p.dy, 2, p.value_size, share.place, share.head);
  prefetch_bytes<kGradientThreads>(
      &params.saved_of(share.chunk, 0, 0),
      params.value_blocks() * params.saved_blocks() * sizeof(StoredBlock));
  if (kPerChannel) prefetch_decays(p, share.place, share.head);
}

// A block takes the value heads of one key head in turn, so that their sum has a fixed order.
template <class T, bool kPerChannel>
__global__ void __launch_bounds__(kGradientThreads, 1)
    delta_gradients_kernel(const __grid_constant__ Params params) {
  auto& shared = cuda::dynamic_shared<Shared>();
  const DeltaBackwardProblem& p = params.problem;
  const int block = static_cast<int>(blockIdx.x), key_head = block % p.key_heads;
  const int warp = cuda::warp_index(), team = warp / kSide;
  // Each scheduler gets an early row, which has few blocks, and a late one.
  Share share{params, find_chunk(params.division, block / p.key_heads),
              team,   team == 0 ? warp : 2 * kSide - 1 - warp,
              0,      0,
              false};
  if (share.place.length <= 0) return;
#pragma unroll
  for (int input = 0; input < 2; ++input) {
    for_each_eight<T>(
        share, input == 0 ? p.q : p.k, key_head, [&](int n, const T* from, bool exists) {
          cuda::copy_async<16>(cuda::shared_address(&shared.given[input][n][thread_index()]), from,
                               exists);
        });
  }

#pragma unroll 1
  for (int member = 0; member < p.group(); ++member) {
    if (member > 0) __syncthreads();
    share.head = key_head * p.group() + member;
    share.chunk = int64_t{block} * p.group() + member;
    const Prepared& prepared = params.prepared[share.chunk];
    share.fine = prepared.factors.fine != 0;
    prefetch_head<kPerChannel>(share);
    fetch_small(shared.factors, prepared.factors);
    fetch_small(shared.gauges, prepared.gauges);
    ValueSums sums = sum_over_values<T>(shared.slabs, share);
    weigh<T, kPerChannel>(sums, shared, share);
    if constexpr (kPerChannel) {
      meet_by_channel<T>(sums, shared, share);
    } else {
      meet_by_head<T>(sums, shared, share);
    }
    finish_keys<T>(sums, shared, share);
    store_keys<T>(sums, share, key_head, member);
    if (!kPerChannel && warp == 0) store_head_decays(shared, share);
  }
}

}  // namespace

void find_gradients(const Params& params, const Launch& launch) {
  with_chunk_kind(params.problem, [&](auto type, auto per_channel) {
    cuda::launch_kernel<delta_gradients_kernel<decltype(type), decltype(per_channel)::value>>(
        {params.units * params.problem.key_heads, kGradientThreads, sizeof(Shared)}, launch.stream,
        params);
  });
}

}  // namespace fastattn::recurrence::delta
