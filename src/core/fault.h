// Bad data that only a running kernel can see, and how it reaches the host.
#pragma once

#include <cstdint>
#include <string>

namespace fastattn {

enum class Rule : int32_t {  // NOLINT(performance-enum-size): fills a field of the record
  kNone,
  kOutOfRange,      // argument[index] = value lies outside 0 to limit
  kDecreases,       // argument[index] = value is below limit, an earlier entry
  kTooLong,         // sequence `index` has `value` tokens, and `argument` allows `limit`
  kScoresOverflow,  // the scores of sequence `index` end past the `limit` elements of `argument`
  kNodesOverflow,   // the nodes of utterance `index` end past the `limit` that `argument` sets
  kSharedSlot,      // argument[index] = value, and so is a later entry
  kPositiveDecay,   // sequence `index`, token `column`, head `limit` has the float bits `value`
};

// Strings are static and on the host: a kernel only passes their addresses along. So they
// come from its parameters, since a literal in device code would have a device address.
struct Fault {
  Rule rule = Rule::kNone;
  const char* argument = nullptr;
  int64_t index = 0;
  int64_t value = 0;
  int64_t limit = 0;
  int64_t column = -1;  // a second index, if the argument is a matrix
};

std::string describe(const Fault& fault);

// One stream handle's mailbox, in host memory that the GPU maps. The first fault stays until read.
struct FaultRecord {
  static constexpr uint32_t kEmpty = 0, kClaimed = 1, kReady = 2;
  uint32_t state;
  uint32_t owner;  // records are reused, and a destroyed handle's kernels may still be running
  const char* operation;
  Fault fault;
};

// Where a kernel sends its fault.
struct FaultSink {
  FaultRecord* record = nullptr;
  uint32_t owner = 0;
  const char* operation = nullptr;
};

}  // namespace fastattn
