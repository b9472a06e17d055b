// Counts the calls of each entry point, and holds them to the rules that all of them share.
#pragma once

#include <fastattn/core.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace fastattn::test::fuzz {

// The function fastattn_<stem><suffix>. Both parts outlive the monitor.
struct EntryPoint {
  std::string_view stem, suffix;

  auto operator<=>(const EntryPoint&) const = default;
};

// Throws unless a rule holds.
void demand(bool holds, const EntryPoint& function, const char* rule);

class Monitor {
 public:
  struct Count {
    uint64_t calls = 0, accepted = 0;
  };

  // A call that fails has a status that its arguments can cause, and a message that starts with its
  // name. Returns whether it was accepted, as it is if it ran and found bad data.
  bool accepts(const EntryPoint& function, fastattn_status status);
  // The same, where the arguments are known to be valid or not.
  bool expect(bool valid, const EntryPoint& function, fastattn_status status);

  [[nodiscard]] const std::map<EntryPoint, Count>& counts() const { return counts_; }
  // A line for each family, and the total.
  [[nodiscard]] std::string report() const;

 private:
  std::map<EntryPoint, Count> counts_;
};

}  // namespace fastattn::test::fuzz
