#pragma once

#include <memory>

#include "core/context.h"

namespace fastattn::cpu {

// With 0 threads, one for each core that the process may use.
std::shared_ptr<Context> create_context(int threads);

}  // namespace fastattn::cpu
