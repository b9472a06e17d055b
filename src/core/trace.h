// What users can see of a call: the log that FASTATTN_LOG=1 turns on, and a profiler's ranges.
#pragma once

#include <string>

namespace fastattn {

bool is_logging();

// Prints the text to standard error, unless this process already has.
void log_once(const std::string& text);

// An NVTX range in the domain "fastattn", for the object's life. It does nothing unless a profiler
// is attached, or in a build without CUDA.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace fastattn
