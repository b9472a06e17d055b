// A call's nodes, and the parts of its outputs that no node computes.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/tile.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

struct Node {
  int32_t b, t, u;
  int32_t row;  // in a packed tensor
};

// The node's row, from `column` on.
inline cpu::Matrix row_of(const NodeTensor& tensor, fastattn_dtype dtype, const Node& node,
                          int column = 0) {
  const int64_t offset = tensor.offset(node.b, node.t, node.u, node.row) + column * tensor.step;
  return {tensor.data, dtype, offset, tensor.packed ? tensor.node_stride : tensor.row_stride,
          tensor.step};
}

// Any floating type, or UINT8, which always gets 0.
void fill_rows(const cpu::Matrix& destination, int rows, int columns, double value);

// Where a node's work is about `columns` elements.
inline int32_t nodes_per_task(int columns) {
  constexpr int kTaskElements = 1 << 14;
  return ceil_div(kTaskElements, std::max(columns, cpu::kLanes));
}

// Numbers the nodes of the utterances that have no fault, in packed order.
class Nodes {
 public:
  // Reads the lengths and checks the labels.
  Nodes(const Utterances& batch, int threads);

  [[nodiscard]] const Utterances& batch() const { return batch_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] const Utterance& utterance(int b) const { return utterances_[b]; }
  [[nodiscard]] int32_t size() const { return starts_.back(); }
  // The number of utterance b's first node. b may be the count of utterances.
  [[nodiscard]] int32_t start(int b) const { return starts_[b]; }
  // The packed rows in use, which include those of faulty utterances.
  [[nodiscard]] int32_t packed_rows() const { return packed_rows_; }
  [[nodiscard]] bool faulty() const { return fault_.rule != Rule::kNone; }
  // -1 in the last predictor row.
  [[nodiscard]] int32_t label(const Node& node) const {
    return node.u + 1 < utterances_[node.b].rows ? batch_.label(node.b, node.u) : -1;
  }

  // Calls visit(number, node) for the numbers in [begin, end), in order.
  template <class Visit>
  void for_each(int32_t begin, int32_t end, const Visit& visit) const {
    auto b = static_cast<int32_t>(std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1);
    for (int32_t number = begin; number < end; ++number) {
      while (number >= starts_[b + 1]) ++b;
      const Utterance& own = utterances_[b];
      const int32_t within = number - starts_[b];
      visit(number, Node{b, within / own.rows, within % own.rows, own.first + within});
    }
  }

  // Calls visit(state, number, node) on all threads. A node's work is about `columns` elements.
  template <class MakeState, class Visit>
  void in_parallel(int32_t begin, int32_t end, int columns, const MakeState& make_state,
                   const Visit& visit) const {
    const int32_t step = nodes_per_task(columns);
    const auto run_task = [&](auto& state, int64_t task) {
      const auto first = static_cast<int32_t>(begin + task * step);
      for_each(first, std::min(first + step, end),
               [&](int32_t number, const Node& node) { visit(state, number, node); });
    };
    cpu::parallel_for(threads_, ceil_div(end - begin, step), make_state, run_task);
  }

  // These write the rows that no numbered node does: NaN for a faulty utterance, and otherwise
  // `padding` or 0. An absent tensor is skipped.
  void fill_gaps(const NodeTensor& tensor, fastattn_dtype dtype, int columns, double padding) const;
  void fill_gaps(const Rows& df, const Rows& dg, fastattn_dtype dtype, int features) const;

  // Throws the first fault, if there is one.
  void report_fault() const;

 private:
  const Utterances& batch_;
  int threads_;
  std::vector<Utterance> utterances_;
  std::vector<int32_t> starts_{0};
  int32_t packed_rows_ = 0;
  Fault fault_;
};

}  // namespace fastattn::transducer
