// A task is one row of the blocks of one head: the words [head, row, :].
#include "blocksparse/cpu/blocks.h"
#include "blocksparse/kernels.h"
#include "cpu/parallel.h"

namespace fastattn::blocksparse {
namespace {

void write_words(const PrefixProblem& p, const BlockLists& lists, int head, int row) {
  const int shift = p.layout.shift, bytes = p.layout.size() / 8;
  for (int line = 0; line < lists.lines(); ++line) {
    const int query = (line << shift) + row;
    for (const auto [z, key] : lists.of(head, line)) {
      for (int index = 0; index < bytes; ++index) {
        const uint32_t given =
            p.mask.data != nullptr ? p.mask.byte(shift, head, z, row, index) : 0xFF;
        p.out.byte(shift, head, z, row, index) =
            static_cast<uint8_t>(given & p.allowed(query, key + 8 * index));
      }
    }
  }
  for (int z = p.layout.first_block(head, p.layout.rows); z < p.blocks; ++z) {
    for (int index = 0; index < bytes; ++index) p.out.byte(shift, head, z, row, index) = 0;
  }
}

}  // namespace

void prefix_mask_cpu(const PrefixProblem& problem, const Launch& launch) {
  const BlockLists lists(problem, false);
  const int size = problem.layout.size();
  cpu::parallel_for(launch.parallelism, int64_t{problem.heads} * size, [&](int64_t index) {
    write_words(problem, lists, static_cast<int>(index / size), static_cast<int>(index % size));
  });
}

}  // namespace fastattn::blocksparse
