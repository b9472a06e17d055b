// The places of a fragment whose rows may belong to different heads of one key head.
#pragma once

#include "attention/cuda/common/scores.cuh"

namespace fastattn::attention {

// Scores whose two rows each lie along the keys from `key`, of which `shown` has this thread's.
template <int kCount, class Locate>
struct RowPlaces : ScatteredPlaces<kCount, Locate> {
  int key;
  uint32_t shown;

  [[nodiscard]] __device__ __forceinline__ Visibility in_band(const Band& band) const {
    Visibility visible;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = this->at(2 * half).query;
      const Range seen = band.keys(this->sequence, query, query);
      const uint32_t bits = bits_before(seen.end - key) & ~bits_before(seen.begin - key) & shown;
      visible.rows[half] = query < this->sequence.q_length ? bits : 0;
    }
    return visible;
  }
  template <class Element, class Body>
  __device__ __forceinline__ void read(const ScoreTensor& tensor, Visibility visible,
                                       const Body& body) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const ScorePlace at = this->at(2 * half);
      const Element* pair = static_cast<const Element*>(tensor.data) +
                            tensor.offset(this->batch(), at.head, at.query, at.key);
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 4, pair += 8 * tensor.key_stride) {
        body(i, visible.at(i) ? pair[0] : Element{});
        body(i + 1, visible.at(i + 1) ? pair[tensor.key_stride] : Element{});
      }
    }
  }
};

}  // namespace fastattn::attention
