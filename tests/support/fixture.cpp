#include "support/fixture.h"

namespace fastattn::test {

void BackendTest::SetUp() {
  if (Device::find(GetParam()) != nullptr) return;
  const bool has_gpu = Device::find(FASTATTN_BACKEND_GENERAL) != nullptr;
  if (!has_gpu && setting("FASTATTN_REQUIRE_GPU") != 0) {
    FAIL() << "FASTATTN_REQUIRE_GPU is set, but no GPU is usable";
  }
  // tests/CMakeLists.txt looks for these words.
  GTEST_SKIP() << "No GPU here runs this backend";
}

std::string backend_suffix(const testing::TestParamInfo<fastattn_backend>& info) {
  return backend_name(info.param);
}

testing::AssertionResult succeeds(fastattn_status status) {
  if (status == FASTATTN_SUCCESS) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << fastattn_status_name(status) << ": " << fastattn_last_error();
}

testing::AssertionResult fails(fastattn_status status, fastattn_status expected,
                               std::string_view words) {
  const std::string_view message = status == FASTATTN_SUCCESS ? "" : fastattn_last_error();
  if (status == expected && message.find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << text("got ", fastattn_status_name(status), " \"", message, "\", want ",
                 fastattn_status_name(expected), " with \"", words, '"');
}

}  // namespace fastattn::test
