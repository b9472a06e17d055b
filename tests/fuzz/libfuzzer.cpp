// The libFuzzer target. A broken rule is an uncaught exception, which libFuzzer takes for a crash.
#include <cstdio>
#include <cstdlib>

#include "fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using fastattn::test::fuzz::Monitor;
  static Monitor* const monitor = [] {
    std::atexit([] { std::fputs(monitor->report().c_str(), stdout); });
    return new Monitor;
  }();
  run_input({data, size}, *monitor);
  return 0;
}
