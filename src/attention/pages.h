// Where a paged cache keeps a sequence's keys.
#pragma once

#include <cstdint>

#include "core/fault.h"
#include "core/portable.h"

namespace fastattn {

// With pages, a tensor of keys has a page in place of a sequence, and a row of it for a token.
struct PageTable {
  const int32_t* entries;  // [B, max_pages]; null if the keys are not paged
  int64_t batch_stride, entry_stride;
  int32_t page_size, page_count;
  const char* name;

  [[nodiscard]] FASTATTN_PORTABLE int32_t entry(int batch, int index) const {
    return entries[batch * batch_stride + index * entry_stride];
  }
  [[nodiscard]] FASTATTN_PORTABLE bool exists(int32_t page) const {
    return page >= 0 && page < page_count;
  }
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int batch, int index) const {
    return {Rule::kOutOfRange, name, batch, entry(batch, index), page_count - 1, index};
  }
};

}  // namespace fastattn
