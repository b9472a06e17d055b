#include <algorithm>
#include <vector>

#include "attention/cpu/scores.h"

namespace fastattn::attention {
namespace {

Fault find_bad_page(const ForwardProblem& problem, const Sequence& sequence) {
  const PageTable& pages = problem.pages;
  const Range seen = problem.seen_keys(sequence);
  if (seen.begin >= seen.end) return {};
  const int last = (seen.end - 1) / pages.page_size;
  for (int index = seen.begin / pages.page_size; index <= last; ++index) {
    if (!pages.exists(pages.entry(sequence.batch, index)))
      return pages.fault(sequence.batch, index);
  }
  return {};
}

}  // namespace

void set_aside_bad_pages(const ForwardProblem& problem, cpu::Batch& batch) {
  Fault first;  // by position in the batch, which is not the order of `sequences`
  std::erase_if(batch.sequences, [&](const Sequence& sequence) {
    const Fault fault = find_bad_page(problem, sequence);
    if (fault.rule == Rule::kNone) return false;
    if (first.rule == Rule::kNone || fault.index < first.index) first = fault;
    batch.query_gaps.push_back({sequence.batch, sequence.q_start, sequence.q_length, true});
    return true;
  });
  if (batch.fault.rule == Rule::kNone) batch.fault = first;
}

void load_paged(const cpu::Tile& tile, const ForwardProblem& problem, const Rows& cache,
                float scale, const Sequence& sequence, const Block& block) {
  const PageTable& pages = problem.pages;
  // A block never ends past the keys that are seen, but may begin before them.
  int key = std::max(block.keys.begin, problem.seen_keys(sequence).begin);
  cpu::fill(cpu::rows_of(tile, 0, key - block.keys.begin), 0);
  while (key < block.keys.end) {
    const int page = pages.entry(block.batch, key / pages.page_size), row = key % pages.page_size;
    const int count = std::min(pages.page_size - row, block.keys.end - key);
    const cpu::Tile rows = cpu::rows_of(tile, key - block.keys.begin, count);
    cpu::load(rows,
              cpu::matrix_of(cache, problem.key_dtype(), page, row, block.head / problem.group));
    if (scale != 1) cpu::multiply(rows, scale);
    key += count;
  }
}

}  // namespace fastattn::attention
