#pragma once

#include "blocksparse/problem.h"

namespace fastattn::blocksparse {

// Writes zeros to the blocks that a head does not use.
void clear_unused_blocks(const Extents& extents, const Blocks& output, void* stream);

}  // namespace fastattn::blocksparse
