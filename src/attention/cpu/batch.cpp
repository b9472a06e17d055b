#include "attention/cpu/batch.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "core/error.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace fastattn::attention {
namespace {

// Places an axis's sequences in order, and lists the rows that their tokens leave over.
class AxisWalk {
 public:
  AxisWalk(const SequenceAxis& axis, std::vector<Gap>& gaps) : axis_(axis), gaps_(gaps) {}

  Placement next(int32_t index) {
    if (axis_.ragged) highest_ = std::max(highest_, axis_.entry(index));
    return place(axis_, index, highest_);
  }

  void record(int32_t index, const Placement& placed, bool faulty) {
    if (axis_.ragged) add({0, covered_, placed.start - covered_, false});
    const int32_t used = faulty ? 0 : placed.length;
    add({index, placed.start + used, placed.rows - used, faulty});
    covered_ = placed.start + placed.rows;
  }

  void finish() {
    if (axis_.ragged) add({0, covered_, axis_.extent - covered_, false});
  }

 private:
  void add(const Gap& gap) {
    if (gap.rows > 0) gaps_.push_back(gap);
  }

  const SequenceAxis& axis_;
  std::vector<Gap>& gaps_;
  int32_t highest_ = 0, covered_ = 0;
};

}  // namespace

Batch place_batch(const ForwardProblem& problem) {
  Batch batch;
  AxisWalk queries(problem.queries, batch.query_gaps), keys(problem.keys, batch.key_gaps);
  for (int32_t index = 0; index < problem.batch; ++index) {
    const Placement q = queries.next(index), k = keys.next(index);
    const Fault& fault = q.fault.rule != Rule::kNone ? q.fault : k.fault;
    const bool faulty = fault.rule != Rule::kNone;
    if (batch.fault.rule == Rule::kNone) batch.fault = fault;
    queries.record(index, q, faulty);
    keys.record(index, k, faulty);
    if (!faulty && q.length + k.length > 0) {
      batch.sequences.push_back({index, q.start, q.length, k.start, k.length});
    }
  }
  queries.finish();
  keys.finish();
  // Threads finish together when the small tasks come last.
  std::ranges::sort(batch.sequences, std::greater{}, [](const Sequence& sequence) {
    return int64_t{sequence.q_length} * sequence.k_length;
  });
  return batch;
}

void fill_gaps(const Output& output, const std::vector<Gap>& gaps, int threads) {
  const Rows& rows = output.rows;
  if (rows.data == nullptr) return;
  cpu::parallel_for(threads, std::ssize(gaps), [&](int64_t index) {
    const Gap& gap = gaps[index];
    float values[kMaxHeadDim];
    std::fill_n(values, output.features,
                gap.faulty ? std::numeric_limits<float>::quiet_NaN() : output.blank);
    const cpu::Tile repeated{values, output.heads, output.features, 0};
    for (int token = gap.start; token < gap.start + gap.rows; ++token) {
      cpu::store({rows.data, output.dtype, rows.offset(gap.batch, token, 0), rows.head_stride,
                  rows.feature_stride},
                 repeated);
    }
  });
}

void report_fault(const Batch& batch) {
  if (batch.fault.rule != Rule::kNone) fail(FASTATTN_ERROR_BAD_DATA, describe(batch.fault));
}

}  // namespace fastattn::attention
