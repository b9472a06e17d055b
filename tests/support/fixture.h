// Runs one test body on each backend, as Suite.Test/cpu, /general, /sm80 and /sm90.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <string_view>

#include "support/device.h"
#include "support/numbers.h"

namespace fastattn::test {

class BackendTest : public testing::TestWithParam<fastattn_backend> {
 protected:
  void SetUp() override;

  static Device& device() { return *Device::find(GetParam()); }
  static fastattn_context context() { return device().context(); }
  static fastattn_stream stream() { return device().stream(); }
};

std::string backend_suffix(const testing::TestParamInfo<fastattn_backend>& info);

#define FASTATTN_TEST_ON(Suite, backends) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(backends), backend_suffix)

inline constexpr std::array<fastattn_backend, 4> kEveryBackend{
    FASTATTN_BACKEND_CPU, FASTATTN_BACKEND_GENERAL, FASTATTN_BACKEND_SM80, FASTATTN_BACKEND_SM90};
inline constexpr std::array<fastattn_backend, 3> kGpuBackends{
    FASTATTN_BACKEND_GENERAL, FASTATTN_BACKEND_SM80, FASTATTN_BACKEND_SM90};
inline constexpr std::array<fastattn_backend, 2> kTunedBackends{FASTATTN_BACKEND_SM80,
                                                                FASTATTN_BACKEND_SM90};
// For what depends on the kind of device, but not on the kernels.
inline constexpr std::array<fastattn_backend, 2> kEachDevice{FASTATTN_BACKEND_CPU,
                                                             FASTATTN_BACKEND_GENERAL};
// For a family that has no sm90 kernel.
inline constexpr std::array<fastattn_backend, 3> kUpToSm80{
    FASTATTN_BACKEND_CPU, FASTATTN_BACKEND_GENERAL, FASTATTN_BACKEND_SM80};
inline constexpr std::array<fastattn_backend, 1> kOneGpuBackend{FASTATTN_BACKEND_GENERAL};

testing::AssertionResult succeeds(fastattn_status status);
// The status is `expected`, and the thread's message contains `words`.
testing::AssertionResult fails(fastattn_status status, fastattn_status expected,
                               std::string_view words);

inline testing::AssertionResult refused(fastattn_status status, std::string_view words) {
  return fails(status, FASTATTN_ERROR_INVALID_ARGUMENT, words);
}
inline testing::AssertionResult bad_handle(fastattn_status status, std::string_view words) {
  return fails(status, FASTATTN_ERROR_INVALID_HANDLE, words);
}

}  // namespace fastattn::test
