// The staged family's kernels. Each runs all of a problem's products.
#pragma once

#include "core/launch.h"
#include "staged/problem.h"

namespace fastattn::staged {

void products_cpu(const Problem& problem, const Launch& launch);

const char* decline_cublas(const Problem& problem);
void products_cublas(const Problem& problem, const Launch& launch);

const char* decline_mma(const Problem& problem);
uint64_t mma_workspace(const Problem& problem);
void products_mma(const Problem& problem, const Launch& launch);

uint64_t general_workspace(const Problem& problem);
void products_general(const Problem& problem, const Launch& launch);

}  // namespace fastattn::staged
