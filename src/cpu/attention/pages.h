// Reading keys through a page table. Only the entries that hold a key which some query sees count.
#pragma once

#include "cpu/attention/block.h"
#include "cpu/batch.h"

namespace fastattn::attention {

// Turns each sequence that has a bad page into a faulty gap.
void set_aside_bad_pages(const ForwardProblem& problem, cpu::Batch& batch);

// The block's rows of a cache, as [key][feature]. A key that no query sees is 0.
void load_paged(const cpu::Tile& tile, const ForwardProblem& problem, const Rows& cache,
                const Sequence& sequence, const Block& block);

}  // namespace fastattn::attention
