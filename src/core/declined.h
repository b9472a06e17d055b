#pragma once

#include <string>

#include "core/error.h"

namespace fastattn {

// From a launcher that has queued nothing yet, and finds that the driver does not allow its kernel.
// The call goes to the next kernel of the table.
class Declined : public Error {
 public:
  explicit Declined(const std::string& reason) : Error(FASTATTN_ERROR_CUDA, reason) {}
};

}  // namespace fastattn
