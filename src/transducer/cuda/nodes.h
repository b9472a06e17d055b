// Finding the node behind a row of a tensor, on the device.
#pragma once

#include <cstdint>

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

// The nodes that matter to the fused backward pass, in packed order. Each has a slot.
struct NodeList {
  int32_t* nodes;   // for each slot, the packed row
  uint32_t* ranks;  // for each packed row and the end: 2 * (slots before it), plus 1 if it has one
  int32_t* counts;  // of all slots, and then of those that each block of the listing finds

  [[nodiscard]] FASTATTN_PORTABLE int32_t slots_before(int32_t index) const {
    return static_cast<int32_t>(ranks[index] / 2);
  }
};

NodeList take_list(const Utterances& batch, WorkspaceCutter& cutter);
// Launches the kernels that fill the list from the saved posteriors.
void list_nodes(const Utterances& batch, const Loss& loss, const NodeTable& table,
                const NodeList& list, void* stream);

struct Node {
  enum State : uint8_t { kLive, kUnused, kFaulty };
  State state;
  int32_t b, t, u;  // unless packed and not live
  int32_t index;    // the packed row, unless padded and not live
};

inline constexpr int32_t kTileRows = 128;  // of the fused loss's products

// The rows that a kernel goes over: all of a padded tensor, packed ones from `begin` on, or with
// a list its slots from `begin` on.
struct NodeRows {
  NodeTable table;
  bool packed;
  int32_t count;
  int32_t begin = 0;
  NodeList list = {};

  // How many of the packed or listed rows have a node. Only the device knows.
  [[nodiscard]] FASTATTN_PORTABLE int32_t used() const {
    const int32_t all = list.nodes != nullptr ? list.counts[0] : table.entries[table.count].first;
    return all <= begin ? 0 : all - begin < count ? all - begin : count;
  }

  // Those and the rest of their last tile, which is what a chunk's products read.
  [[nodiscard]] FASTATTN_PORTABLE int32_t covered() const { return round_up(used(), kTileRows); }

  [[nodiscard]] FASTATTN_PORTABLE Node node(int32_t row) const {
    if (row >= count) return {Node::kUnused, 0, 0, 0, 0};
    if (!packed) return padded_node(row);
    if (list.nodes == nullptr) return packed_node(begin + row);
    return row < used() ? packed_node(list.nodes[begin + row]) : Node{Node::kUnused, 0, 0, 0, 0};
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
    return {Node::kLive, b, t, u, index};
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
