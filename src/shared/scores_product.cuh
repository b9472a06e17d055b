// scores = queries . keys^T, on tensor cores. Writing the scores is its cost.
//
// Each warp keeps 16 queries in registers, and the block streams the keys past them. The layout is
// a parameter. A Job describes a block's work, and positions count through what it streams:
//
//   Token, kLeadRows      a tile of keys has so many rows before the step's first position
//   span, features        the positions, and the head size
//   first_row, in_fours() the tile's row where this warp's strips start, and their order
//   query(half)           the features of one of this lane's rows, or null
//   keys()                a GlobalTile
//   step(position)        what key(step, row) needs to find the key of a tile's row
//   destination(step)     which has(strip), and can store(strip, scores)
#pragma once

#include "core/portable.h"
#include "shared/key_tile.cuh"

namespace fastattn {

// A product may take its keys in any order. In the order used here, a lane's scores in each row of
// a strip are 8 neighbours, from 8 * (lane % 4), and so go from its registers straight to global
// memory. `in_fours` they are 4, from 4 * (lane % 4), in each half of the strip.
inline constexpr int kStripKeys = 32;
using Strip = cuda::Fragment<kStripKeys>;

// A lane's 8 scores in the upper or the lower of its rows.
template <class T>
__device__ __forceinline__ uint4 pack_strip(const Strip& scores, int half) {
  const auto pair = [&](int i) {
    return cuda::pack_pair<T>(scores.x[4 * i + 2 * half], scores.x[4 * i + 2 * half + 1]);
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

// A step has kStrips of keys and kSlabs of 64 features. With two slabs it takes any head size, in
// slices.
template <class Job, int kSlabs, int kStrips = 4 / kSlabs>
struct ScoresProduct {
  static constexpr int kKeys = kStrips * kStripKeys;
  static constexpr int kResident = kSlabs > 1 ? 2 : kStrips > 2 ? 3 : 4;
  static constexpr bool kSliced = kSlabs > 1;
  static constexpr int kFeatures = 64 * kSlabs;
  using T = Job::Token;
  using Keys = cuda::Tile<T, Job::kLeadRows + kKeys, kFeatures>;
  using Shared = Keys[2];

  // The sum may take the features in any order too. A lane has 16 neighbours in each slab.
  static __device__ __forceinline__ void load_queries(cuda::Block (&queries)[4 * kSlabs],
                                                      const Job& job, int first) {
    const T* rows[] = {job.query(0), job.query(1)};
#pragma unroll
    for (int part = 0; part < 2 * kSlabs; ++part) {
      const int feature = first + part / 2 * 64 + part % 2 * 8 + cuda::lane_index() % 4 * 16;
      const auto load = [&](int half) {
        return rows[half] != nullptr && feature < job.features
                   ? *reinterpret_cast<const uint4*>(rows[half] + feature)
                   : uint4{};
      };
      const uint4 upper = load(0), lower = load(1);
      queries[2 * part] = {{upper.x, lower.x, upper.y, lower.y}};
      queries[2 * part + 1] = {{upper.z, lower.z, upper.w, lower.w}};
    }
  }

  // Where this lane reads the keys for each quarter of strip 0.
  static __device__ __forceinline__ void locate_keys(uint32_t (&offsets)[4], const Job& job) {
    const int pair = cuda::lane_row() / 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = job.in_fours() ? 4 * pair + 16 * (i / 2) + 2 * (i % 2) : 8 * pair + 2 * i;
      offsets[i] =
          Keys::offset(job.first_row + row + cuda::lane_row() % 2, cuda::lane_index() % 4 * 16);
    }
    cuda::pin(offsets);
  }

  static __device__ __forceinline__ void add_scores(Strip& scores,
                                                    const cuda::Block (&queries)[4 * kSlabs],
                                                    const Keys& tile, int strip,
                                                    const uint32_t (&offsets)[4]) {
#pragma unroll
    for (int part = 0; part < 2 * kSlabs; ++part) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 words = cuda::load_shared_16(
            tile.address(strip * kStripKeys, part / 2 * 64 + part % 2 * 8, offsets[i]));
        const uint32_t keys[] = {words.x, words.y, words.z, words.w};
        cuda::mma<T>(&scores.x[4 * i], queries[2 * part], &keys[0]);
        cuda::mma<T>(&scores.x[4 * i], queries[2 * part + 1], &keys[2]);
      }
    }
  }

  //   find(n + 2)   wait: copies (n), and every warp is done with n - 1   load(n + 1)   compute(n)
  static __device__ __forceinline__ void run(Job job) {
    Shared& tiles = cuda::dynamic_shared<Shared>();
    const auto load = [&](int stage, int step, int feature) {
      load_keys_async(tiles[stage], job.keys().from(0, feature),
                      [&](int row) { return job.key(step, row); });
      cuda::commit_copies();
    };
    int now = job.step(0), next = job.step(kKeys), stage = 0;
    load(0, now, 0);
    cuda::Block queries[4 * kSlabs];
    load_queries(queries, job, 0);
    uint32_t offsets[4];
    locate_keys(offsets, job);

#pragma unroll 1
    for (int position = 0; position < job.span; position += kKeys) {
      const int later = job.step(position + 2 * kKeys);
      const auto destination = job.destination(now);
      Strip sums[kSliced ? kStrips : 1] = {};
#pragma unroll 1
      for (int feature = 0;; feature += kFeatures) {
        const bool last = !kSliced || feature + kFeatures >= job.features;
        if (kSliced && job.features > kFeatures && position + feature > 0)
          load_queries(queries, job, feature);
        cuda::finish_copy_groups<0>();
        if (!last || position + kKeys < job.span)
          load(stage ^ 1, last ? next : now, last ? 0 : feature + kFeatures);
#pragma unroll kSliced ? kStrips : 1
        for (int strip = 0; strip < kStrips; ++strip) {
          if (!destination.has(strip)) continue;
          auto& scores = sums[kSliced ? strip : 0];
          if (!kSliced) scores = {};
          add_scores(scores, queries, tiles[stage], strip, offsets);
          if (last) destination.store(strip, scores);
        }
        stage ^= 1;
        if (last) break;
      }
      now = next, next = later;
    }
    cuda::wait_for_own_copies();
  }
};

}  // namespace fastattn
