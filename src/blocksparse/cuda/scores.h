#pragma once

#include "blocksparse/problem.h"
#include "core/launch.h"

namespace fastattn::blocksparse {

// The part of product_mma() that writes scores.
void launch_scores(const ProductProblem& problem, const Launch& launch);

}  // namespace fastattn::blocksparse
