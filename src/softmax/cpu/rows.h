// The rows of a dense or ragged call. One thread computes a row, so results do not depend on how
// many there are. It holds the row in fp32, and reads all of it before it writes any.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "softmax/problem.h"

namespace fastattn::softmax {

struct Row {
  int64_t flat_start;  // the flat index of its first element
  int32_t length;
  int32_t causal_length;                   // the keys that a causal mask leaves visible
  std::array<int64_t, kMaxAxes> position;  // dense
  int64_t score_start, key_start;          // ragged

  // The row from `key` on, in a tensor of x's shape.
  [[nodiscard]] cpu::Matrix scores(const RowTensor& tensor, fastattn_dtype dtype, int key) const {
    return at(tensor, dtype, score_start + key);
  }
  // The same in a mask or a bias.
  [[nodiscard]] cpu::Matrix keys(const RowTensor& tensor, fastattn_dtype dtype, int key) const {
    return at(tensor, dtype, key_start + key);
  }

 private:
  [[nodiscard]] cpu::Matrix at(const RowTensor& tensor, fastattn_dtype dtype, int64_t steps) const {
    int64_t offset = steps * tensor.step;
    for (int axis = 0; axis < kMaxAxes; ++axis) offset += position[axis] * tensor.strides[axis];
    return {tensor.data, dtype, offset, 0, tensor.step};
  }
};

inline int32_t causal_length(int64_t query, int64_t queries, int32_t keys) {
  return static_cast<int32_t>(std::max<int64_t>(query + keys - queries + 1, 0));
}

inline Row dense_row(const RowSpace& space, int64_t index) {
  Row row{index * space.length, space.length, 0, {}, 0, 0};
  const int last = space.axes - 1;
  for (int axis = last; axis > 0; --axis) {
    row.position[axis] = index % space.extents[axis];
    index /= space.extents[axis];
  }
  row.position[0] = index;
  row.causal_length = causal_length(row.position[last], space.extents[last], space.length);
  return row;
}

inline Row ragged_row(const cpu::BatchSequence& sequence, int64_t index) {
  const int32_t keys = sequence.k_length;
  const int64_t start = sequence.score_start + index * keys;
  const int32_t visible = causal_length(index % sequence.q_length, sequence.q_length, keys);
  return {start, keys, visible, {}, start, sequence.k_start};
}

// Cuts rows of one length into tasks that are worth handing to a thread.
class RowTasks {
 public:
  RowTasks(int64_t rows, int32_t length)
      : rows_(length > 0 ? rows : 0), rows_per_task_(ceil_div(kElements, std::max(length, 1))) {}

  [[nodiscard]] int64_t size() const { return ceil_div(rows_, rows_per_task_); }

  template <class Visit>
  void for_each_index(int64_t task, const Visit& visit) const {
    const int64_t end = std::min((task + 1) * rows_per_task_, rows_);
    for (int64_t index = task * rows_per_task_; index < end; ++index) visit(index);
  }

 private:
  static constexpr int32_t kElements = 1 << 14;
  int64_t rows_, rows_per_task_;
};

// Calls run(row) for every row, on one Worker(problem, longest row) for each thread. Gives the
// batch, whose gaps and fault are left to the caller; that of a dense call is empty.
template <class Worker, class Problem>
cpu::Batch run_rows(const Problem& problem, int threads) {
  const RowSpace& space = problem.space;
  if (!space.ragged) {
    const RowTasks tasks(space.rows, space.length);
    const auto run_task = [&](Worker& worker, int64_t task) {
      tasks.for_each_index(task, [&](int64_t index) { worker.run(dense_row(space, index)); });
    };
    cpu::parallel_for(
        threads, tasks.size(), [&] { return Worker(problem, space.length); }, run_task);
    return {};
  }

  cpu::Batch batch = cpu::place_batch(space.batch);
  const auto tasks_of = [&](const Sequence& sequence) {
    return RowTasks(int64_t{space.batch.scores.heads} * sequence.q_length, sequence.k_length);
  };
  int32_t longest = 0;
  for (const Sequence& sequence : batch.sequences) {
    if (sequence.q_length > 0) longest = std::max(longest, sequence.k_length);
  }
  const cpu::BatchTasks tasks(batch,
                              [&](const Sequence& sequence) { return tasks_of(sequence).size(); });
  const auto run_task = [&](Worker& worker, int64_t number) {
    const cpu::BatchTasks::Task task = tasks[number];
    tasks_of(task.sequence).for_each_index(task.index, [&](int64_t index) {
      worker.run(ragged_row(task.sequence, index));
    });
  };
  cpu::parallel_for(threads, tasks.size(), [&] { return Worker(problem, longest); }, run_task);
  return batch;
}

// Operands other than the row itself pass through buffers of this many elements.
inline constexpr int kPieceLength = 2048;

// Calls visit(first key, piece) for each piece of a row.
template <class Visit>
void for_each_piece(const cpu::Tile& row, const Visit& visit) {
  for (int first = 0; first < row.columns; first += kPieceLength) {
    visit(first, cpu::Tile{row.data + first, 1, std::min(kPieceLength, row.columns - first), 0});
  }
}

}  // namespace fastattn::softmax
