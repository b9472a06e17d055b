#include "core/trace.h"

#include <cstdio>
#include <cstdlib>
#include <set>
#include <string_view>

#include "core/process_lock.h"

#if FASTATTN_HAS_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace fastattn {
namespace {

// Both are set at load time: on first use, a fork by another thread could copy a guard locked.
const bool kLogging = [] {
  const char* value = std::getenv("FASTATTN_LOG");
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}();

#if FASTATTN_HAS_CUDA
const auto kDomain = nvtxDomainCreateA("fastattn");
#endif

}  // namespace

bool is_logging() { return kLogging; }

void log_once(const std::string& text) {
  {
    const std::scoped_lock lock(process_lock());
    static auto* const printed = new std::set<std::string>;  // which outlives every caller
    if (!printed->insert(text).second) return;
  }
  std::fprintf(stderr, "fastattn: %s\n", text.c_str());
}

TraceRange::TraceRange([[maybe_unused]] const char* name) {
#if FASTATTN_HAS_CUDA
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(kDomain, &event);
#endif
}

TraceRange::~TraceRange() {
#if FASTATTN_HAS_CUDA
  nvtxDomainRangePop(kDomain);
#endif
}

}  // namespace fastattn
