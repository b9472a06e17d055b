// Turns bytes into calls of the library's entry points, valid and corrupted, on the CPU backend.
#pragma once

#include <cstdint>
#include <span>

#include "calls/choices.h"
#include "fuzz/monitor.h"

namespace fastattn::test::fuzz {

// Throws std::runtime_error if the library breaks a rule. Stray accesses are left to a sanitizer.
void run_input(std::span<const uint8_t> input, Monitor& monitor);

// The part of it that calls core.h.
void call_core(calls::Choices& choices, Monitor& monitor);

}  // namespace fastattn::test::fuzz
