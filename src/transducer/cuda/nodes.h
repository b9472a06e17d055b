// Finding the node behind a row of a tensor, on the device.
#pragma once

#include <cstdint>
#include <limits>

#include "core/launch.h"
#include "core/workspace.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

// Each utterance's place, and one more entry whose `first` is the count of nodes and whose `faulty`
// says that some utterance is.
struct NodeTable {
  Utterance* entries;
  int32_t count, frames, rows;  // B, T and G
};

inline NodeTable take_table(const Utterances& batch, WorkspaceCutter& cutter) {
  return {cutter.take<Utterance>(batch.count + 1), batch.count, batch.frames, batch.rows};
}

// Launches the kernel that fills the table and records the first fault.
void place_utterances(const Utterances& batch, const NodeTable& table, const Launch& launch);

// The frames whose first node is in a range of packed rows. The fused loss takes one at a time.
struct Window {
  int32_t begin = 0, end = std::numeric_limits<int32_t>::max();

  [[nodiscard]] FASTATTN_PORTABLE bool holds(int32_t first_node) const {
    return first_node >= begin && first_node < end;
  }
};

struct Node {
  enum State : uint8_t { kLive, kUnused, kFaulty };
  State state;
  int32_t b, t, u;  // unless packed and not live
  int32_t index;    // the packed row, unless padded and not live
};

// The rows that a kernel goes over: all of a padded tensor, or packed ones from window.begin on.
struct NodeRows {
  NodeTable table;
  bool packed;
  int32_t count;
  Window window = {};

  [[nodiscard]] FASTATTN_PORTABLE Node node(int32_t row) const {
    if (row >= count) return {Node::kUnused, 0, 0, 0, 0};
    return packed ? packed_node(window.begin + row) : padded_node(row);
  }

 private:
  [[nodiscard]] FASTATTN_PORTABLE Node padded_node(uint32_t row) const {
    const auto frame = static_cast<int32_t>(row / table.rows),
               u = static_cast<int32_t>(row % table.rows);
    const int32_t b = frame / table.frames, t = frame % table.frames;
    const Utterance own = table.entries[b];
    if (t < own.frames && u < own.rows) return {Node::kLive, b, t, u, own.first + t * own.rows + u};
    return {own.faulty ? Node::kFaulty : Node::kUnused, b, t, u, 0};
  }

  [[nodiscard]] FASTATTN_PORTABLE Node packed_node(int32_t index) const {
    int32_t b = 0;  // the last entry that starts at or before the node
    for (int32_t left = table.count + 1; left > 1; left -= left / 2) {
      if (table.entries[b + left / 2].first <= index) b += left / 2;
    }
    if (b == table.count) return {Node::kUnused, 0, 0, 0, index};
    const Utterance own = table.entries[b];
    if (own.faulty) return {Node::kFaulty, 0, 0, 0, index};
    const int32_t t = (index - own.first) / own.rows, u = index - own.first - t * own.rows;
    return {window.holds(index - u) ? Node::kLive : Node::kUnused, b, t, u, index};
  }
};

inline NodeRows all_rows(const NodeTable& table, const NodeTensor& tensor) {
  return {table, tensor.packed, tensor.rows};
}

template <class T>
FASTATTN_PORTABLE T* row_of(const NodeTensor& tensor, const Node& node) {
  return static_cast<T*>(tensor.data) + tensor.offset(node.b, node.t, node.u, node.index);
}

}  // namespace fastattn::transducer
