// The joint's arithmetic, on eight features at a time or on one.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/warp.cuh"
#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

using cuda::Packet;
using cuda::Wide;

template <int kWidth, class T>
__device__ __forceinline__ T* at(T* row, int64_t step, int feature) {
  return row + feature * (kWidth == 8 ? 1 : step);
}

// Whether a tensor, if present, can be accessed a Chunk at a time.
inline bool has_chunks(const Rows& rows) { return rows.data == nullptr || has_aligned_rows(rows); }
inline bool has_chunks(const NodeTensor& tensor) {
  // One frame's stride and one node's are never both set.
  return has_chunks(Rows{tensor.data, tensor.batch_stride, tensor.frame_stride | tensor.node_stride,
                         tensor.row_stride, tensor.step});
}

// Calls body(T{}, width), where the width is 8 if `chunked` and the type allows, else 1.
template <class Body>
void with_packet(fastattn_dtype dtype, bool chunked, const Body& body) {
  if (dtype == FASTATTN_DTYPE_FLOAT64) return body(double{}, std::integral_constant<int, 1>());
  cuda::with_float_type(dtype, [&](auto type) {
    if (chunked) return body(type, std::integral_constant<int, 8>());
    body(type, std::integral_constant<int, 1>());
  });
}

// Dropout's decisions for a packet of one frame.
struct FrameMask {
  uint32_t words[2];

  [[nodiscard]] __device__ __forceinline__ bool keeps(int i) const {
    return (words[i / 4] >> (i % 4 * 8 + 7) & 1) != 0;
  }
};

// Those for frame t & ~1 and the next, from `feature` on.
class FramePairMask {
 public:
  FramePairMask() = default;
  __device__ __forceinline__ FramePairMask(const Dropout& dropout, PhiloxKey key, int b, int t,
                                           int u, int feature)
      : skipped_(feature % 8) {
    if (dropout.enabled) bits_ = dropout.decide(key, joint_counter(b, t, u, feature));
  }
  [[nodiscard]] __device__ __forceinline__ FrameMask frame(int odd) const {
    const uint32_t low = odd != 0 ? bits_.word[2] : bits_.word[0],
                   high = odd != 0 ? bits_.word[3] : bits_.word[1];
    return {
        {(skipped_ < 4 ? low : high) >> skipped_ % 4 * 8, high}};  // only single features skip any
  }

 private:
  PhiloxBlock bits_ = {{~0U, ~0U, ~0U, ~0U}};
  uint32_t skipped_ = 0;
};

__device__ __forceinline__ Node node_of_lane(const Node& own, int lane) {
  const auto from = [&](int value) { return __shfl_sync(cuda::kAllLanes, value, lane); };
  return {static_cast<Node::State>(from(own.state)), from(own.b), from(own.t), from(own.u),
          from(own.index)};
}

template <class T>
__device__ __forceinline__ Wide<T> keep_scale(const Dropout& dropout) {
  if constexpr (std::is_same_v<T, double>) return dropout.wide_keep_scale;
  return dropout.keep_scale;
}

template <class T>
__device__ __forceinline__ Wide<T> hyperbolic_tangent(Wide<T> s) {
  if constexpr (sizeof(T) == 2) return cuda::fast_tanh(s);
  return tanh(s);
}

template <class T>
__device__ __forceinline__ Wide<T> sigmoid(Wide<T> s) {
  if constexpr (sizeof(T) == 2)
    return cuda::fast_reciprocal(1 + cuda::fast_exp2(-cuda::kLog2E * s));
  return 1 / (1 + exp(-s));
}

// Calls body(i) for each of kWidth features.
template <int kWidth, class Body>
__device__ __forceinline__ void each_feature(const Body& body) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) body(i);
}

// No dropout, and no activation or a ReLU. In 16 bits that needs no float.
FASTATTN_PORTABLE bool is_plain(const Joint& joint) {
  return !joint.dropout.enabled && joint.activation <= FASTATTN_ACTIVATION_RELU;
}

// A sum of pairs is rounded as the sum in float would be.
template <class T>
__device__ __forceinline__ cuda::Chunk<T> plain_joint_values(const Joint& joint,
                                                             const cuda::Chunk<T>& f,
                                                             const cuda::Chunk<T>& g) {
  const bool relu = joint.activation == FASTATTN_ACTIVATION_RELU;
  const uint32_t floor = relu ? 0 : cuda::pack_pair<T>(-cuda::kInfinity, -cuda::kInfinity);
  cuda::Chunk<T> h;
  each_feature<4>([&](int i) {
    h.word[i] = cuda::pair_max<T>(cuda::pair_sum<T>(f.word[i], g.word[i]), floor);
  });
  return h;
}

template <class T, int kWidth>
__device__ __forceinline__ Packet<T, kWidth> joint_values(const Joint& joint,
                                                          const Packet<T, kWidth>& f,
                                                          const Packet<T, kWidth>& g,
                                                          FrameMask mask) {
  if constexpr (kWidth == 8 && sizeof(T) == 2) {
    if (is_plain(joint)) return plain_joint_values(joint, f, g);
  }
  Wide<T> h[kWidth];
  each_feature<kWidth>([&](int i) { h[i] = f.get(i) + g.get(i); });
  if (joint.activation == FASTATTN_ACTIVATION_RELU) {
    each_feature<kWidth>([&](int i) { h[i] = cuda::at_least_zero(h[i]); });
  } else if (joint.activation == FASTATTN_ACTIVATION_TANH) {
    each_feature<kWidth>([&](int i) { h[i] = hyperbolic_tangent<T>(h[i]); });
  } else if (joint.activation == FASTATTN_ACTIVATION_SIGMOID) {
    each_feature<kWidth>([&](int i) { h[i] = sigmoid<T>(h[i]); });
  }
  if (joint.dropout.enabled) {
    each_feature<kWidth>([&](int i) { h[i] *= keep_scale<T>(joint.dropout); });
  }
  if constexpr (kWidth == 8 && sizeof(T) == 2) {
    auto packed = Packet<T, kWidth>::of([&](int i) { return h[i]; });
    each_feature<4>(
        [&](int i) { packed.word[i] &= cuda::pair_mask(mask.words[i / 2], i % 2 * 2); });
    return packed;
  } else {
    return Packet<T, kWidth>::of([&](int i) { return mask.keeps(i) ? h[i] : 0; });
  }
}

// The gradient of f + g, without dropout's scale, under the `stored` mask or else the `drawn` one.
// The plain form serves 16-bit chunks with no stored mask, and no activation or a ReLU. There the
// whole chain rule is a mask on pairs of elements.
template <class T, int kWidth, bool kPlain>
__device__ __forceinline__ void chain_rule(fastattn_activation activation, bool has_mask,
                                           const Packet<T, kWidth>& f, const Packet<T, kWidth>& g,
                                           Packet<T, kWidth> dout, FrameMask drawn,
                                           const Packet<uint8_t, kWidth>& stored,
                                           Wide<T> (&ds)[kWidth]) {
  if constexpr (kPlain) {
    const uint32_t linear = activation == FASTATTN_ACTIVATION_NONE ? ~0U : 0;
    each_feature<4>([&](int i) {
      const uint32_t passes =
          cuda::pair_not_at_most_zero<T>(cuda::pair_sum<T>(f.word[i], g.word[i]));
      dout.word[i] &= (passes | linear) & cuda::pair_mask(drawn.words[i / 2], i % 2 * 2);
    });
  }
  each_feature<kWidth>([&](int i) { ds[i] = dout.get(i); });
  if constexpr (!kPlain) {
    if (activation == FASTATTN_ACTIVATION_RELU) {
      each_feature<kWidth>([&](int i) { ds[i] = f.get(i) + g.get(i) <= 0 ? 0 : ds[i]; });
    } else if (activation != FASTATTN_ACTIVATION_NONE) {
      // tanh(s) = 2 sigmoid(2 s) - 1, and the slope is even: this form does not cancel.
      const Wide<T> stretch = activation == FASTATTN_ACTIVATION_TANH ? 2 : 1;
      each_feature<kWidth>([&](int i) {
        const Wide<T> y = sigmoid<T>(-stretch * fabs(f.get(i) + g.get(i)));
        ds[i] *= stretch * stretch * y * (1 - y);
      });
    }
    each_feature<kWidth>(
        [&](int i) { ds[i] = (has_mask ? stored.get(i) != 0 : drawn.keeps(i)) ? ds[i] : 0; });
  }
}

}  // namespace fastattn::transducer
