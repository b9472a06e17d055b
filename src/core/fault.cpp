#include "core/fault.h"

#include <bit>

#include "core/error.h"

namespace fastattn {

std::string describe(const Fault& fault) {
  switch (fault.rule) {
    case Rule::kOutOfRange:
      return concat(fault.argument, '[', fault.index,
                    fault.column >= 0 ? concat(", ", fault.column) : "", "] is ", fault.value,
                    ", outside 0 to ", fault.limit);
    case Rule::kDecreases:
      return concat(fault.argument, '[', fault.index, "] is ", fault.value, " after ", fault.limit,
                    ", but offsets must not decrease");
    case Rule::kTooLong:
      return concat("sequence ", fault.index, " has ", fault.value, " tokens, but ", fault.argument,
                    " is ", fault.limit);
    case Rule::kScoresOverflow:
      return concat(fault.argument, " has ", fault.limit,
                    " elements, too few for the scores of sequence ", fault.index,
                    " and those before it");
    case Rule::kNodesOverflow:
      return concat(fault.argument, " allows ", fault.limit, " nodes, too few for utterance ",
                    fault.index, " and those before it");
    case Rule::kSharedSlot:
      return concat(fault.argument, '[', fault.index, "] is ", fault.value,
                    ", as is a later entry, but slots that are not negative must differ");
    case Rule::kPositiveDecay:
      return concat(fault.argument, " is ", std::bit_cast<float>(static_cast<int32_t>(fault.value)),
                    " in sequence ", fault.index, ", token ", fault.column, ", head ", fault.limit,
                    ", but must be at most 0: it is the logarithm of a decay from 0 to 1");
    case Rule::kNone:
      break;
  }
  return "no fault";
}

}  // namespace fastattn
