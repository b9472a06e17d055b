// The joint of one node, a slice of its features at a time. Real is double for FLOAT64, and
// otherwise float. An element's result does not depend on how the features are sliced.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "cpu/batch.h"
#include "transducer/cpu/nodes.h"

namespace fastattn::transducer {

inline constexpr int kMaxSlice = 512;

struct Slice {
  int first, count;  // `first` is a multiple of cpu::kLanes
};

// Cuts the features into about `wanted` slices, where they are neither too short nor too long.
class Slices {
 public:
  Slices(int features, int wanted)
      : features_(features),
        width_(std::clamp(round_up(ceil_div(features, wanted), cpu::kLanes), 64, kMaxSlice)) {}

  [[nodiscard]] int size() const { return ceil_div(features_, width_); }
  Slice operator[](int64_t index) const {
    const auto first = static_cast<int>(index * width_);
    return {first, std::min(width_, features_ - first)};
  }

 private:
  int features_, width_;
};

inline void load_row(float* values, const cpu::Matrix& source, int count) {
  cpu::load({values, 1, count, 0}, source);
}
inline void store_row(const cpu::Matrix& destination, float* values, int count) {
  cpu::store(destination, {values, 1, count, 0});
}

// Doubles and a mask's bytes need no conversion.
template <class Element>
void load_row(Element* values, const cpu::Matrix& source, int count) {
  const Element* first = static_cast<const Element*>(source.data) + source.offset;
  const int64_t stride = source.column_stride;
  for (int j = 0; j < count; ++j) values[j] = first[j * stride];
}
template <class Element>
void store_row(const cpu::Matrix& destination, Element* values, int count) {
  Element* first = static_cast<Element*>(destination.data) + destination.offset;
  const int64_t stride = destination.column_stride;
  for (int j = 0; j < count; ++j) first[j * stride] = values[j];
}

// One thread's buffers. The matrices that it takes start at the node's feature 0, and a mask may
// be absent.
template <class Real>
class JointSlice {
 public:
  JointSlice(const Joint& joint, fastattn_dtype dtype)
      : joint_(joint),
        dtype_(dtype),
        key_(joint.dropout.enabled ? joint.dropout.key() : PhiloxKey{}) {}

  // All of the node's features.
  void forward(const Node& node, const cpu::Matrix& out, const cpu::Matrix& mask) {
    const Slices slices(joint_.features, 1);
    for (int index = 0; index < slices.size(); ++index) {
      const Slice slice = slices[index];
      activate(node, slice);
      if (gated() || mask.data != nullptr) decide(node, slice);
      if (gated()) drop(h_.data(), slice.count);
      store_row(out.from(0, slice.first), h_.data(), slice.count);
      if (mask.data != nullptr) store_row(mask.from(0, slice.first), kept_.data(), slice.count);
    }
  }

  // The gradient of f + g, valid until the next call.
  const Real* backward(const Node& node, Slice slice, const cpu::Matrix& dout,
                       const cpu::Matrix& mask) {
    if (joint_.activation != FASTATTN_ACTIVATION_NONE) activate(node, slice);
    load_row(other_.data(), dout.from(0, slice.first), slice.count);
    if (joint_.activation == FASTATTN_ACTIVATION_TANH) {
      for (int j = 0; j < slice.count; ++j) other_[j] *= 1 - h_[j] * h_[j];
    } else if (joint_.activation == FASTATTN_ACTIVATION_SIGMOID) {
      for (int j = 0; j < slice.count; ++j) other_[j] *= h_[j] * (1 - h_[j]);
    }
    if (mask.data != nullptr) {
      load_row(kept_.data(), mask.from(0, slice.first), slice.count);
    } else if (gated()) {
      decide(node, slice);
    }
    if (gated() || mask.data != nullptr) drop(other_.data(), slice.count);
    return other_.data();
  }

 private:
  static constexpr bool kFloat = std::is_same_v<Real, float>;

  [[nodiscard]] bool relu() const { return joint_.activation == FASTATTN_ACTIVATION_RELU; }
  [[nodiscard]] bool gated() const { return relu() || joint_.dropout.enabled; }

  // A ReLU is left to the mask.
  void activate(const Node& node, Slice slice) {
    const auto load_side = [&](Real* values, const Rows& side, int token) {
      load_row(values, cpu::matrix_of(side, dtype_, node.b, token, 0).from(0, slice.first),
               slice.count);
    };
    load_side(h_.data(), joint_.f, node.t);
    load_side(other_.data(), joint_.g, node.u);
    for (int j = 0; j < slice.count; ++j) h_[j] += other_[j];
    const bool tanh = joint_.activation == FASTATTN_ACTIVATION_TANH;
    if (!tanh && joint_.activation != FASTATTN_ACTIVATION_SIGMOID) return;
    if constexpr (kFloat) {
      (tanh ? kernels_.tanh_row : kernels_.sigmoid_row)(h_.data(), slice.count);
    } else {
      for (int j = 0; j < slice.count; ++j) {
        h_[j] = tanh ? std::tanh(h_[j]) : 1 / (1 + std::exp(-h_[j]));
      }
    }
  }

  // Sets kept_ to 1 where dropout keeps and a ReLU passes, which it does for NaN too.
  void decide(const Node& node, Slice slice) {
    static_assert(std::endian::native == std::endian::little, "a word's low byte must come first");
    if (joint_.dropout.enabled) {
      for (int j = 0; j < slice.count; j += 8) {
        PhiloxBlock bits =
            joint_.dropout.decide(key_, joint_counter(node.b, node.t, node.u, slice.first + j));
        for (uint32_t& word : bits.word) word = word >> 7 & 0x01010101;
        std::memcpy(&kept_[j], &bits.word[node.t % 2 * 2], 8);
      }
    } else {
      std::fill_n(kept_.begin(), slice.count, 1);
    }
    if (!relu()) return;
    for (int j = 0; j < slice.count; ++j) kept_[j] &= h_[j] <= 0 ? 0 : 1;
  }

  void drop(Real* values, int count) const {
    if constexpr (kFloat) {
      kernels_.drop(values, count, kept_.data(), joint_.dropout.keep_scale);
    } else {
      const double scale = joint_.dropout.wide_keep_scale;
      for (int j = 0; j < count; ++j) values[j] = kept_[j] != 0 ? values[j] * scale : 0;
    }
  }

  const Joint& joint_;
  fastattn_dtype dtype_;
  PhiloxKey key_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  std::array<Real, kMaxSlice> h_{}, other_{};
  std::array<uint8_t, kMaxSlice> kept_{};
};

// Sums df and dg for one slice. It must be given whole utterances, node by node in packed order,
// and writes each row when its last term has come. A node with an absent dout adds nothing.
template <class Real>
class SideSums {
 public:
  template <class Problem>
  SideSums(const Problem& problem, const Nodes& nodes)
      : joint_(problem.joint, problem.dtype),
        dtype_(problem.dtype),
        df_(problem.df),
        dg_(problem.dg),
        nodes_(nodes) {}

  void add(const Node& node, Slice slice, const cpu::Matrix& dout, const cpu::Matrix& mask) {
    const Utterance& own = nodes_.utterance(node.b);
    if (node.u == 0) {
      frame_sums_.assign(slice.count, 0);
      if (node.t == 0) row_sums_.assign(int64_t{own.rows} * slice.count, 0);
    }
    const Real* terms = dout.data != nullptr ? joint_.backward(node, slice, dout, mask) : nullptr;
    const auto add_to = [&](Real* sums, const Rows& side, int token, bool last) {
      if (terms != nullptr) {
        for (int j = 0; j < slice.count; ++j) sums[j] += terms[j];
      }
      if (!last) return;
      store_row(cpu::matrix_of(side, dtype_, node.b, token, 0).from(0, slice.first), sums,
                slice.count);
    };
    add_to(frame_sums_.data(), df_, node.t, node.u + 1 == own.rows);
    add_to(&row_sums_[int64_t{node.u} * slice.count], dg_, node.u, node.t + 1 == own.frames);
  }

 private:
  JointSlice<Real> joint_;
  fastattn_dtype dtype_;
  Rows df_, dg_;
  const Nodes& nodes_;
  std::vector<Real> frame_sums_, row_sums_;  // [slice] and [G_b, slice]
};

}  // namespace fastattn::transducer
