// How the blocks of every version begin on a GPU.
#pragma once

#include <array>

#include "rwkv/cuda.h"

namespace fastattn::rwkv {

// The batch, with room for what the first kernel finds out about its slots.
Batch with_shared_slots(Run& run, Batch batch);

// Runs the shift, and gives the products' inputs. The last two are as for launch_shift().
std::array<StridedMatrix, kMostMixes> run_shift(Run& run, const Shift& shift,
                                                const RaggedRows& ragged = {},
                                                bool records_fault = true);

}  // namespace fastattn::rwkv
