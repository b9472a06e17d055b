// Attention backward on Hopper for heads of up to 256, where a warpgroup's registers hold dK or dV
// of 64 keys, but not both. So the leader computes the scores, P and dV, and the follower dP, dS
// and dK. P passes between them through the buffer where dS then replaces it.
//
// The follower computes the last two pieces of dQ's columns, and the leader the one or two before,
// a step late. Shared memory can stage only half a piece at a time, so the halves leave at four
// points that are spread over a step.
#pragma once

#include "attention/cuda/sm90/backward_producer.cuh"
#include "attention/cuda/sm90/dq_writer.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

template <class T, class Shape, Features kFeatures>
class RelayBackwardSm90 {
 public:
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries;
  static constexpr int kPiece = 64, kQuarter = 32;  // columns of dQ: computed at once, and sent
  static_assert(kDim == 3 * kPiece || kDim == 4 * kPiece);
  static_assert(kQueries == 64 && Shape::kKeys == 64 && Shape::kStages == 1);
  static_assert(!Shape::kTakesSequences);
  using Block = BackwardSm90Block<T, Shape, kFeatures, 2, kQuarter, kPiece>;
  using Params = Block::Params;
  using Shared = Block::Shared;
  static constexpr int kThreads = Block::kThreads;

  static __device__ __forceinline__ void run(const Params& params) {
    run_backward_block<Block>(params, [&](Shared& shared, int warp) {
      RelayBackwardSm90 consumer(params, shared, warp);
      if (warp < 4) {
        consumer.template consume<true>();
      } else {
        consumer.template consume<false>();
      }
    });
  }

 private:
  using Keep = KeepBits<kFeatures, true, kQueries>;
  using Packed = cuda::PackedFragment<T, kQueries>;

  static __device__ __forceinline__ cuda::NamedBarrier weights_ready() {
    return {1, 2 * cuda::kWarpgroupThreads};
  }
  static __device__ __forceinline__ cuda::NamedBarrier gradient_ready() {
    return {2, 2 * cuda::kWarpgroupThreads};
  }
  static __device__ __forceinline__ cuda::NamedBarrier follower_published() {
    return {3, cuda::kWarpgroupThreads};
  }

  static constexpr bool kScalesWeights = Block::kMayGain;
  static constexpr float kPassedWeight = Block::kRoundedWeight;

  // The steps whose dQ is not yet begun (only the leader has one), and half sent.
  struct PendingDq {
    DqPart unbegun, half_sent;
  };

  __device__ __forceinline__ RelayBackwardSm90(const Params& params, Shared& shared, int warp)
      : params_(params),
        p_(params.problem),
        shared_(shared),
        row_(16 * (warp & 3)),
        key_(dropout_key<kFeatures>(params.problem.dropout)),
        writer_(params, shared, warp),
        has_large_rows_(Block::has_large_rows(params)) {}

  template <bool kLeads>
  __device__ __forceinline__ void consume() {
    for (uint32_t key_step = 0;; ++key_step) {
      shared_.key_ring.wait(key_step);
      const Work work = shared_.work[0];
      if (cuda::uniform(work.tile) < 0) break;
      auto walk = Block::walk_of(params_, work);
      walk.make_uniform();
      keys_ = writer_.begin(0, work);

      auto site = Block::site_of(params_, walk, work, row_);
      const Range clear = Block::unmasked_queries(p_.band, site.sequence, site.row);
      Fragment<kDim> sums{};  // dV or dK
      PendingDq pending;
      const float without_gain = Block::without_gain(params_, site.sequence, work.head);
      passing_ = kLeads ? kPassedWeight * without_gain : 1 / (kPassedWeight * without_gain);
      auto steps = Block::steps_of(params_, shared_, site, 0, step_);
      steps.for_each(walk, 0, Block::end_head(params_, work),
                     [&] { step<kLeads>(site, clear, steps, sums, pending); });
      drain<kLeads>(pending);
      writer_.end(keys_);

      sums.scale(kLeads ? p_.dropout.keep_scale / kPassedWeight
                        : p_.scale / (kPassedWeight * passing_));
      writer_.send_keys(kLeads ? params_.dv : params_.dk, site.sequence, work.head, site.row, sums,
                        0);
    }
    writer_.finish();
  }

  // A piece of dQ that is not pending is computed all the same, and discarded.
  //
  //   leader     dQ(n - 2), S(n)    wait: dS(n - 1), publish P(n)    dQ(n - 1), dV(n)
  //   follower   dQ(n - 1), dP(n)   wait: P(n), publish dS(n)        dQ(n), dK(n)
  template <bool kLeads, class Place, class Steps>
  __device__ __forceinline__ void step(const Place& site, Range clear, Steps& steps,
                                       Fragment<kDim>& sums, PendingDq& pending) {
    constexpr int kFirst = first_column(kLeads), kSecond = kFirst + kPiece;
    constexpr uint32_t kDelay = kLeads ? 1 : 0;
    constexpr bool kHasSecond = count_pieces(kLeads) == 2;
    const auto& q = shared_.q[step_ % 2];
    const auto& dout = shared_.dout[step_ % 2];

    Fragment<kPiece> piece;
    Fragment<kQueries> product;
    if constexpr (kHasSecond) start_piece(piece, step_ - kDelay - 1, kSecond);
    shared_.query_ring.wait(step_);
    cuda::start_product(product, Block::along_rows(kLeads ? shared_.k[0] : shared_.v[0]),
                        Block::along_rows(kLeads ? q : dout));
    const Keep keep(p_.dropout, key_, site);
    if constexpr (kHasSecond) {
      cuda::finish_products<1>(piece);
      send(pending.half_sent, piece, kSecond, 0);
    }
    cuda::finish_products<0>(product);

    Packed operand;
    if constexpr (kLeads) {
      operand = publish_weights(site, clear, keep, product, pending.unbegun.exists());
      steps.fetch_ahead();
    } else {
      operand = publish_gradient(keep, product);
    }
    if constexpr (kHasSecond) send(pending.half_sent, piece, kSecond, 1);
    const DqPart own = DqPart::of(site, row_);
    pending = kLeads ? PendingDq{own, pending.unbegun} : PendingDq{{}, own};

    if constexpr (!kLeads) follower_published().sync();
    start_piece(piece, step_ - kDelay, kFirst);
    cuda::start_accumulate(sums, operand, Block::down_rows(kLeads ? dout : q));
    writer_.acquire(keys_, pending.half_sent, kFirst);
    cuda::finish_products<1>(piece);
    send(pending.half_sent, piece, kFirst, 0);
    cuda::finish_products<0>(sums);
    steps.release();
    send(pending.half_sent, piece, kFirst, 1);
  }

  // Publishes P, times the cap's slope if there is one, and gives what is kept of P.
  template <class Place>
  __device__ __forceinline__ Packed publish_weights(const Place& site, Range clear,
                                                    const Keep& keep, Fragment<kQueries>& scores,
                                                    bool follows_step) {
    Fragment<kQueries> slopes;
    recompute_weights<T, kFeatures>(
        p_, site, clear, shared_.statistics[step_ % 2],
        {has_large_rows_ != 0, params_.buffers, shared_.work[0].sequence}, scores,
        [&](int i, float slope) { slopes.x[i] = slope; }, NoStagedBias{});
    if constexpr (kScalesWeights) scores.scale(passing_);
    const Packed weights = cuda::pack<T>(scores);
    Packed published = weights;
    if (uses<kFeatures>(p_, kSoftcap)) {
#pragma unroll
      for (int i = 0; i < kQueries / 2; ++i) slopes.x[i] *= scores.x[i];
      published = cuda::pack<T>(slopes);
    }
    // This also tells that both groups are done with the buffer's earlier dS.
    if (follows_step) gradient_ready().sync();
    cuda::store_fragment(shared_.ds[step_ % 2], row_, 0, published);
    weights_ready().arrive();
    return keep.kept(weights);
  }

  // Gives dS.
  __device__ __forceinline__ Packed publish_gradient(const Keep& keep,
                                                     Fragment<kQueries>& gradient) {
    auto& buffer = shared_.ds[step_ % 2];
    centre_gradient(p_, shared_.statistics[step_ % 2], keep, gradient);
    if constexpr (kScalesWeights) gradient.scale(passing_);
    weights_ready().sync();
    Packed weights;
#pragma unroll
    for (int column = 0; column < kQueries; column += 16)
      weights.block[column / 16] = cuda::load_left<cuda::Sum::kAlongRows>(buffer, row_, column);
    multiply_by_rounded(gradient, weights);
    const Packed ds = cuda::pack<T>(gradient);
    cuda::store_fragment(buffer, row_, 0, ds);
    cuda::fence_async_proxy();
    gradient_ready().arrive();
    return ds;
  }

  // What the last steps of a tile left of their dQ.
  template <bool kLeads>
  __device__ __forceinline__ void drain(const PendingDq& pending) {
    constexpr int kFirst = first_column(kLeads);
    const auto send_piece = [&](DqPart part, uint32_t step, int column) {
      Fragment<kPiece> piece;
      start_piece(piece, step, column);
      cuda::finish_products<0>(piece);
      send(part, piece, column, 0);
      send(part, piece, column, 1);
    };
    if (count_pieces(kLeads) == 2 && pending.half_sent.exists())
      send_piece(pending.half_sent, step_ - (kLeads ? 2 : 1), kFirst + kPiece);
    if (!kLeads || !pending.unbegun.exists()) return;
    gradient_ready().sync();
    writer_.acquire(keys_, pending.unbegun, kFirst);
#pragma unroll 1
    for (int column = kFirst; column < kFirst + count_pieces(kLeads) * kPiece; column += kPiece)
      send_piece(pending.unbegun, step_ - 1, column);
  }

  static __device__ __forceinline__ constexpr int first_column(bool leads) {
    return leads ? 0 : kDim - 2 * kPiece;
  }
  static __device__ __forceinline__ constexpr int count_pieces(bool leads) {
    return leads ? kDim / kPiece - 2 : 2;
  }

  __device__ __forceinline__ void start_piece(Fragment<kPiece>& piece, uint32_t step,
                                              int column) const {
    cuda::start_product(piece, Block::down_rows(shared_.ds[step % 2]),
                        Block::down_rows(shared_.k[0], column));
  }

  // `which` half of the piece from `column`.
  __device__ __forceinline__ void send(DqPart part, const Fragment<kPiece>& piece, int column,
                                       int which) {
    writer_.emit(keys_, part, column + which * kQuarter,
                 piece.template columns<kQuarter>(which * kQuarter));
  }

  const Params& params_;
  const BackwardProblem& p_;
  Shared& shared_;
  int row_;  // the warp's first key of the tile, and its first query of a step's dQ
  PhiloxKey key_;
  DqWriter<T, Block> writer_;
  uint32_t has_large_rows_;
  KeyTile keys_{};
  float passing_ =
      1;  // the leader's factor from P with the gain to P as it passes; the follower's back
  uint32_t step_ = 0;  // query tiles so far
};

}  // namespace fastattn::attention
