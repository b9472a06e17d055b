#include "recurrence/cpu/slots.h"

#include <algorithm>
#include <utility>

namespace fastattn::recurrence {

std::vector<bool> find_shared_slots(Strided<const int32_t> slots, int32_t count) {
  std::vector<std::pair<int32_t, int32_t>> live;  // slot, sequence
  for (int32_t b = 0; slots.data != nullptr && b < count; ++b) {
    if (slots[b] >= 0) live.emplace_back(slots[b], b);
  }
  std::ranges::sort(live);
  std::vector<bool> shared(count);
  for (size_t i = 1; i < live.size(); ++i) {
    if (live[i - 1].first == live[i].first)
      shared[live[i - 1].second] = shared[live[i].second] = true;
  }
  return shared;
}

}  // namespace fastattn::recurrence
