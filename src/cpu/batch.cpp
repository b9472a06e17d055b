#include "cpu/batch.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "core/error.h"
#include "cpu/parallel.h"

namespace fastattn::cpu {
namespace {

// Lists the rows that an axis's sequences, given in order, leave over.
class GapFinder {
 public:
  GapFinder(const SequenceAxis& axis, std::vector<Gap>& gaps) : axis_(axis), gaps_(gaps) {}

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
  int32_t covered_ = 0;
};

// In pieces, so that threads share a long one.
void add_score_gap(std::vector<ScoreGap>& gaps, int64_t start, int64_t end, bool faulty) {
  constexpr int64_t kPiece = 1 << 20;
  for (; start < end; start += kPiece) {
    gaps.push_back({start, static_cast<int32_t>(std::min(end - start, kPiece)), faulty});
  }
}

}  // namespace

Batch place_batch(const BatchLayout& layout) {
  Batch batch{};
  SequenceWalk walk(layout);
  GapFinder queries(layout.queries, batch.query_gaps), keys(layout.keys, batch.key_gaps);
  int64_t score_end = 0;
  for (int32_t index = 0; index < layout.count; ++index) {
    const PlacedSequence placed = walk.next();
    if (batch.fault.rule == Rule::kNone) batch.fault = placed.fault;
    queries.record(index, placed.q, placed.faulty());
    keys.record(index, placed.k, placed.faulty());
    score_end = placed.score_end;
    if (placed.faulty()) {
      add_score_gap(batch.score_gaps, placed.score_start, score_end, true);
    } else if (placed.q.length + placed.k.length > 0) {
      batch.sequences.push_back({placed.sequence(index), placed.score_start});
    }
  }
  queries.finish();
  keys.finish();
  add_score_gap(batch.score_gaps, score_end, layout.scores.elements, false);
  // Threads finish together when the small tasks come last.
  std::ranges::sort(batch.sequences, std::greater{}, [](const Sequence& sequence) {
    return int64_t{sequence.q_length} * sequence.k_length;
  });
  return batch;
}

void fill_gaps(const Output& output, const std::vector<Gap>& gaps, int threads) {
  if (output.rows.data == nullptr) return;
  parallel_for(threads, std::ssize(gaps) * output.heads, [&](int64_t index) {
    const Gap& gap = gaps[index / output.heads];
    const auto head = static_cast<int>(index % output.heads);
    const float blank =
        output.head_blanks.data != nullptr ? output.head_blanks[head] : output.blank;
    fill(matrix_of(output.rows, output.dtype, gap.batch, gap.start, head), gap.rows,
         output.features, gap.faulty ? kNan : blank);
  });
}

void fill_gaps(const FlatOutput& output, const std::vector<ScoreGap>& gaps, int threads) {
  if (output.data == nullptr) return;
  parallel_for(threads, std::ssize(gaps), [&](int64_t index) {
    const ScoreGap& gap = gaps[index];
    if (output.dtype == FASTATTN_DTYPE_UINT8) {
      auto* bytes = static_cast<uint8_t*>(output.data);
      for (int i = 0; i < gap.elements; ++i) bytes[(gap.start + i) * output.stride] = 0;
    } else {
      fill({output.data, output.dtype, gap.start * output.stride, 0, output.stride}, 1,
           gap.elements, gap.faulty ? kNan : 0);
    }
  });
}

void report_fault(const Batch& batch) {
  if (batch.fault.rule != Rule::kNone) fail(FASTATTN_ERROR_BAD_DATA, describe(batch.fault));
}

}  // namespace fastattn::cpu
